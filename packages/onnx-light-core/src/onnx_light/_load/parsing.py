"""From a model's bytes to its protobuf message, and back."""

from __future__ import annotations

from google.protobuf.message import DecodeError, EncodeError

from .._base.errors import InputError, InvalidProtobuf, ModelError
from .lookalikes import lookalike
from .messages import ModelProto
from .wire import serialize, split_weights

_HEAD = 4096  # This many bytes tell what kind of file it is.


def serialized(model: object) -> bytes:
    if not isinstance(model, ModelProto):
        raise InputError(f"expected a path, bytes or an onnx.ModelProto, got {type(model).__name__}")
    try:
        return serialize(model)
    except (ValueError, EncodeError):
        raise ModelError(
            "the model is too large for protobuf even without its initializers; "
            "save it with external data and open it by its path"
        ) from None


def parse(data: memoryview, suffix: str) -> tuple[ModelProto, dict[int, memoryview]]:
    """Returns the model, and the data of its large initializers by index. `suffix` is that of its file."""
    if not data:
        raise InvalidProtobuf("it is empty")
    try:
        light, weights = split_weights(data)
        return ModelProto.FromString(light), weights
    except (ValueError, IndexError, DecodeError) as error:
        # Protobuf's compiled parser uses the first word, and the one in Python the second.
        too_deep = any(word in str(error).lower() for word in ("depth", "nesting"))
    head = bytes(data[:_HEAD])
    if kind := lookalike(head):
        raise InvalidProtobuf(f"it is {kind}")
    from .text import is_text, parse_text

    if is_text(head, suffix):
        try:
            return parse_text(bytes(data), suffix), {}
        except ModelError as error:
            raise InvalidProtobuf(*error.args) from None
    if too_deep:
        raise InvalidProtobuf("its subgraphs or types are nested deeper than protobuf reads")
    raise InvalidProtobuf("it is not an ONNX model, or it is cut short")
