"""The names that programs written for onnxruntime use, beyond `InferenceSession.run`."""
