"""From a file, bytes or a protobuf to our graph. It imports `onnx`, so it is imported late."""

from .._base.dtypes import DType, numpy_dtypes
from .._native import set_dtypes
from .locate import open_source
from .model import LoadedModel, load
from .overrides import Overrides
from .source import ModelLike, Source

__all__ = ["LoadedModel", "ModelLike", "Overrides", "Source", "load", "open_source"]

# Every array that reaches native code belongs to a model that was loaded here.
set_dtypes({int(code): dtype for code, dtype in numpy_dtypes().items() if code != DType.STRING})
