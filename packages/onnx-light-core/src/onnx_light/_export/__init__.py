"""From our graph back to ONNX."""
