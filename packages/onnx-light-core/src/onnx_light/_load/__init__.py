"""From a file, bytes or a protobuf to our graph. It imports `onnx`, so it is imported late."""

from .model import LoadedModel, load
from .source import ModelLike, Source

__all__ = ["LoadedModel", "ModelLike", "Source", "load"]
