"""Models written as text: ONNX's own syntax, protobuf's text format, and JSON."""

from __future__ import annotations

import codecs
import re

import onnx

from .._base.errors import ModelError

_SUFFIXES = {
    **dict.fromkeys([".onnxtxt", ".onnxtext"], "ONNX text"),
    **dict.fromkeys([".textproto", ".txtpb", ".prototxt", ".pbtxt"], "protobuf text"),
    **dict.fromkeys([".json", ".onnxjson"], "JSON"),
}

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DEEPEST = 100  # as in binary protobuf. ONNX's parser has no bound of its own, and would overflow the stack.
_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*|[(){}]', re.DOTALL)
_FIRST_WORD = re.compile(r"(?:\s|#[^\n]*)*+(\w+|.)")


def _decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte order mark says."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    return data.decode(encoding, errors).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _syntax_of(text: str) -> str | None:
    """By how it starts, since bytes have no file name."""
    first = _FIRST_WORD.match(text)
    word = first[1] if first else ""
    if word in onnx.ModelProto.DESCRIPTOR.fields_by_name:
        return "protobuf text"
    return {"{": "JSON", "<": "ONNX text"}.get(word)


def is_text(head: bytes, suffix: str) -> bool:
    """Whether a file that is no binary model, and starts so, is meant as text."""
    return suffix.lower() in _SUFFIXES or _syntax_of(_decode(head, "replace")) is not None


def parse_text(data: bytes, suffix: str) -> onnx.ModelProto:
    from google.protobuf import json_format, text_format
    from onnx import parser

    try:
        text = _decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ModelError(f"line {line} is not {error.encoding.upper()}; save the file as UTF-8") from None
    syntax, model = _syntax_of(text) or _SUFFIXES.get(suffix.lower(), "ONNX text"), onnx.ModelProto()
    try:
        if syntax == "JSON":
            json_format.Parse(text, model, max_recursion_depth=_DEEPEST)
        elif syntax == "protobuf text":
            text_format.Parse(text, model)
        else:
            _check_depth(text)
            model = parser.parse_model(text)
    except Exception as error:  # each parser has several kinds, and lets some of C++'s through
        reason = error.args[0] if error.args else type(error).__name__
        reason = " ".join(
            (reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason)).split()
        )
        short = reason if len(reason) <= 300 else f"{reason[:150]} ... {reason[-150:]}"
        raise ModelError(f"it is not a model in {syntax}: {short}") from None
    if not model.HasField("graph"):
        raise ModelError(f"it is {syntax}, but holds no ONNX graph")
    return model


def _check_depth(text: str) -> None:
    depth = 0
    for token in _BRACKETS.finditer(text):
        depth = max(0, depth + (token[0] in ("(", "{")) - (token[0] in (")", "}")))
        if depth > _DEEPEST:
            raise ValueError(f"its brackets are nested more than {_DEEPEST} deep")
