"""The names of the libraries that are no plugins."""

BUILTIN = "onnx_light"
BUILTIN_ALIAS = "onnx_kernels"
REFERENCE = "onnx_reference"
USER = "user"  # The kernels of `register_kernel`.
SESSION = "session"  # The kernels of `InferenceSession(kernels=...)`.
RESERVED = (BUILTIN, BUILTIN_ALIAS, REFERENCE, USER, SESSION)
