"""ONNX's backend interface, as onnxruntime spells it."""

from .._missing import explain_missing
from .backend import is_compatible, prepare, run, supports_device  # noqa: F401

__getattr__ = explain_missing(__name__)
