"""The Gelu family, and products fused with a transposition or an activation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_light import Array, Node, Trait, Value, kernel

from .._support import check_shape, one_of, widened
from .._translation import Op, numbers_like
from .._window import window_counts
from .._work import conv_work, product_work
from ..arithmetic import activations
from ..arithmetic.linear_algebra import gemm, matmul
from ..layers.convolution import conv
from .common import (
    DOMAIN,
    Inferred,
    Shape,
    dtype_of,
    gemm_shape,
    like_input,
    product_shape,
    schema_of,
    shape_of,
)

# Each activation, with the names of its parameters in the order that FusedConv lists them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (lambda x, low=-np.inf, high=np.inf: np.clip(x, low, high), ("low", "high")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (
        lambda x, alpha=1.0, beta=1.0: alpha * activations.softplus(beta * x),
        ("alpha", "beta"),
    ),
    "ScaledTanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
    "Relu": (activations.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (np.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _biased(x: Array, bias: Array | None) -> Array:
    check_shape(bias, "the bias", x.shape[-1:])
    return x if bias is None else x + bias


@kernel("Gelu", DOMAIN)
def gelu(x: Array) -> Array:
    return activations.gelu(x)


@kernel("BiasGelu", DOMAIN)
@widened
def bias_gelu(x: Array, bias: Array) -> Array:
    return activations.gelu(_biased(x, bias))


@kernel("FastGelu", DOMAIN)
@widened
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(_biased(x, bias), approximate="tanh")


@kernel("QuickGelu", DOMAIN)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return activations.swish(x, alpha=alpha)


def _operand_order(rank: int, transpose: int, transpose_batch: int) -> list[int]:
    """`transpose_batch` moves the first axis behind the batch axes. A vector has nothing to transpose."""
    order = list(range(rank))
    if transpose_batch:
        if rank < 3:
            raise ValueError(f"transBatchA and transBatchB need an operand of rank 3 or more, got {rank}")
        order = [*order[1:-1], 0, rank - 1]
    return [*order[:-2], *order[-2:][::-1]] if transpose else order


@kernel("FusedMatMul", DOMAIN)
@widened
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    a = a.transpose(_operand_order(a.ndim, transA, transBatchA))
    y = matmul(a, b.transpose(_operand_order(b.ndim, transB, transBatchB)))
    return y if alpha == 1 else y * alpha


transpose_matmul = kernel("TransposeMatMul", DOMAIN)(fused_matmul)  # This is its older name.


@kernel("FusedGemm", DOMAIN)
@widened
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    function, names = _ACTIVATIONS[one_of(activation, _ACTIVATIONS, "activation")]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: value for name, value in given.items() if value is not None}
    if extra := sorted(set(parameters) - set(names)):
        raise ValueError(f"activation {activation!r} has no parameter {extra[0]}")
    return function(gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), **parameters)


@kernel("FusedConv", DOMAIN)
@widened
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    addend: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    function, names = _ACTIVATIONS[one_of(activation, _ACTIVATIONS, "activation")]
    if len(activation_params) != len(names):
        raise ValueError(f"activation {activation!r} takes {len(names)} parameters, got {activation_params}")
    window: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    y = conv(x, w, bias, group=group, kernel_shape=kernel_shape, **window)
    check_shape(addend, "Z", y.shape)
    return function(y if addend is None else y + addend, **dict(zip(names, activation_params, strict=True)))


def _activated(op: Op, x: Value, activation: str, parameters: dict[str, float]) -> Value:
    def times(factor: float, y: Value) -> Value:
        return op("Mul", y, numbers_like(op, factor, y))

    if activation == "Clip":
        bounds = parameters.get("low", -np.inf), parameters.get("high", np.inf)
        return op("Clip", x, *(numbers_like(op, bound, x) for bound in bounds))
    if inner := {"ParametricSoftplus": "Softplus", "ScaledTanh": "Tanh"}.get(activation):
        return times(parameters.get("alpha", 1.0), op(inner, times(parameters.get("beta", 1.0), x)))
    return op(activation, x, **parameters) if activation else x


def _expand_matmul(node: Node, op: Op) -> list[Value] | None:
    operands = []
    for index, name in enumerate("AB"):
        x, flags = node.input(index), [node.attribute(f"{flag}{name}") for flag in ("trans", "transBatch")]
        if any(flags):
            if x.rank is None:
                return None
            x = op("Transpose", x, perm=_operand_order(x.rank, *flags))
        operands.append(x)
    y, alpha = op("MatMul", *operands), node.attribute("alpha")
    return [y if alpha == 1 else op("Mul", y, numbers_like(op, alpha, y))]


def _expand_gemm(node: Node, op: Op) -> list[Value] | None:
    attributes = dict(node.attributes)
    activation = one_of(attributes.pop("activation", ""), _ACTIVATIONS, "activation")
    names = [name for name in ("alpha", "beta", "gamma") if f"activation_{name}" in attributes]
    parameters = {name: attributes.pop(f"activation_{name}") for name in names}
    if not set(parameters) <= set(_ACTIVATIONS[activation][1]):
        return None
    return [_activated(op, op("Gemm", *node.inputs, **attributes), activation, parameters)]


def _expand_conv(node: Node, op: Op) -> list[Value] | None:
    attributes, addend = dict(node.attributes), node.optional(3)
    activation = one_of(attributes.pop("activation", ""), _ACTIVATIONS, "activation")
    parameters = dict(zip(_ACTIVATIONS[activation][1], attributes.pop("activation_params", ()), strict=True))
    y = op("Conv", *node.inputs[:3], **attributes)
    if addend is not None:
        if _sizes_differ(addend.shape, y.shape):
            return None  # Add might broadcast it.
        y = op("Add", y, addend)
    return [_activated(op, y, activation, parameters)]


def _sizes_differ(a: Shape, b: Shape) -> bool:
    if a is None or b is None:
        return False
    known = [(i, j) for i, j in zip(a, b, strict=False) if isinstance(i, int) and isinstance(j, int)]
    return len(a) != len(b) or any(i != j for i, j in known)


def _unsupported_activation(node: Node) -> str | None:
    if node.attribute("activation") in _ACTIVATIONS:
        return None
    return (
        f"the activation must be one of {', '.join(filter(None, _ACTIVATIONS))}, "
        f"got {node.attribute('activation')!r}; open the model as it was before onnxruntime optimized it"
    )


def _infer_gemm(node: Node) -> Inferred:
    return [(dtype_of(node), gemm_shape(node, 1))]


def _infer_matmul(node: Node) -> Inferred:
    def operand(index: int, name: str) -> Shape:
        if (shape := shape_of(node, index)) is None:
            return None
        flags = (node.attribute(f"{flag}{name}") for flag in ("trans", "transBatch"))
        return tuple(shape[axis] for axis in _operand_order(len(shape), *flags))

    return [(dtype_of(node), product_shape(operand(0, "A"), operand(1, "B")))]


def _infer_conv(node: Node) -> Inferred:
    x, w = shape_of(node, 0), shape_of(node, 1)
    if not x or not w:
        return [(dtype_of(node), None)]
    return [(dtype_of(node), (x[0], w[0], *window_counts(x[2:], w[2:], node.attributes)))]


SCHEMAS = [
    schema_of(gelu, like_input, traits=Trait.ELEMENT_WISE),
    schema_of(quick_gelu, like_input, traits=Trait.ELEMENT_WISE),
    # A bias must stay a vector along the last axis, so these two count as row-wise.
    schema_of(bias_gelu, like_input, traits=Trait.ROW_WISE),
    schema_of(fast_gelu, like_input, traits=Trait.ROW_WISE),
    schema_of(
        fused_conv,
        _infer_conv,
        expand=_expand_conv,
        multiply_adds=conv_work,
        unsupported=_unsupported_activation,
    ),
    schema_of(
        fused_gemm,
        _infer_gemm,
        expand=_expand_gemm,
        multiply_adds=product_work,
        unsupported=_unsupported_activation,
    ),
    schema_of(fused_matmul, _infer_matmul, expand=_expand_matmul, multiply_adds=product_work),
    schema_of(transpose_matmul, _infer_matmul, expand=_expand_matmul, multiply_adds=product_work),
]
