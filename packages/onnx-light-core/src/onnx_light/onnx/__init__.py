"""Stand-ins for parts of the `onnx` package."""
