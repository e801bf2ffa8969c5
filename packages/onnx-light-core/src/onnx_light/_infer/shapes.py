"""The output shapes of standard operators. A rule that cannot tell simply raises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from .._graph import Dim, Node, Shape, Symbolic, Trait
from .._graph.dims import broadcast, exact_quotient, never_negative, product
from .elements import elements_of, integers_of
from .reshape import reshaped, swapped_matrices

Guess: TypeAlias = Sequence[Dim | None]
Rule: TypeAlias = Callable[[Node], Guess]

RULES: dict[str, Rule] = {}
"""The first output's shape."""

_HUGE = 2**56  # no dimension is this long, so a slice that ends here ends at the end


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _of(node: Node, index: int = 0) -> Shape:
    shape = node.input(index).shape
    if shape is None:
        raise ValueError("the rank is unknown")
    return shape


def _axis(axis: int, rank: int) -> int:
    return range(rank)[axis]


def _ints(node: Node, attribute: str, index: int) -> list[int]:
    if attribute in node.attributes:
        return list(node.attributes[attribute])
    value = node.optional(index)
    return [] if value is None else integers_of(value)


def _sizes(node: Node, index: int) -> Guess:
    return [
        dim if dim is not None and never_negative(dim) else None for dim in elements_of(node.input(index))
    ]


_rule(
    "Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization Bernoulli BitwiseNot Cast CastLike Ceil Celu "
    "Clip Cos Cosh CumSum DequantizeLinear Dropout DynamicQuantizeLinear Elu Erf Exp Floor Gelu "
    "GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN "
    "LayerNormalization LeakyRelu Log LogSoftmax LpNormalization Mish Neg Not PRelu QuantizeLinear "
    "RMSNormalization RandomNormalLike RandomUniformLike Reciprocal Relu RotaryEmbedding Round "
    "ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan "
    "Tanh ThresholdedRelu Trilu"
)(_of)
_rule("GatherElements")(lambda node: _of(node, 1))
_rule("Size")(lambda node: ())
_rule("Shape")(lambda node: [len(_of(node)[node.attributes.get("start") : node.attributes.get("end")])])
_rule("ConstantOfShape")(lambda node: _sizes(node, 0))
_rule("NonZero")(lambda node: [len(_of(node)) or None, None])
_rule("NonMaxSuppression")(lambda node: [None, 3])
_rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")(
    lambda node: [*_of(node)[:2], *[1] * len(_of(node)[2:])]
)


@_rule(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual "
    "Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"
)
def _broadcast(node: Node) -> Guess:
    if "broadcast" in node.attributes:
        return _of(node)
    return broadcast(*(_of(node, i) for i in range(len(node.inputs))))


@_rule("Expand")
def _expand(node: Node) -> Guess:
    return broadcast(_of(node), tuple(Symbolic.fresh() if dim is None else dim for dim in _sizes(node, 1)))


