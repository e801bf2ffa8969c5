"""Replaces groups of standard operators by fused ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_light import DType, Editor, Node, Rewrite, Value, pattern
from onnx_light.patterns import Match, Pattern, op, scalar, value

from ._formulas import FORMULAS
from ._operators import DOMAIN, FLOATS, OPERATORS

_X = value("x")


def _may_be_float(result: Value) -> bool:
    """Integer arithmetic is mostly on shapes, which runtimes follow only through standard operators."""
    return result.dtype in (DType.UNDEFINED, *FLOATS)


def _fuse(editor: Editor, match: Match, op_type: str, *inputs: Value, **attributes: Any) -> bool:
    return _may_be_float(match.result) and editor.replace(
        match.result, editor.op(op_type, *inputs, domain=DOMAIN, **attributes)
    )


class _PatternBuilder:
    """The builder that turns a formula into a pattern. It counts the formula's nodes."""

    def __init__(self) -> None:
        self.size = 0

    def __call__(self, op_type: str, *inputs: Pattern, **attributes: Any) -> Pattern:
        self.size += 1
        return op(op_type, *inputs, **attributes)

    def scalar(self, value: float | str, like: Pattern) -> Pattern:
        return scalar(value)


def _element_wise_forms() -> list[tuple[str, dict[str, Any], Pattern]]:
    """Returns each operator with its attributes and its pattern, the largest patterns first.

    No pattern regroups a product or a sum, because another grouping can overflow and then give NaN.
    """
    variants: list[tuple[str, dict[str, Any]]] = [
        *((name, {}) for name in FORMULAS if OPERATORS[name].outputs == 1 and name != "ReplaceZero"),
        ("ReplaceZero", {"by": "by"}),  # Any scalar matches, and becomes the attribute.
        ("AddMul", {"transposeMiddle": 1}),
        ("MulAdd", {"transposeMiddle": 1}),
        ("MulSub", {"negative": 1}),
    ]
    sized = []
    for name, attributes in variants:
        builder = _PatternBuilder()
        inputs = [value(str(index)) for index in range(OPERATORS[name].inputs)]
        formula: Any = FORMULAS[name](builder, *inputs, **attributes)
        sized.append((builder.size, (name, attributes, formula)))
    return [form for _, form in sorted(sized, key=lambda entry: -entry[0])]


_ELEMENT_WISE = _element_wise_forms()


def _fits_attribute(constant: Value) -> bool:
    """Returns whether the scalar is a float that float32 holds exactly."""
    with np.errstate(over="ignore"):
        array = np.asarray(constant.constant)
        return constant.dtype in FLOATS and array.astype(np.float32).item() == array.item()


def _element_wise(editor: Editor) -> None:
    """Works from the outputs back, so that a chain is seen whole before any part of it."""
    for node in editor.nodes(reverse=True):
        for name, attributes, formula in _ELEMENT_WISE if node.outputs else ():
            if not (match := formula.match(node.outputs[0])):
                continue
            if by := match.get("by"):
                if not _fits_attribute(by):
                    continue
                attributes = {"by": match.number("by")}
            inputs = [match[str(index)] for index in range(OPERATORS[name].inputs)]
            if _fuse(editor, match, name, *inputs, **attributes):
                break


def _transposed(x: Pattern) -> Pattern:
    def is_of_matrix(node: Node) -> bool:
        return node.attributes.get("perm", [1, 0] if node.input(0).rank == 2 else None) == [1, 0]

    return op("Transpose", x, where=is_of_matrix)


@pattern(op("Cast", _transposed(_X)) | _transposed(op("Cast", _X)))
def _transpose_and_cast(editor: Editor, match: Match) -> None:
    types = match["x"].dtype, match.result.dtype
    if types == (DType.FLOAT, DType.FLOAT16):
        _fuse(editor, match, "Transpose2DCastFP16", match["x"])
    elif types == (DType.FLOAT16, DType.FLOAT):
        _fuse(editor, match, "Transpose2DCastFP32", match["x"])


_ZEROS = op("ConstantOfShape", value("shape"), value=lambda fill: fill is None or not any(fill.tobytes()))


@pattern(op("ScatterND", _ZEROS, value("indices"), value("updates")))
def _scatter(editor: Editor, match: Match) -> None:
    reduction = match.nodes[0].attributes.get("reduction", "none")
    inputs = match["shape"], match["indices"], match["updates"]
    _fuse(editor, match, "ScatterNDOfShape", *inputs, reduction=reduction)


def _is_last_axis(node: Node, axes: list[int] | None) -> bool:
    rank = node.input(0).rank
    return rank is not None and axes in ([-1], [rank - 1])


def _half(index: int) -> Pattern:
    """Matches the first or the second half of the last axis of x."""

    def half_size(node: Node) -> int | None:
        size = (node.input(0).shape or [None])[-1]
        return size // 2 if isinstance(size, int) and size > 0 and size % 2 == 0 else None

    def splits_in_halves(node: Node) -> bool:
        half = half_size(node)
        is_even = len(node.outputs) == 2 and node.ints("split", 1) in ([], [half, half])
        return half is not None and is_even and _is_last_axis(node, [node.attribute("axis") or 0])

    def slices_this_half(node: Node) -> bool:
        half, starts, ends = half_size(node), node.ints("starts", 1), node.ints("ends", 2)
        if half is None or not starts or not ends or node.ints("steps", 4) not in ([], [1]):
            return False
        bounds = slice(starts[0], ends[0]).indices(2 * half)[:2]
        return bounds == (index * half, (index + 1) * half) and _is_last_axis(node, node.ints("axes", 3))

    split = op("Split", _X, ..., output=index, where=splits_in_halves)
    return split | op("Slice", _X, ..., where=slices_this_half)


def _rotary(side: str, *halves: Pattern) -> Rewrite:
    @pattern(op("Concat", *halves, where=lambda node: _is_last_axis(node, [node.attribute("axis")])))
    def rotary(editor: Editor, match: Match) -> None:
        _fuse(editor, match, "Rotary", match["x"], side=side)

    return rotary


def _shared_inputs(editor: Editor) -> None:
    """Pairs two Adds, or two Muls, that share an input, where one can move to the other's place."""
    place = {node: index for index, node in enumerate(editor.nodes())}
    unpaired: dict[tuple[str, Value], Node] = {}  # the latest node of each operator that reads each value
    for second in editor.nodes({"Add", "Mul"}):
        if second.domain or not _may_be_float(second.outputs[0]):
            continue
        a, b = second.input(0), second.input(1)
        for shared, other in ((a, b), (b, a)):
            first = unpaired.get((second.op_type, shared))
            if first is None or first not in editor:
                continue
            if other.producer is None or place[other.producer] < place[first]:
                common_place = place[first]
            elif all(place[reader] > place[second] for reader in first.outputs[0].consumers):
                common_place = place[second]
            else:
                continue
            inputs = shared, first.input(1 if first.input(0) is shared else 0), other
            pair = editor.op(f"{second.op_type}SharedInput", *inputs, domain=DOMAIN, outputs=2).producer
            if pair and editor.replace([first.outputs[0], second.outputs[0]], pair.outputs):
                place[pair] = common_place
                break
        else:
            unpaired |= {(second.op_type, x): second for x in (a, b) if x.rank != 0}


REWRITES = [
    Rewrite("element_wise", _element_wise),
    _transpose_and_cast,
    _scatter,
    _rotary("left", _half(1), -_half(0)),
    _rotary("right", -_half(1), _half(0)),
    Rewrite("shared_inputs", _shared_inputs),
]
