"""Operators that make, describe and rearrange tensors."""
