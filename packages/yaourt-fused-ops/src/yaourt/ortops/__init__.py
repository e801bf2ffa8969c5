"""Operators that ONNX does not define."""
