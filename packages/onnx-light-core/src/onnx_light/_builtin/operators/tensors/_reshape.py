"""The shape rule of Reshape.

Unless `allowzero` is set, a 0 in the target copies the input's size on that axis. A symbolic size in the
target may turn out as 0, so it is the result's size only where that is proved, or checked before the run.
"""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from onnx_light import Dim, Node, Symbolic, Value

from ...._graph import Shape
from ...._graph.dims import exact_quotient, never_negative, product, terms_of
from ...._graph.graph import source
from ...._infer.elements import Elements, elements_of
from ...._infer.guards import guard_nonzero, never_zero
from .._records import PartialShape

Zeros: TypeAlias = frozenset[str]
"""The symbols that are 0 in some run."""

_MOST_CASES = 64


def _is_zero(dim: Dim, zeros: Zeros) -> bool:
    """Returns whether a size is certain to be 0 when these symbols are."""
    return all(not coefficient or not zeros.isdisjoint(monomial) for monomial, coefficient in terms_of(dim))


def _ways_to_be_zero(dim: Dim, zeros: Zeros = frozenset()) -> set[Zeros]:
    """Returns the least supersets of `zeros` that make a size 0, which must be `never_negative`.

    For a * b + c, they are {a, c} and {b, c}.
    """
    ways = {zeros}
    for monomial, coefficient in terms_of(dim):
        if coefficient:
            ways = {way if way & set(monomial) else way | {name} for way in ways for name in monomial}
        if len(ways) > _MOST_CASES:
            raise OverflowError("a dimension is too involved to follow")
    return ways


def _may_copy_another(shape: Shape | None, target: Elements, axis: int, dim: Dim) -> bool:
    """Returns whether a run can succeed in which `dim` is 0, and the input's size on that axis is not."""
    if shape is None:
        return not never_zero(dim)
    if axis >= len(shape) or dim == shape[axis]:
        return False
    for zeros in _ways_to_be_zero(dim):
        if _is_zero(shape[axis], zeros):
            continue
        if not _is_zero(product(shape), zeros):
            return True
        # The input is empty, so the run fails unless the result gets a 0 on another axis. That takes a 0 both
        # in the target and in the input, whose missing axes count as 0.
        for given, own in zip(target, (*shape, *[0] * len(target)), strict=False):
            if given is None or not never_negative(given) or not never_negative(own):
                return True
            for given_zeros in _ways_to_be_zero(given, zeros):
                if not all(_is_zero(shape[axis], both) for both in _ways_to_be_zero(own, given_zeros)):
                    return True
    return False


def _restores_rows(shape: Shape | None, target: Elements) -> bool:
    """Returns whether it turns [a * b, width] into [a, b, width], as transformers do after a Gemm.

    The result is [0, width, width] if both a and b are 0, so one of them is guarded.
    """
    if shape is None or len(shape) != 2 or len(target) != 3 or target[2] != shape[1]:
        return False
    sizes = [dim for dim in target[:2] if isinstance(dim, Symbolic) and never_negative(dim)]
    return len(sizes) == 2 and product(sizes) == shape[0] and any(map(guard_nonzero, sizes))


def _restores_image(x: Value, target: Elements) -> bool:
    """Returns whether it undoes the Reshape to [batch, groups, -1] with which a group normalization starts.

    A height of 0 copies that last size, which is then 0 too if the batch is not. So the batch is guarded.
    """
    normalization = source(x, "InstanceNormalization")
    grouping = source(normalization.input(0), "Reshape") if normalization else None
    if grouping is None or (shape := grouping.input(0).shape) is None or shape != target or len(shape) < 3:
        return False
    given = grouping.input(1).constant
    if (
        given is None
        or given.shape != (3,)
        or (given[0], given[2]) != (0, -1)
        or grouping.attribute("allowzero")
    ):
        return False
    return never_zero(shape[1]) and guard_nonzero(shape[0])


def _sizes_that_may_be_zero(dims: Shape | list[Dim]) -> Counter[Dim]:
    return Counter(dim for dim in dims if dim == 0 or not isinstance(dim, int))


def _remaining_size(shape: Shape, others: list[Dim], given: Dim | None) -> Dim | None:
    """Returns the one size of the result that the others leave open. `given` is what the target has there."""
    rest = product(others)
    # Beside an empty axis any size fits, and -1 becomes the quotient of the sizes that are not 0. That is the
    # quotient of all sizes only if the same ones may be 0 on both sides, as in [n, 6] to [n, 2, -1].
    cancels = given == -1 and _sizes_that_may_be_zero(shape) == _sizes_that_may_be_zero(others)
    return exact_quotient(product(shape), rest) if never_zero(rest) or cancels else None


def reshape_shape(node: Node) -> PartialShape:
    shape, target = node.input(0).shape, elements_of(node.input(1))
    zeros_copy = not node.attributes.get("allowzero")
    if any(isinstance(dim, int) and dim < -1 for dim in target):
        raise ValueError("the target is not valid")
    if _unflattens_swapped_matrices(node):
        return target
    if zeros_copy and (_restores_rows(shape, target) or _restores_image(node.input(0), target)):
        return target
    result: list[Dim | None] = []
    for axis, dim in enumerate(target):
        if dim is None or not never_negative(dim):
            result.append(None)
        elif zeros_copy and dim == 0:
            result.append(None if shape is None else shape[axis])
        elif zeros_copy and isinstance(dim, Symbolic) and _may_copy_another(shape, target, axis, dim):
            result.append(None)
        else:
            result.append(dim)
    if shape is not None and result.count(None) == 1:
        axis = result.index(None)
        result[axis] = _remaining_size(shape, [dim for dim in result if dim is not None], target[axis])
    return result


def _unflattens_swapped_matrices(node: Node) -> bool:
    """Returns whether this Reshape gives a batch of matrices back with each one transposed.

    Exporters flatten the batch, transpose, and unflatten. Where the matrices may have no rows, the shapes in
    between are unknown, but the result's is not: the rows end on an axis that has no size to copy.
    """
    swap = source(node.input(0), "Transpose")
    if swap is None or swap.attributes.get("perm") != [0, 2, 1]:
        return False
    flatten = source(swap.input(0), "Reshape")
    if not flatten or (shape := flatten.input(0).shape) is None or len(shape) < 4:
        return False
    *batch, rows, columns = shape
    result = (*batch, columns, rows)
    flat = flatten.input(1).elements
    if flat is None and flatten.input(1).constant is not None:
        flat = elements_of(flatten.input(1))
    return (
        flat in ((-1, rows, columns), (product(batch), rows, columns))
        and elements_of(node.input(1)) == result
        and all(map(never_zero, result[1:3]))
    )
