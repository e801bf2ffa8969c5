"""The tensors that a model keeps in other files."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from google.protobuf.message import Message


def tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yields all the tensors that it holds, in initializers, attributes, subgraphs and functions."""
    pending = [message]
    while pending:
        current = pending.pop()
        if isinstance(current, onnx.TensorProto):
            yield current
        elif not isinstance(current, onnx.ValueInfoProto):
            for field, value in current.ListFields():
                if field.message_type is not None:
                    pending += [value] if isinstance(value, Message) else value


def external_files(model: onnx.ModelProto) -> list[str]:
    """Returns their locations as the model spells them. Nothing checks that they stay inside its folder."""
    outside = (tensor for tensor in tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL)
    return sorted({str(e.value) for tensor in outside for e in tensor.external_data if e.key == "location"})
