"""The insides of `onnx_light.batch`."""
