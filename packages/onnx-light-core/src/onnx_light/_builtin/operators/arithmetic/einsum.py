"""Einsum, and how it is spelled out as matrix products."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_light import Array, Node, Value, broadcast, kernel

from ...._graph import Shape
from .._records import Op, PartialShape, input_shape, int64s, record
from .._support import accumulator, widened

_ELLIPSIS = "..."


def _parse_equation(equation: str, operands: int) -> tuple[list[str], str]:
    """Returns the labels of each operand and of the result, which an equation may leave implicit."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != operands:
        raise ValueError(f"equation {equation!r} does not have {operands} operands")
    if not arrow:
        uses = Counter(filter(str.isalpha, left))
        result = _ELLIPSIS + "".join(sorted(label for label, count in uses.items() if count == 1))
    return terms, result


def _labelled_sizes(terms: list[str], shapes: Sequence[Shape]) -> dict[str, PartialShape]:
    """Returns the one size that each label stands for, and the sizes that the ellipsis stands for."""
    found: dict[str, list[Shape]] = {_ELLIPSIS: []}
    for term, shape in zip(terms, shapes, strict=True):
        leading, _, trailing = term.partition(_ELLIPSIS)
        start, stop = len(leading), len(shape) - len(trailing)
        if stop < start or (stop > start and _ELLIPSIS not in term):
            raise ValueError(f"the labels {term!r} do not suit an operand of shape {shape}")
        found[_ELLIPSIS].append(shape[start:stop])
        for label, size in zip(leading + trailing, shape[:start] + shape[stop:], strict=True):
            found.setdefault(label, []).append((size,))
    return {label: broadcast(*sizes) for label, sizes in found.items()}


@kernel("Einsum")
@widened
def einsum(*inputs: Array, equation: str) -> Array:
    terms, result = _parse_equation(equation, len(inputs))
    sizes: dict[str, Any] = _labelled_sizes(terms, [x.shape for x in inputs])
    summed = math.prod(
        math.prod(size or 1 for size in sizes[label]) for label in sizes if label not in result
    )
    operands = [x.astype(accumulator(x.dtype, summed), copy=False) for x in inputs]
    # ONNX sums over an ellipsis that the result leaves out, which NumPy refuses to do.
    kept = result if _ELLIPSIS in result else _ELLIPSIS + result
    y = np.einsum(f"{','.join(terms)}->{kept}", *operands, optimize=len(inputs) > 1)
    return y if kept == result else y.sum(tuple(range(y.ndim - len(result))), y.dtype)


def _einsum_shape(node: Node) -> PartialShape:
    terms, result = _parse_equation(node.attributes["equation"], len(node.inputs))
    sizes = _labelled_sizes(terms, [input_shape(node, index) for index in range(len(terms))])
    leading, ellipsis, trailing = result.partition(_ELLIPSIS)
    labels = [*leading, ellipsis, *trailing] if ellipsis else leading
    return [size for label in labels for size in sizes[label]]


class _Term(NamedTuple):
    value: Value
    labels: list[str]


def _spelled_labels(term: str, rank: int) -> list[str]:
    """Gives each axis a label. Those of the ellipsis are numbered from the right, as they broadcast."""
    leading, _, trailing = term.partition(_ELLIPSIS)
    count = rank - len(leading) - len(trailing)
    return [*leading, *map(str, range(count, 0, -1)), *trailing]


def _ordered(op: Op, term: _Term, labels: list[str]) -> Value:
    if labels == term.labels:
        return term.value
    return op("Transpose", term.value, perm=[term.labels.index(label) for label in labels])


def _summed(op: Op, term: _Term, kept: set[str]) -> _Term:
    """Sums over the axes whose labels are not kept."""
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    total = op("ReduceSum", term.value, int64s(*axes), keepdims=0)
    return _Term(total, [label for label in term.labels if label in kept])


def _sizes(op: Op, x: Value, start: int, count: int) -> Value:
    return op("Shape", x, start=start, end=start + count)


def _merged(op: Op, x: Value, start: int, count: int) -> Value:
    """Makes one axis of `count` neighbouring ones, which may also be none."""
    if count < 2:
        return x if count else op("Unsqueeze", x, int64s(start))
    sizes = (_sizes(op, x, axis, 1) for axis in range(start, start + count))
    product = functools.reduce(functools.partial(op, "Mul"), sizes)
    target = op("Concat", _sizes(op, x, 0, start), product, op("Shape", x, start=start + count), axis=0)
    return op("Reshape", x, target, allowzero=1)


def _product(op: Op, left: _Term, right: _Term, needed: set[str]) -> _Term:
    """Multiplies two terms, and sums over the labels that they share and that nothing later needs."""
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]
    a, b = _ordered(op, left, batch + rows + inner), _ordered(op, right, batch + inner + columns)
    first, labels = len(batch), batch + rows + columns
    if not inner:
        a = op("Unsqueeze", a, int64s(*range(first + len(rows), len(labels)))) if columns else a
        b = op("Unsqueeze", b, int64s(*range(first, first + len(rows)))) if rows else b
        return _Term(op("Mul", a, b), labels)
    if a.shape is None or b.shape is None or a.shape[-len(inner) :] != b.shape[first : first + len(inner)]:
        # A summed axis may have the length 1 in one of the two.
        b_target = op(
            "Concat", _sizes(op, a, first + len(rows), len(inner)), int64s(*[1] * len(columns)), axis=0
        )
        a, b = op("Expand", a, _sizes(op, b, first, len(inner))), op("Expand", b, b_target)
    # Without batch axes, MatMul itself takes any number of axes of rows.
    merges_rows = len(rows) != 1 if batch else False
    matrix_a = _merged(op, a, first + len(rows), len(inner))
    matrix_a = _merged(op, matrix_a, first, len(rows)) if merges_rows else matrix_a
    matrix_b = _merged(op, _merged(op, b, first + len(inner), len(columns)), first, len(inner))
    y = op("MatMul", matrix_a, matrix_b)
    if merges_rows or len(columns) != 1:
        parts = (
            _sizes(op, y, 0, first),
            _sizes(op, a, first, len(rows)),
            op("Shape", b, start=first + len(inner)),
        )
        y = op("Reshape", y, op("Concat", *parts, axis=0), allowzero=1)
    return _Term(y, labels)


def _expand_einsum(node: Node, op: Op) -> list[Value] | None:
    """Multiplies the operands from the left. It leaves a diagonal, which repeats a label, to the kernel."""
    rank = node.outputs[0].rank
    if rank is None or any(value is None or value.rank is None for value in node.inputs):
        return None
    given, result = _parse_equation(node.attributes["equation"], len(node.inputs))
    terms = [
        _Term(node.input(i), _spelled_labels(term, len(input_shape(node, i)))) for i, term in enumerate(given)
    ]
    wanted = _spelled_labels(result, rank)
    if any(len(set(labels)) < len(labels) for labels in (wanted, *(term.labels for term in terms))):
        return None
    so_far, *rest = terms
    while rest:
        right = rest.pop(0)
        needed = {*wanted, *(label for term in rest for label in term.labels)}
        left = _summed(op, so_far, needed.union(right.labels))
        so_far = _product(op, left, _summed(op, right, needed.union(left.labels)), needed)
    return [_ordered(op, _summed(op, so_far, set(wanted)), wanted)]


record("Einsum", _einsum_shape, expand=_expand_einsum)
