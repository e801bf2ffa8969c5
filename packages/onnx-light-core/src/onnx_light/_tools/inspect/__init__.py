"""The insides of `onnx_light.tools`."""