@_rule("MatMul MatMulInteger QLinearMatMul")
def _matmul(node: Node) -> Guess:
    a, b = _of(node), _of(node, 3 if node.op_type == "QLinearMatMul" else 1)
    return [*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


@_rule("Gemm")
def _gemm(node: Node) -> Guess:
    if node.opset >= 29 and len(_of(node)) != 2:
        raise ValueError("from opset 29 on, A may have any rank")
    a, b = (node.input(i).shape or (None, None) for i in range(2))
    return [a[bool(node.attributes.get("transA"))], b[not node.attributes.get("transB")]]


@_rule("Transpose")
def _transpose(node: Node) -> Guess:
    order = node.attributes.get("perm")
    if order is None:
        return _of(node)[::-1]
    shape = node.input(0).shape
    return [shape[axis] if shape else None for axis in order]


@_rule("Reshape")
def _reshape(node: Node) -> Guess:
    if swapped_matrices(node):
        return elements_of(node.input(1))
    return reshaped(node.input(0).shape, elements_of(node.input(1)), bool(node.attributes.get("allowzero")))


@_rule("Flatten")
def _flatten(node: Node) -> Guess:
    shape, axis = node.input(0).shape, node.attributes.get("axis", 1)
    return [None, None] if shape is None else [product(shape[:axis]), product(shape[axis:])]


@_rule("Squeeze")
def _squeeze(node: Node) -> Guess:
    shape = _of(node)
    axes = {_axis(axis, len(shape)) for axis in _ints(node, "axes", 1)}
    listed = "axes" in node.attributes or node.optional(1)
    if not axes and (listed or not all(isinstance(dim, int) for dim in shape)):
        raise ValueError("it depends on the sizes")
    return [dim for axis, dim in enumerate(shape) if (axis not in axes if axes else dim != 1)]


@_rule("Unsqueeze")
def _unsqueeze(node: Node) -> Guess:
    shape, axes = list(_of(node)), _ints(node, "axes", 1)
    for axis in sorted([_axis(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return shape


@_rule("Concat")
def _concat(node: Node) -> Guess:
    shapes = [value.shape for value in node.inputs if value is not None and value.shape is not None]
    axis = _axis(node.attributes["axis"], len(shapes[0]))
    columns = list(zip(*shapes, strict=True))
    result: list[Dim | None] = [
        next((d for d in column if isinstance(d, int)), column[-1]) for column in columns
    ]
    result[axis] = sum(columns[axis]) if len(shapes) == len(node.inputs) else None
    return result


@_rule("Gather")
def _gather(node: Node) -> Guess:
    shape = _of(node)
    axis = _axis(node.attributes.get("axis", 0), len(shape))
    return [*shape[:axis], *_of(node, 1), *shape[axis + 1 :]]


@_rule("GatherND")
def _gather_nd(node: Node) -> Guess:
    *leading, depth = _of(node, 1)
    return [*leading, *_of(node)[node.attributes.get("batch_dims", 0) + depth :]]


@_rule("Slice")
def _slice(node: Node) -> Guess:
    shape: list[Dim | None] = list(_of(node))
    try:
        starts, ends = (
            node.attributes.get(n) or elements_of(node.input(i)) for n, i in (("starts", 1), ("ends", 2))
        )
        axes, steps = (
            _ints(node, "axes", 3) or range(len(starts)),
            _ints(node, "steps", 4) or [1] * len(starts),
        )
    except (ValueError, TypeError):
        return [None] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = shape[axis]
        if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
            shape[axis] = len(range(size)[max(start, -size) : end : step])
        elif not (start == 0 and step == 1 and (end == size or (isinstance(end, int) and end > _HUGE))):
            shape[axis] = None
    return shape


def _split(node: Node) -> list[Guess]:
    shape, count = _of(node), node.attributes.get("num_outputs", len(node.outputs))
    axis = _axis(node.attributes.get("axis", 0), len(shape))
    sizes = _sizes(node, 1) if node.optional(1) else node.attributes.get("split")
    return [
        [*shape[:axis], size, *shape[axis + 1 :]]
        for size in sizes or [exact_quotient(shape[axis], count)] * len(node.outputs)
    ]


@_rule("Pad")
def _pad(node: Node) -> Guess:
    shape: list[Dim | None] = list(_of(node))
    try:
        pads, axes = _ints(node, "pads", 1), _ints(node, "axes", 3) or range(len(shape))
    except (ValueError, TypeError):
        return [None] * len(shape)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] = _of(node)[axis] + before + after
    return shape


@_rule("Tile")
def _tile(node: Node) -> Guess:
    return [
        None if times is None else dim * times for dim, times in zip(_of(node), _sizes(node, 1), strict=True)
    ]


@_rule("Range")
def _range(node: Node) -> Guess:
    (start,), (limit,), (delta,) = (elements_of(node.input(i)) for i in range(3))
    if isinstance(start, int) and isinstance(limit, int) and isinstance(delta, int):
        return [len(range(start, limit, delta))]
    known = start is not None and limit is not None and delta == 1 and never_negative(limit - start)
    return [limit - start if known else None]  # type: ignore[operator]


@_rule(
    "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
    "ReduceProd ReduceSum ReduceSumSquare"
)
def _reduce(node: Node) -> Guess:
    shape = _of(node)
    listed = [node.attributes.get("axis", 0)] if node.op_type.startswith("Arg") else _ints(node, "axes", 1)
    if not listed and node.attributes.get("noop_with_empty_axes"):
        return shape
    axes = {_axis(axis, len(shape)) for axis in listed} or range(len(shape))
    keep = node.attributes.get("keepdims", 1)
    return [1 if axis in axes else dim for axis, dim in enumerate(shape) if keep or axis not in axes]


@_rule("TopK")
def _top_k(node: Node) -> Guess:
    shape: list[Dim | None] = list(_of(node))
    shape[node.attributes.get("axis", -1)] = (
        node.attributes["k"] if "k" in node.attributes else _sizes(node, 1)[0]
    )
    return shape


@_rule("Resize Upsample")
def _resize(node: Node) -> Guess:
    shape, attributes = _of(node), node.attributes
    if "axes" in attributes or attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return [None] * len(shape)
    if (sizes := node.optional(3)) and sizes.shape == (len(shape),):
        return _sizes(node, 3)
    scales = node.optional(1 if node.op_type == "Upsample" or node.opset < 11 else 2)
    if (
        not scales
        or scales.constant is None
        or attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    ):
        return [None] * len(shape)
    return [
        d * int(s) if s >= 1 and s.is_integer() else None
        for d, s in zip(shape, scales.constant.tolist(), strict=True)
    ]


def _windows(node: Node, sizes: Guess, kernel: Sequence[Dim]) -> Guess:
    rank, attributes = len(kernel), node.attributes
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    mode = attributes.get("auto_pad", "NOTSET")
    pads = (attributes.get("pads") if mode == "NOTSET" else None) or [0] * 2 * rank
    result: list[Dim | None] = []
    for i, size in enumerate(sizes):
        if size is None or attributes.get("ceil_mode"):
            result.append(None)
            continue
        last = (
            size - 1
            if mode.startswith("SAME")
            else size + pads[i] + pads[rank + i] - (kernel[i] - 1) * dilations[i] - 1
        )
        if isinstance(last, int):
            result.append(last // strides[i] + 1 if last >= 0 else None)
        else:
            result.append(last + 1 if strides[i] == 1 and never_negative(last + 1) else None)
    return result


@_rule("Conv ConvInteger QLinearConv")
def _conv(node: Node) -> Guess:
    weight = _of(node, 3 if node.op_type == "QLinearConv" else 1)
    x: Guess = node.input(0).shape or [None] * len(weight)
    return [x[0], weight[0], *_windows(node, x[2:], weight[2:])]


@_rule("MaxPool AveragePool LpPool")
def _pool(node: Node) -> Guess:
    kernel = node.attributes["kernel_shape"]
    x: Guess = node.input(0).shape or [None] * (len(kernel) + 2)
    return [*x[:2], *_windows(node, x[2:], kernel)]


@_rule("ConvTranspose")
def _conv_transpose(node: Node) -> Guess:
    weight = _of(node, 1)
    batch = (node.input(0).shape or [None])[0]
    return [batch, weight[1] * node.attributes.get("group", 1), *[None] * len(weight[2:])]


def _attention(node: Node) -> list[Guess]:
    def by_heads(index: int, attribute: str) -> Guess:
        shape, heads = _of(node, index), node.attributes.get(attribute, 0)
        return shape if len(shape) == 4 else [shape[0], heads, shape[1], exact_quotient(shape[2], heads)]

    batch, heads, length, _ = by_heads(0, "q_num_heads")
    (_, shared, keys, size), width = by_heads(1, "kv_num_heads"), by_heads(2, "kv_num_heads")[3]
    if past := node.optional(4):
        keys = past.shape[2] + keys if past.shape and keys is not None else None
    merged = [batch, length, None if heads is None or width is None else heads * width]
    y = [batch, heads, length, width] if len(_of(node)) == 4 else merged
    return [y, [batch, shared, keys, size], [batch, shared, keys, width], [batch, heads, length, keys]]


def _scalars_after_first(node: Node) -> list[Guess]:
    return [_of(node), (), ()]


ALL_OUTPUTS: dict[str, Callable[[Node], list[Guess]]] = {
    "Attention": _attention,
    "Split": _split,
    "DynamicQuantizeLinear": _scalars_after_first,
    **{op_type: lambda node: [RULES[node.op_type](node)] * 2 for op_type in ("TopK", "MaxPool", "Dropout")},
}

TRAITS: dict[str, Trait] = {}
for _trait, _names in {
    Trait.ELEMENT_WISE: """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu
        Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not PRelu
        Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
        ThresholdedRelu Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
        LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor""",
    Trait.ROW_WISE: "Softmax LogSoftmax Hardmax LayerNormalization RMSNormalization LpNormalization",
    Trait.RANDOM: "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    Trait.VIEW: "Identity Reshape Flatten Squeeze Unsqueeze",
    Trait.MOVEMENT: """Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Expand Tile Where
        Gather GatherElements GatherND DepthToSpace SpaceToDepth""",
    Trait.PICKING: "Gather GatherElements GatherND Slice",
    Trait.SHAPE_ONLY: "Shape Size",
}.items():
    for _name in _names.split():
        TRAITS[_name] = TRAITS.get(_name, Trait.NONE) | _trait
