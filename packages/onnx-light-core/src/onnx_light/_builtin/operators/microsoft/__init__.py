"""The operators of onnxruntime's com.microsoft domain that published models carry."""

from . import (
    attention,
    block_quantized,
    fused,
    group_query_attention,
    integer_matmul,
    layer_norm,
    qlinear,
    rotary,
)

_FAMILIES = (
    attention,
    block_quantized,
    fused,
    group_query_attention,
    integer_matmul,
    layer_norm,
    qlinear,
    rotary,
)

KERNELS = [kernel for family in _FAMILIES for kernel in family.KERNELS]
SCHEMAS = [schema for family in _FAMILIES for schema in family.SCHEMAS]
