"""Quantized graphs, in each of their spellings."""
