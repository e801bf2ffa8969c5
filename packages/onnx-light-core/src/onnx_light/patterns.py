"""Formulas that rewrites look for in a graph."""

from ._rewrite.matcher import Match, Pattern, constant, op, product, scalar, value

__all__ = ["Match", "Pattern", "constant", "op", "product", "scalar", "value"]
