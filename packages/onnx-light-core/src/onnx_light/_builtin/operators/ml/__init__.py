"""The operators of the ai.onnx.ml domain."""

from . import encoders, features, linear, maps, svm, trees

_FAMILIES = (encoders, features, linear, maps, svm, trees)

KERNELS = [kernel for family in _FAMILIES for kernel in family.KERNELS]
SCHEMAS = [schema for family in _FAMILIES for schema in family.SCHEMAS]
