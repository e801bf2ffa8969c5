"""The order in which rewrites run."""

from __future__ import annotations

import enum


class Phase(enum.IntEnum):
    """Within a phase, libraries take turns in order of preference, and each one's rewrites run as listed."""

    STORED = 50
    """Weights are still as the model stores them, since nothing has been folded."""
    SIMPLIFY = 100
    """The core folds constants, drops nodes that do nothing, and merges equal ones."""
    WIDEN = 150
    """Arithmetic in float16 becomes arithmetic in float32."""
    CANONICAL = 200
    """What exporters spell out becomes one operator."""
    STANDARD = 250
    """The default. Spelled-out forms have been recognised, and nothing has been fused yet."""
    ATTENTION = 300
    """Attention takes its matrix products before anything else does."""
    QUANTIZED = 350
    """Operators between DequantizeLinear and QuantizeLinear become integer ones."""
    LINEAR = 400
    """Products with constant weights take in the nodes that follow them."""
    LAYOUT = 500
    """Convolutions become channels-last."""
    EPILOGUE = 550
    """Convolutions take in the nodes that follow them."""
    MERGE = 600
    """Neighbouring products become one step."""
    EXPAND = 700
    """The core spells out operators that would run in NumPy, where all the parts are native."""
    CHAIN = 800
    """The element-wise nodes that are left become chains."""
    CLEAN_UP = 900
    """The core simplifies once more."""
