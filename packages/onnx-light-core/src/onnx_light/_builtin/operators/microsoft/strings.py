"""Tokenizer and MurmurHash3, which scikit-learn's text vectorizers and feature hashers become."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onnx_light import Array, DType, Node, Schema, Trait, kernel

from ...._native import MurmurHash, RunTokenizer
from .._patterns import compile_re2
from .._support import positive
from .common import DOMAIN, Inferred, shape_of

_MARKS = ("\x02", "\x03")  # They stand for the start and the end of a text.
_ESCAPE = r"\\[dDsSwWnrt]|\\[pP](?:[A-Z]|\{\^?\w+\})|\\x\{[0-9a-fA-F]+\}|\\x[0-9a-fA-F]{2}|\\[^\w]"
# This describes the patterns that match one character, such as `x`, `\pL` and `[^,;]`.
_CLASS = rf"\[(?!\^\])(?:{_ESCAPE}|\[:\^?[a-z]+:\]|[^\[\]\\])+\]|{_ESCAPE}|[^\\\[\](){{}}^$*+?|]"
# Python reads these classes as RE2 does. So scikit-learn's usual vectorizers need no RE2.
_PLAIN_CLASS = r"(?:\\[dwnt.?]|[\w ,;:!]|\[\^?(?:a-z|A-Z|0-9|\\[dwnt]|[\w ,;:!.?'#@])+\])\+?"
_WORD_CLASSES = (r"\w", "[a-zA-Z0-9_]", "[A-Za-z0-9_]")  # A run of these has a `\b` at each end only.
_SEPARATOR = rf"(?:{_CLASS})\+?"
_RUN = (
    rf"(?P<edge>\\b)?(?P<class>{_CLASS})(?P<twice>(?P=class))?(?:\+|\{{(?P<least>[1-9]\d?),\}})(?(edge)\\b)"
)


def _compile(pattern: str) -> Any:
    return compile_re2(pattern, longest_match=True)


def _class_test(classes: Sequence[str], *, inside: bool) -> Callable[[int], bool]:
    """Makes the test of whether a code point is inside any of the classes, or else outside them all."""
    compiled = [
        re.compile(each, re.ASCII) if re.fullmatch(_PLAIN_CLASS, each) else _compile(each) for each in classes
    ]
    return lambda code: any(each.fullmatch(chr(code)) for each in compiled) == inside


def _as_runs(token: str, separators: Sequence[str]) -> tuple[Callable[[int], bool], int] | None:
    """Returns the test for the tokens' characters and their least length, if they are whole runs of a class.

    That is so for patterns such as `\\w\\w+`, and for separators that are single characters.
    """
    if separators:
        if not all(re.fullmatch(_SEPARATOR, separator) for separator in separators):
            return None
        return _class_test(separators, inside=False), 1
    run = re.fullmatch(_RUN, token)
    if run is None or (run["edge"] and run["class"] not in _WORD_CLASSES):
        return None
    return _class_test([run["class"]], inside=True), int(run["least"] or 1) + bool(run["twice"])


@kernel("Tokenizer", DOMAIN)
class Tokenizer:
    """Patterns are RE2's, and take the longest match. The usual ones need no pattern matching in a run."""

    def __init__(self, node: Node) -> None:
        token, separators = node.attribute("tokenexp"), node.attribute("separators")
        if not token and not separators:
            raise ValueError("expected one of the attributes tokenexp and separators")
        self._shortest = positive(node.attribute("mincharnum"), "mincharnum")
        self._marks = _MARKS if node.attribute("mark") else ()
        self._padding = node.attribute("pad_value")
        if separators == [""] or (not separators and token == "."):
            if self._shortest > 1:
                raise ValueError(f"tokens of one character need mincharnum = 1, got {self._shortest}")
            self.compiled = RunTokenizer(None, 1, self._marks, self._padding)
            return
        if runs := _as_runs(token, separators):
            is_member, shortest = runs
            shortest = max(shortest, self._shortest)
            self.compiled = RunTokenizer(is_member, shortest, self._marks, self._padding)
            return
        self._separators = [_compile(separator) for separator in separators]
        self._token = None if separators else _compile(token)

    def _matches(self, pattern: Any, text: str) -> Iterator[str]:
        # Bytes spare RE2's wrapper from counting characters again for every match.
        encoded, position = text.encode(), 0
        while position < len(encoded) and (match := pattern.search(encoded, position)):
            found = match.group().decode(errors="replace")
            if len(found) >= self._shortest:
                yield found
                position = match.end()
            else:
                position = _next_character(encoded, match.start())

    def _pieces(self, separator: Any, text: str) -> Iterator[str]:
        """An empty separator swallows the character after it, as in onnxruntime."""
        encoded, position = text.encode(), 0
        while position <= len(encoded):
            match = separator.search(encoded, position)
            start, end = match.span() if match else (len(encoded), len(encoded))
            piece = encoded[position:start].decode(errors="replace")
            if len(piece) >= self._shortest:
                yield piece
            position = end if end > start else _next_character(encoded, start)

    def _tokens(self, text: str) -> list[str]:
        if self._token is not None:
            return list(self._matches(self._token, text))
        tokens = [text]
        for separator in self._separators:
            tokens = [piece for token in tokens for piece in self._pieces(separator, token)]
        return tokens

    def __call__(self, x: Array) -> Array:
        if x.ndim not in (1, 2):
            raise ValueError(f"expected shape (C,) or (N, C), got {x.shape}")
        rows = [self._tokens(text) for text in x.flat]
        if not any(rows):
            return np.empty((*x.shape, 0), object)
        width = max(map(len, rows)) + len(self._marks)
        y = np.full((len(rows), width), self._padding, object)
        for index, tokens in enumerate(rows):
            y[index, : len(tokens) + len(self._marks)] = [*self._marks[:1], *tokens, *self._marks[1:]]
        return y.reshape(*x.shape, width)


def _next_character(utf8: bytes, position: int) -> int:
    """Returns where the character after the one at this position starts."""
    position += 1
    while position < len(utf8) and 0x80 <= utf8[position] < 0xC0:  # These bytes continue a character.
        position += 1
    return position


@kernel("MurmurHash3", DOMAIN)
class MurmurHash3:
    def __init__(self, node: Node) -> None:
        self.compiled = MurmurHash(node.attribute("seed") % 2**32, is_unsigned=_is_unsigned(node))


def _is_unsigned(node: Node) -> bool:
    return bool(node.attribute("positive") == 1)


def _infer_tokens(node: Node) -> Inferred:
    shape = shape_of(node)
    return [(DType.STRING, None if shape is None else (*shape, None))]


def _infer_hashes(node: Node) -> Inferred:
    return [(DType.UINT32 if _is_unsigned(node) else DType.INT32, shape_of(node))]


SCHEMAS = [
    Schema(
        "Tokenizer",
        DOMAIN,
        _infer_tokens,
        attributes={"mark": 0, "mincharnum": 1, "pad_value": "", "separators": (), "tokenexp": ""},
        attribute_kinds={"separators": "STRINGS"},
    ),
    Schema(
        "MurmurHash3", DOMAIN, _infer_hashes, attributes={"positive": 1, "seed": 0}, traits=Trait.ELEMENT_WISE
    ),
]
