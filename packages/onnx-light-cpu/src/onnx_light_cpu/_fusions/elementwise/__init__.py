"""Activations, chains of element-wise nodes, and float16."""
