"""The shape that Reshape gives, where a size in its target that turns out as 0 copies the input's instead."""

from __future__ import annotations

from collections import Counter

from .._graph import Dim, Node, Shape, Symbolic, Value
from .._graph.dims import exact_quotient, never_negative, product, terms_of
from .._graph.graph import source
from .elements import Elements, elements_of

_MOST_CASES = 64


def _vanishes(dim: Dim, zeros: frozenset[str]) -> bool:
    return all(not coefficient or not zeros.isdisjoint(monomial) for monomial, coefficient in terms_of(dim))


def _ways_to_vanish(dim: Dim, zeros: frozenset[str] = frozenset()) -> set[frozenset[str]]:
    """The least supersets of `zeros` whose symbols make it 0 by being 0. It must be `never_negative`."""
    ways = {zeros}
    for monomial, coefficient in terms_of(dim):
        if coefficient:
            ways = {way if way & set(monomial) else way | {name} for way in ways for name in monomial}
        if len(ways) > _MOST_CASES:
            raise OverflowError("a dimension is too involved to follow")
    return ways


def _may_copy_another(shape: Shape | None, wanted: Elements, axis: int, dim: Dim) -> bool:
    """Whether a run can succeed in which `dim` is 0, and the input's size on that axis is not."""
    if shape is None:
        return bool(_ways_to_vanish(dim))
    if axis >= len(shape) or dim == shape[axis]:
        return False
    size = product(shape)
    for zeros in _ways_to_vanish(dim):
        if _vanishes(shape[axis], zeros):
            continue
        if not _vanishes(size, zeros) or not all(d is not None and never_negative(d) for d in wanted):
            return True
        # The input is empty, so the run fails unless the result gets a 0 on another axis.
        for given, own in zip(wanted, (*shape, *[0] * len(wanted)), strict=False):
            if given is None or not never_negative(own):
                return True
            both = (b for a in _ways_to_vanish(given, zeros) for b in _ways_to_vanish(own, a))
            if not all(_vanishes(shape[axis], more) for more in both):
                return True
    return False


def _restores_rows(shape: Shape | None, wanted: Elements) -> bool:
    """Whether it is [a * b, width] to [a, b, width].

    This is taken at its word, since Gemm-based transformers would lose their fusions otherwise. The
    specification has it as [0, width, width] if a and b are both 0.
    """
    if shape is None or len(shape) != 2 or len(wanted) != 3 or wanted[2] != shape[1]:
        return False
    sizes = [dim for dim in wanted[:2] if isinstance(dim, Symbolic) and never_negative(dim)]
    return len(sizes) == 2 and product(sizes) == shape[0]


def _same_symbols(shape: Shape, others: list[Dim]) -> bool:
    """Beside an empty axis, -1 gets the quotient of the sizes that are not 0. Whether that is a constant."""
    left, right = (Counter(d for d in dims if d == 0 or not isinstance(d, int)) for dims in (shape, others))
    return left == right


def reshaped(shape: Shape | None, wanted: Elements, literal: bool) -> list[Dim | None]:
    if any(isinstance(dim, int) and dim < -1 for dim in wanted):
        raise ValueError("the target is not valid")
    if _restores_rows(shape, wanted):
        return list(wanted)
    result: list[Dim | None] = []
    for axis, dim in enumerate(wanted):
        if dim == 0 and not literal:
            dim = None if shape is None else shape[axis]
        elif (
            dim is None
            or not never_negative(dim)
            or (not literal and not isinstance(dim, int) and _may_copy_another(shape, wanted, axis, dim))
        ):
            dim = None
        result.append(dim)
    if shape is not None and result.count(None) == 1:
        axis, others = result.index(None), [dim for dim in result if dim is not None]
        rest = product(others)
        # Beside an empty axis any size fits.
        if (never_negative(rest) and not _ways_to_vanish(rest)) or (
            wanted[axis] == -1 and _same_symbols(shape, others)
        ):
            result[axis] = exact_quotient(product(shape), rest)
    return result


def flatten_before_swap(node: Node) -> Node | None:
    """The Reshape whose matrices are transposed to make this node's input."""
    swap = source(node.input(0), "Transpose")
    return source(swap.input(0), "Reshape") if swap and swap.attributes.get("perm") == [0, 2, 1] else None


def swapped_matrices(node: Node) -> Value | None:
    """The batch of matrices that this Reshape ends up transposing, if it does.

    Exporters flatten the batch, transpose, and unflatten. Where the matrices may have no rows, the shapes in
    between are unknown, but the result's is not: the rows end on an axis that has no size to copy.
    """
    flatten = flatten_before_swap(node)
    if not flatten or (shape := flatten.input(0).shape) is None or len(shape) < 4:
        return None
    *batch, rows, columns = shape
    result = (*batch, columns, rows)
    try:
        flat, target = elements_of(flatten.input(1)), elements_of(node.input(1))
        if flat not in ((-1, rows, columns), (product(batch), rows, columns)) or target != result:
            return None
        filled = all(never_negative(dim - 1) for dim in result[1:3])
    except (ValueError, OverflowError):
        return None
    return flatten.input(0) if filled else None
