"""Operators that describe a tensor, or give it another shape without moving its elements."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnx_light import Array, Node, Trait, kernel

from ...._graph import Shape
from ...._graph.dims import product
from .. import _cases as cases
from .._records import (
    PartialShape,
    input_shape,
    known_argument,
    record,
    same_elements,
    scalar_shape,
)
from .._support import (
    Ints,
    axes_of,
    axis_of,
    ints,
)
from ._reshape import reshape_shape

_VIEW = Trait.VIEW | Trait.MOVEMENT


@kernel("Identity")
def identity(x: Any) -> Any:
    return x


record("Identity", input_shape, traits=_VIEW | Trait.ELEMENT_WISE, elements=same_elements, cases=cases.unary)


@kernel("Shape")
def shape_(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


def _listed_sizes(node: Node) -> Shape:
    return input_shape(node)[node.attributes.get("start") : node.attributes.get("end")]


record("Shape", lambda node: [len(_listed_sizes(node))], traits=Trait.SHAPE_ONLY, elements=_listed_sizes)


@kernel("Size")
def size_(x: Array) -> Array:
    return np.array(x.size, np.int64)


record("Size", scalar_shape, traits=Trait.SHAPE_ONLY, elements=lambda node: [product(input_shape(node))])


@kernel("Reshape")
def reshape(x: Array, shape: Ints, *, allowzero: int = 0) -> Array:
    dims = ints(shape)
    if min(dims, default=0) < -1 or dims.count(-1) > 1:
        raise ValueError(f"the only negative dimension allowed is a single -1, got {dims}")
    if not allowzero:
        if 0 in dims[x.ndim :]:
            raise ValueError(f"shape {dims} copies a dimension that {x.shape} does not have")
        dims = [dim or x.shape[i] for i, dim in enumerate(dims)]
    if -1 in dims:
        given = -math.prod(dims)
        # Beside an empty axis, -1 stands for what it would be if each empty axis had one element.
        free = x.size // given if given else _product_without_zeros(x.shape) // -_product_without_zeros(dims)
        dims[dims.index(-1)] = free
    if math.prod(dims) != x.size:
        raise ValueError(f"cannot reshape {x.shape} to {ints(shape)}")
    return x.reshape(dims)


def _product_without_zeros(dims: Iterable[int]) -> int:
    return math.prod(dim for dim in dims if dim)


record("Reshape", reshape_shape, traits=_VIEW, elements=same_elements)


@kernel("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _flatten_shape(node: Node) -> PartialShape:
    shape, axis = node.input(0).shape, node.attribute("axis")
    return [None, None] if shape is None else [product(shape[:axis]), product(shape[axis:])]


record("Flatten", _flatten_shape, traits=_VIEW)


@kernel("Squeeze")
def squeeze(x: Array, axes: Ints | None = None) -> Array:
    if axes is None or not ints(axes):
        return x.squeeze()
    chosen = axes_of(axes, x.ndim)
    if any(x.shape[axis] != 1 for axis in chosen):
        raise ValueError(f"axes {ints(axes)} of shape {x.shape} must have length 1")
    return x.squeeze(chosen)


def _squeeze_shape(node: Node) -> PartialShape:
    shape = input_shape(node)
    if axes := axes_of(known_argument(node, "axes", 1), len(shape)):
        return [dim for axis, dim in enumerate(shape) if axis not in axes]
    if not all(isinstance(dim, int) for dim in shape):
        raise ValueError("a symbolic size may be 1")
    return [dim for dim in shape if dim != 1]


record("Squeeze", _squeeze_shape, traits=_VIEW, elements=same_elements)


@kernel("Unsqueeze")
def unsqueeze(x: Array, axes: Ints) -> Array:
    return np.expand_dims(x, axes_of(axes, x.ndim + len(ints(axes))))


def _unsqueeze_shape(node: Node) -> PartialShape:
    shape, axes = list(input_shape(node)), known_argument(node, "axes", 1)
    for axis in sorted(axes_of(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return shape


record("Unsqueeze", _unsqueeze_shape, traits=_VIEW, elements=same_elements)
