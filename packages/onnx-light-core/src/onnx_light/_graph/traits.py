"""What a rewrite may rely on about an operator without knowing its name."""

from __future__ import annotations

import enum


class Trait(enum.Flag):
    """An operator's `Schema` declares these, and each of its nodes has them in `Node.traits`."""

    NONE = 0
    ELEMENT_WISE = enum.auto()
    """Each element of the result depends only on the operands' elements at that place, after broadcasting."""
    ROW_WISE = enum.auto()
    """It treats each row alone. A row lies along the attribute `axis`, or along the axes from there on.

    Without an attribute `axis`, a row is the last axis. Other inputs of rank 2 or more broadcast against the
    first.
    """
    RANDOM = enum.auto()
    """Equal inputs may give other results, so its nodes are never folded or merged."""
    VIEW = enum.auto()
    """The result holds the first input's elements in the same order, under another shape."""
    MOVEMENT = enum.auto()
    """It computes nothing: each element of a result is a copy of an element of an input."""
    PICKING = enum.auto()
    """It reads only those elements of its inputs that it picks, as Gather and Slice do."""
    SHAPE_ONLY = enum.auto()
    """It reads the shapes of its inputs and none of their elements."""
    PRODUCT = enum.auto()
    """It multiplies by constant weights. A result's row depends on that row alone of the other inputs.

    Those have the first input's shape, but for the last axis.
    """
