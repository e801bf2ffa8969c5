"""The modules from which programs import onnxruntime's exceptions and classes."""

from .._missing import explain_missing
from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state  # noqa: F401

__getattr__ = explain_missing(__name__)
