"""A second name for the native module."""

from .._missing import explain_missing
from . import onnxruntime_pybind11_state as _state
from .onnxruntime_pybind11_state import *  # noqa: F403

__path__: list[str] = []  # Only for a package does a failing `from` import ask the finders.
explain_missing(__name__)
__getattr__ = _state.__getattr__
