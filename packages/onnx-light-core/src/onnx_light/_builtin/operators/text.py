"""Operators on strings, which are Python objects and so are visited one by one."""

from __future__ import annotations

import re
import string
from collections.abc import Callable

import numpy as np

from onnx_light import Array, Node, Trait, kernel

from ... import _native
from ._patterns import compile_re2
from ._records import broadcast_shape, input_shape, record
from ._support import checked_shape, one_of

# These languages pair a dotted i with a dotted capital, and a dotless i with I. Windows spells the names out.
_TURKIC_LANGUAGES = ("az", "crh", "ku", "tr", "azerbaijani", "azeri", "turkish")
_TURKIC_CAPITALS = str.maketrans("i\u0131", "\u0130I")
_TURKIC_SMALL_LETTERS = str.maketrans("\u0130I", "i\u0131")
_ASCII_CAPITALS = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_ASCII_SMALL_LETTERS = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@kernel("StringConcat")
def string_concat(x: Array, y: Array) -> Array:
    return np.asarray(x + y, object)


record("StringConcat", broadcast_shape, traits=Trait.ELEMENT_WISE)


@kernel("StringSplit")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows: list[list[str]] = [text.split(delimiter or None, maxsplit) if text else [] for text in x.flat]
    counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
    parts = np.full((*x.shape, counts.max(initial=0)), "", object)
    parts[np.arange(parts.shape[-1]) < counts[..., None]] = [part for row in rows for part in row]
    return parts, counts


record("StringSplit", shapes=lambda node: [(*input_shape(node), None), input_shape(node)])


class _Normalizer:
    """Case follows Unicode's rules, or ASCII's in the C locale. It never depends on the host's locales."""

    def __init__(self, node: Node) -> None:
        changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": self._lower, "UPPER": self._upper}
        action = one_of(node.attribute("case_change_action"), changes, "case_change_action")
        self._change = changes[action]
        self._key: Callable[[str], str] = str if node.attribute("is_case_sensitive") else self._lower
        locale = node.attribute("locale") or ""
        language = re.split("[-_.@]", locale)[0].lower()
        self._is_ascii = locale in ("C", "POSIX")
        self.is_turkic = language in _TURKIC_LANGUAGES
        self.stopwords = set(map(self._key, node.attribute("stopwords") or ()))
        uses_case = action != "NONE" or (self.stopwords and self._key is not str)
        if uses_case and language in ("lt", "lithuanian"):
            raise ValueError(
                f"locale {locale!r} has case rules of its own for an accented i, which are not supported; "
                "remove the attribute to get Unicode's default rules"
            )

    def _lower(self, word: str) -> str:
        if self._is_ascii and not word.isascii():
            return word.translate(_ASCII_SMALL_LETTERS)
        return (word.translate(_TURKIC_SMALL_LETTERS) if self.is_turkic else word).lower()

    def _upper(self, word: str) -> str:
        if self._is_ascii and not word.isascii():
            return word.translate(_ASCII_CAPITALS)
        return (word.translate(_TURKIC_CAPITALS) if self.is_turkic else word).upper()

    def __call__(self, x: Array) -> Array:
        if x.shape[:-1] not in ((), (1,)) or not x.ndim:
            raise ValueError(f"expected shape (C,) or (1, C), got {x.shape}")
        words = list(x.flat)
        if self.stopwords:
            words = [word for word in words if self._key(word) not in self.stopwords]
        return np.array([*map(self._change, words)] or [""], object).reshape(*x.shape[:-1], -1)


@kernel("StringNormalizer")
class StringNormalizer:
    def __init__(self, node: Node) -> None:
        self._general = general = _Normalizer(node)
        if not general.is_turkic:
            action, is_sensitive = node.attribute("case_change_action"), node.attribute("is_case_sensitive")
            self.compiled = _native.AsciiNormalizer(general, action, general.stopwords, bool(is_sensitive))

    def __call__(self, x: Array) -> Array:
        return self._general(x)


record("StringNormalizer", lambda node: (*input_shape(node)[:-1], None))


@kernel("RegexFullMatch")
class RegexFullMatch:
    def __init__(self, node: Node) -> None:
        self._pattern = compile_re2(node.attributes.get("pattern", ""))

    def __call__(self, x: Array) -> Array:
        return np.array([self._pattern.fullmatch(text) is not None for text in x.flat], bool).reshape(x.shape)


record("RegexFullMatch", input_shape, traits=Trait.ELEMENT_WISE)


@kernel("TfIdfVectorizer")
class TfIdfVectorizer:
    def __init__(self, node: Node) -> None:
        given = node.attributes
        mode = one_of(given["mode"], ("TF", "IDF", "TFIDF"), "mode")
        shortest, longest, skips = given["min_gram_length"], given["max_gram_length"], given["max_skip_count"]
        starts, columns = given["ngram_counts"], given["ngram_indexes"]
        pool = given.get("pool_strings") or given.get("pool_int64s") or []
        if not 1 <= shortest <= longest or skips < 0 or min(columns, default=-1) < 0:
            raise ValueError("the n-gram lengths, max_skip_count or ngram_indexes are out of range")
        tokens = {token: i for i, token in enumerate(dict.fromkeys(pool))}
        numbers = [tokens[token] for token in pool]
        grams = []
        for n, (start, stop) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
            if not 0 <= start <= stop <= len(pool) or (stop - start) % n:
                raise ValueError(f"ngram_counts {starts} do not divide a pool of {len(pool)} items")
            grams += [numbers[i : i + n] for i in range(start, stop, n)]
        weights = given.get("weights") or [1.0] * len(columns)
        if not len(grams) == len(columns) == len(weights):
            raise ValueError(f"expected an index and a weight for each of the {len(grams)} n-grams")
        (width,) = checked_shape([max(columns) + 1], 4)
        by_column = {} if mode == "TF" else dict(zip(columns, weights, strict=True))
        self.compiled = _native.NgramCounter(
            tokens,
            grams,
            columns,
            width=width,
            weights={column: weight for column, weight in by_column.items() if weight != 1},
            shortest=shortest,
            longest=longest,
            skips=skips,
            counts_once=mode == "IDF",
        )


record("TfIdfVectorizer", lambda node: (*input_shape(node)[:-1], max(node.attributes["ngram_indexes"]) + 1))
