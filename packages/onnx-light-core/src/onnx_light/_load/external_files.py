"""The tensors that a model keeps in other files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from google.protobuf.message import Message

from .messages import TensorProto, ValueInfoProto

if TYPE_CHECKING:
    import onnx


def tensors(message: Message) -> Iterator[TensorProto]:
    """Yields all the tensors that it holds, in initializers, attributes, subgraphs and functions."""
    pending = [message]
    while pending:
        current = pending.pop()
        if isinstance(current, TensorProto):
            yield current
        elif not isinstance(current, ValueInfoProto):
            for field, value in current.ListFields():
                if field.message_type is not None:
                    pending += [value] if isinstance(value, Message) else value


def external_files(model: onnx.ModelProto) -> list[str]:
    """Returns their locations as the model spells them. Nothing checks that they stay inside its folder."""
    outside = (tensor for tensor in tensors(model) if tensor.data_location == TensorProto.EXTERNAL)
    return sorted({str(e.value) for tensor in outside for e in tensor.external_data if e.key == "location"})
