"""The rewrites, by family. Each module has its REWRITES and SCHEMAS; `order.py` says when each runs."""

from __future__ import annotations

from onnx_light import Rewrite, Schema

from . import low_bit, ml, normalization, vision
from .attention import attention, decoder, rotary, standard
from .conv import convolution, layout
from .elementwise import activations, chains, half
from .int8 import dynamic, qdq_between, qdq_operators, qdq_products
from .int8 import epilogue as int8_epilogue
from .int8 import layout as int8_layout
from .matmul import flattened, half_weights, linear

# Rewrites of the same order run as their modules stand here.
_MODULES = [
    activations, attention, chains, convolution, decoder, flattened, low_bit, half, half_weights, dynamic,
    int8_epilogue, layout, linear, ml, normalization, qdq_between, qdq_operators, qdq_products, rotary,
    standard, vision, int8_layout,
]  # fmt: skip
REWRITES: list[Rewrite] = [rewrite for module in _MODULES for rewrite in getattr(module, "REWRITES", ())]
SCHEMAS: list[Schema] = [schema for module in _MODULES for schema in getattr(module, "SCHEMAS", ())]
