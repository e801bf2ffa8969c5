"""Operators that rearrange a tensor without looking at its values."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from onnx_light import Array, Dim, Node, Symbolic, Trait, broadcast, kernel

from ...._contract.schema import CANNOT_TELL
from ...._graph import Shape
from ...._graph.dims import capped
from ...._infer.elements import Elements, elements_of
from ...._infer.guards import guard_nonzero, never_zero
from .. import _cases as cases
from .. import _movement_cases as movement_cases
from .._records import (
    PartialShape,
    given_sizes,
    input_shape,
    known_argument,
    quotient,
    record,
    same_elements,
    shared_sizes,
    sizes_of,
    times,
    unknown_sizes,
)
from .._support import (
    Ints,
    at,
    axes_of,
    axis_of,
    ceil_divide,
    check_rank,
    checked_shape,
    ints,
    one_of,
    positive,
    scalar,
    subscript,
)

_BEYOND_ANY_AXIS = 2**56  # No axis is this long, so a slice that ends here ends with the axis.


@kernel("Transpose")
def transpose(x: Array, *, perm: list[int] | None = None) -> Array:
    if perm and sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"perm must be a permutation of the {x.ndim} axes, got {perm}")
    return x.transpose(perm or None)


def _transpose_shape(node: Node) -> PartialShape:
    order = node.attributes.get("perm")
    if not order:
        return input_shape(node)[::-1]
    shape = sizes_of(node, 0, len(order))
    return [shape[axis] for axis in order]


record("Transpose", _transpose_shape, traits=Trait.MOVEMENT, cases=cases.transpose)


@kernel("Expand")
def expand(x: Array, shape: Array) -> Array:
    dims = np.broadcast_shapes(x.shape, checked_shape(ints(shape), x.itemsize))
    return np.broadcast_to(x, checked_shape(dims, x.itemsize))


def _expand_shape(node: Node) -> PartialShape:
    wanted = tuple(Symbolic.fresh() if dim is None else dim for dim in given_sizes(node, 1))
    return broadcast(input_shape(node), wanted)


record("Expand", _expand_shape, traits=Trait.MOVEMENT, cases=cases.repeat)


@kernel("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    counts = ints(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"expected {x.ndim} repeats that are not negative, got {counts}")
    shape = checked_shape((dim * count for dim, count in zip(x.shape, counts, strict=True)), x.itemsize)
    return np.empty(shape, x.dtype) if 0 in shape else np.tile(x, counts)


def _tile_shape(node: Node) -> PartialShape:
    return [times(dim, count) for dim, count in zip(input_shape(node), given_sizes(node, 1), strict=True)]


record("Tile", _tile_shape, traits=Trait.MOVEMENT, cases=cases.repeat)


@kernel("Concat")
def concat(*inputs: Array, axis: int = 1) -> Array:
    """As in onnxruntime, an operand of length 0 on the axis is skipped, whatever its other sizes are."""
    axis = axis_of(axis, inputs[0].ndim)
    for x in inputs:
        check_rank(x, "each input", inputs[0].ndim)
    return np.concatenate([x for x in inputs if x.shape[axis]] or inputs[:1], axis, casting="no")


def _other_sizes(shapes: list[Shape], axis: int, all_known: bool) -> list[Dim | None]:
    """Returns the sizes of a concatenation off its axis. They are those of an operand that is not skipped."""
    if all_known:
        agreed = shared_sizes(shapes)
        if None not in agreed[:axis] + agreed[axis + 1 :]:
            return agreed
    joined = [shape for shape in shapes if never_zero(shape[axis])]
    # The last operand is the one to guard: the first is often a cache, which starts empty.
    if not joined and guard_nonzero(shapes[-1][axis]):
        joined = shapes[-1:]
    if joined:
        columns = zip(*joined, strict=True)
        return [next((dim for dim in column if isinstance(dim, int)), column[-1]) for column in columns]
    return agreed if all_known else [None] * len(shapes[0])


def _concat_shape(node: Node) -> PartialShape:
    shapes = [value.shape for value in node.inputs if value is not None and value.shape is not None]
    axis, all_known = axis_of(node.attributes["axis"], len(shapes[0])), len(shapes) == len(node.inputs)
    result = _other_sizes(shapes, axis, all_known)
    result[axis] = sum(shape[axis] for shape in shapes) if all_known else None
    return result


def _concat_elements(node: Node) -> Elements:
    return tuple(item for index in range(len(node.inputs)) for item in elements_of(node.input(index)))


record("Concat", _concat_shape, traits=Trait.MOVEMENT, elements=_concat_elements, cases=cases.concat)


def _equal_parts(length: int, parts: int) -> list[int]:
    """Returns the lengths of the parts, of which the last ones are shorter if the axis does not divide."""
    step = ceil_divide(length, parts)
    return [max(0, min(step, length - part * step)) for part in range(parts)]


def split_into(x: Array, lengths: list[int], axis: int) -> list[Array]:
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(f"cannot split an axis of length {x.shape[axis]} into {lengths}")
    bounds = itertools.accumulate(lengths, initial=0)
    return [x[at(axis, slice(start, stop))] for start, stop in itertools.pairwise(bounds)]


@kernel("Split")
def split_(
    x: Array, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Node
) -> tuple[Array, ...]:
    axis = axis_of(axis, x.ndim)
    length, count = x.shape[axis], len(node.outputs)
    lengths = [] if split is None else ints(split)
    parts = len(lengths) or (count if num_outputs is None else num_outputs)
    # Trailing outputs may be left unnamed.
    if not count <= parts <= max(count, length, len(lengths)):
        raise ValueError(f"cannot fill {count} outputs with {parts} parts")
    if not lengths:
        if num_outputs is None and length % parts:
            raise ValueError(f"cannot split an axis of length {length} into {parts} equal parts")
        lengths = _equal_parts(length, parts)
    return tuple(split_into(x, lengths, axis)[:count])


def _split_lengths(node: Node, length: Dim) -> PartialShape:
    count = len(node.outputs)
    try:
        given = given_sizes(node, 1) if node.optional(1) else node.attributes.get("split")
    except ValueError:
        return [None] * count
    parts = node.attributes.get("num_outputs", count)
    if given:
        return given
    if isinstance(length, int) and parts == count:
        return _equal_parts(length, parts)
    return [quotient(length, parts)] * count


def _split_shapes(node: Node) -> list[PartialShape]:
    shape = input_shape(node)
    axis = axis_of(node.attribute("axis"), len(shape))
    return [[*shape[:axis], length, *shape[axis + 1 :]] for length in _split_lengths(node, shape[axis])]


record("Split", shapes=_split_shapes, traits=Trait.MOVEMENT, cases=cases.split)


def _python_slice(start: int, end: int, step: int, size: int) -> slice:
    """Python would select nothing going back from a start before the first element, where ONNX clamps it."""
    return slice(max(start, -size), end, step)


@kernel("Slice")
def slice_(x: Array, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Array:
    starts, ends = ints(starts), ints(ends)
    chosen = axes_of(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else ints(steps)
    if not len(starts) == len(ends) == len(chosen) == len(steps):
        raise ValueError("starts, ends, axes and steps must have the same length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        if step == 0:
            raise ValueError("a step must not be 0")
        index[axis] = _python_slice(start, end, step, x.shape[axis])
    return x[subscript(*index, ...)]


def _sliced_size(size: Dim, start: Dim | None, end: Dim | None, step: int) -> Dim | None:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[_python_slice(start, end, step, size)])
    if isinstance(size, int) and isinstance(end, Symbolic) and (start, step) == (0, 1):
        return capped(end, size)  # Encoders cut their table of positions so.
    to_the_end = end == size or (isinstance(end, int) and end > _BEYOND_ANY_AXIS)
    return size if start == 0 and step == 1 and to_the_end else None


def _slice_shape(node: Node) -> PartialShape:
    old = input_shape(node)
    try:
        starts = node.attributes.get("starts") or elements_of(node.input(1))
        ends = node.attributes.get("ends") or elements_of(node.input(2))
        axes = known_argument(node, "axes", 3) or range(len(starts))
        steps = known_argument(node, "steps", 4) or [1] * len(starts)
    except CANNOT_TELL:
        return unknown_sizes(node)
    new: list[Dim | None] = list(old)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        new[axis] = _sliced_size(old[axis], start, end, step)
    return new


def _sliced_elements(node: Node) -> Elements:
    (start,), (end,) = known_argument(node, "starts", 1), known_argument(node, "ends", 2)
    (step,) = known_argument(node, "steps", 4) or [1]
    elements = same_elements(node)
    return elements[_python_slice(start, end, step, len(elements))]


record(
    "Slice",
    _slice_shape,
    traits=Trait.MOVEMENT | Trait.PICKING,
    elements=_sliced_elements,
    cases=cases.slices,
)


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_rank(x, "the input", 4)
    (n, c, h, w), b = x.shape, positive(blocksize, "blocksize")
    depth, rest = divmod(c, b * b)
    if rest:
        raise ValueError(f"{c} channels do not divide into blocks of {b} x {b}")
    if one_of(mode, ("DCR", "CRD"), "mode") == "DCR":
        y = x.reshape(n, b, b, depth, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(n, depth, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(n, depth, h * b, w * b)


def _depth_to_space_shape(node: Node) -> PartialShape:
    (batch, channels, height, width), block = sizes_of(node, 0, 4), node.attributes["blocksize"]
    return [batch, quotient(channels, block * block), times(height, block), times(width, block)]


record(
    "DepthToSpace",
    _depth_to_space_shape,
    traits=Trait.MOVEMENT,
    cases=partial(movement_cases.blocks, to_space=True),
)


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_rank(x, "the input", 4)
    (n, c, h, w), b = x.shape, positive(blocksize, "blocksize")
    if h % b or w % b:
        raise ValueError(f"an image of {h} x {w} does not divide into blocks of {b} x {b}")
    order = (0, 3, 5, 1, 2, 4) if one_of(mode, ("DCR", "CRD"), "mode") == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b * b, h // b, w // b)


def _space_to_depth_shape(node: Node) -> PartialShape:
    (batch, channels, height, width), block = sizes_of(node, 0, 4), node.attributes["blocksize"]
    return [batch, times(channels, block * block), quotient(height, block), quotient(width, block)]


record(
    "SpaceToDepth",
    _space_to_depth_shape,
    traits=Trait.MOVEMENT,
    cases=partial(movement_cases.blocks, to_space=False),
)


@kernel("Trilu")
def trilu(x: Array, k: Array | int | None = None, *, upper: int = 1) -> Array:
    check_rank(x, "the input", 2, or_more=True)
    if not x.size:
        return x
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    offset = 0 if k is None else scalar(k, "k")
    zero = np.array("" if x.dtype.kind == "O" else 0, x.dtype)
    return np.where(diagonal >= offset if upper else diagonal <= offset, x, zero)


record("Trilu", input_shape, cases=movement_cases.triangle)
