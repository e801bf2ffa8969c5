"""The operators of onnxruntime's com.microsoft domain that published models carry."""
