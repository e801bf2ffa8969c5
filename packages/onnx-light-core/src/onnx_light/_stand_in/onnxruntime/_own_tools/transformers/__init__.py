"""Only `io_binding_helper.TypeHelper` is here. The rest of this package comes with onnxruntime."""

from onnxruntime._missing import explain_missing

__getattr__ = explain_missing(__name__)
