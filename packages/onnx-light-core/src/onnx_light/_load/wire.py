"""Cuts large weights out of a serialized model, so that protobuf never copies them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from google.protobuf.message import EncodeError

if TYPE_CHECKING:
    import onnx

_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 5, 9  # These are field numbers in onnx.proto.
_VARINT, _LENGTH_DELIMITED = 0, 2  # These are wire types of protobuf.
_FIXED_BYTES = {1: 8, 5: 4}  # These are the other wire types, with their sizes.
_LARGE = 16384  # Protobuf may as well copy an initializer of up to this many bytes.
_SURELY_FITS = 2**28  # Fewer elements than this stay under protobuf's 2 GB, at eight bytes each.


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Returns the number at this position, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number is too long")


def _fields(message: memoryview, number: int) -> Iterator[tuple[int, int, int]]:
    """Yields (start, start of the payload, end) for each length-delimited field of this number."""
    at, size = 0, len(message)
    while at < size:
        start = at
        tag, at = (message[at], at + 1) if message[at] < 0x80 else _varint(message, at)
        wire_type = tag & 7
        if wire_type == _LENGTH_DELIMITED:
            length, payload = _varint(message, at)
            at = payload + length
            if tag >> 3 == number and at <= size:
                yield start, payload, at
        elif wire_type == _VARINT:
            _, at = _varint(message, at)
        elif wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        else:
            raise ValueError("an unknown kind of field")
    if at != size:
        raise ValueError("a field is cut short")


def _with_header(number: int, parts: list[bytes | memoryview]) -> list[bytes | memoryview]:
    header, length = bytearray([number << 3 | _LENGTH_DELIMITED]), sum(map(len, parts))
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *parts]


def _serialize_without(message: Any, name: str) -> bytes:
    kept = {}
    for field in message.DESCRIPTOR.fields:  # ListFields would copy the one that is left out.
        if field.name != name and (not field.has_presence or message.HasField(field.name)):
            kept[field.name] = getattr(message, field.name)
    return type(message)(**kept).SerializeToString()


def serialize(model: onnx.ModelProto) -> bytes:
    """Raises ValueError or EncodeError if it is too large even without its initializers."""
    # Protobuf copies gigabytes before it gives up, so do not let it try what may well be too large.
    if sum(math.prod(tensor.dims) for tensor in model.graph.initializer) < _SURELY_FITS:
        with contextlib.suppress(ValueError, EncodeError):
            return model.SerializeToString()
    return serialize_in_parts(model)


def serialize_in_parts(model: onnx.ModelProto) -> bytes:
    """Serializes a model past the 2 GB at which protobuf stops. `split_weights` can read the result."""
    parts: list[bytes | memoryview] = [_serialize_without(model.graph, "initializer")]
    for tensor in model.graph.initializer:
        raw = _with_header(_TENSOR_RAW_DATA, [tensor.raw_data]) if tensor.HasField("raw_data") else []
        parts += _with_header(_GRAPH_INITIALIZER, [_serialize_without(tensor, "raw_data"), *raw])
    return b"".join([_serialize_without(model, "graph"), *_with_header(_MODEL_GRAPH, parts)])


def split_weights(model: memoryview) -> tuple[bytes, dict[int, memoryview]]:
    """Returns the model without the data of its large initializers, and that data by initializer index.

    Raises ValueError or IndexError if the bytes are not a protobuf with one graph.
    """
    ((graph_start, graph_payload, graph_end),) = _fields(model, _MODEL_GRAPH)
    graph = model[graph_payload:graph_end]
    parts: list[bytes | memoryview] = []
    weights, copied = {}, 0
    for index, (start, payload, end) in enumerate(_fields(graph, _GRAPH_INITIALIZER)):
        tensor = graph[payload:end]
        raw = list(_fields(tensor, _TENSOR_RAW_DATA)) if len(tensor) > _LARGE else []
        if len(raw) == 1:
            raw_start, raw_payload, raw_end = raw[0]
            weights[index] = tensor[raw_payload:raw_end]
            parts += [
                graph[copied:start],
                *_with_header(_GRAPH_INITIALIZER, [tensor[:raw_start], tensor[raw_end:]]),
            ]
            copied = end
    parts.append(graph[copied:])
    return b"".join([model[:graph_start], *_with_header(_MODEL_GRAPH, parts), model[graph_end:]]), weights
