"""Models written as text: ONNX's own syntax, protobuf's text format, and JSON."""

from __future__ import annotations

import io
import json
import re

import onnx

from .._base.errors import ModelError

_SUFFIXES = {
    **dict.fromkeys([".onnxtxt", ".onnxtext"], "ONNX text"),
    **dict.fromkeys([".textproto", ".txtpb", ".prototxt", ".pbtxt"], "protobuf text"),
    **dict.fromkeys([".json", ".onnxjson"], "JSON"),
}

_DEEPEST = 100  # as in binary protobuf. ONNX's parser has no bound of its own, and would overflow the stack.
_QUOTED = 150  # characters from each end of a long message
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*|[(){}]', re.DOTALL)
_FIRST_WORD = re.compile(r"(?:\s|#[^\n]*)*+(\w+|.)")


def _syntax_of(text: str) -> str | None:
    """Tells the syntax by how the text starts, since bytes have no file name."""
    first = _FIRST_WORD.match(text)
    word = first[1] if first else ""
    if word in onnx.ModelProto.DESCRIPTOR.fields_by_name:
        return "protobuf text"
    return {"{": "JSON", "<": "ONNX text"}.get(word)


def is_text(head: bytes, suffix: str) -> bool:
    """Returns whether a file that did not parse as binary may be text. A binary one starts with byte 8."""
    return suffix.lower() in _SUFFIXES or head[:1] >= b"\t"


def parse_text(data: bytes, suffix: str) -> onnx.ModelProto:
    from google.protobuf import json_format, text_format
    from onnx import parser

    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ModelError(
            f"it is not an ONNX model in binary, and line {line} is not {error.encoding.upper()} text; "
            "save a model in text as UTF-8"
        ) from None
    syntax = _syntax_of(text) or _SUFFIXES.get(suffix.lower())
    if syntax is None:
        raise ModelError("it is not an ONNX model, or it is cut short")
    model = onnx.ModelProto()
    try:
        if syntax == "JSON":
            json_format.Parse(text, model, max_recursion_depth=_DEEPEST)
        elif syntax == "protobuf text":
            text_format.Parse(text, model)
        else:
            _check_depth(text)
            model = parser.parse_model(text)
    except Exception as error:  # Each parser has several kinds, and lets some of C++'s through.
        raise ModelError(f"it is not a model in {syntax}: {_one_line(error)}") from None
    if not model.HasField("graph"):
        raise ModelError(f"it is {syntax}, but holds no ONNX graph")
    return model


def _one_line(error: Exception) -> str:
    """A parser's message may be bytes, and may quote a line that holds a whole tensor."""
    message = error.args[0] if error.args else type(error).__name__
    if isinstance(message, bytes):
        message = message.decode(errors="replace")
    line = " ".join(str(message).split())
    if len(line) <= 2 * _QUOTED:
        return line
    return f"{line[:_QUOTED]} ... {line[-_QUOTED:]}"


def _check_depth(text: str) -> None:
    depth = 0
    for token in _BRACKETS.finditer(text):
        if token[0] in ("(", "{"):
            depth += 1
        elif token[0] in (")", "}") and depth:
            depth -= 1
        if depth > _DEEPEST:
            raise ValueError(f"its brackets are nested more than {_DEEPEST} deep")
