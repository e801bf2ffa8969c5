"""From a file, bytes or a protobuf to our graph. `model.load` does that, and imports protobuf."""

from .locate import open_source
from .overrides import Overrides
from .source import ModelLike, Source

__all__ = ["ModelLike", "Overrides", "Source", "open_source"]
