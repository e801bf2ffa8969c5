"""Choosing a kernel for each node."""
