"""Operators on strings, which are Python objects and so are visited one by one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_light import Array, Node, kernel

from ._support import checked_shape, one_of


@kernel("StringConcat")
def string_concat(x: Array, y: Array) -> Array:
    return np.asarray(x + y, object)


@kernel("StringSplit")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows: list[list[str]] = [text.split(delimiter or None, maxsplit) if text else [] for text in x.flat]
    counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
    parts = np.full((*x.shape, counts.max(initial=0)), "", object)
    parts[np.arange(parts.shape[-1]) < counts[..., None]] = [part for row in rows for part in row]
    return parts, counts


@kernel("StringNormalizer")
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    """Case follows Unicode's default rules, whatever the locale."""
    if x.shape[:-1] not in ((), (1,)) or not x.ndim:
        raise ValueError(f"expected shape (C,) or (1, C), got {x.shape}")
    changes = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    change: Any = changes[one_of(case_change_action, changes, "case_change_action")]
    key: Any = str if is_case_sensitive else str.lower
    dropped = set(map(key, stopwords))
    words = [change(word) for word in x.flat if key(word) not in dropped]
    return np.array(words or [""], object).reshape(*x.shape[:-1], -1)


@kernel("RegexFullMatch")
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    # ONNX specifies RE2. Python's own engine reads some patterns differently, and can take exponential time.
    import re2

    try:
        compiled = re2.compile(pattern)
    except re2.error as error:
        raise ValueError(f"cannot use pattern {pattern!r}: {error}") from None
    return np.array([compiled.fullmatch(text) is not None for text in x.flat], bool).reshape(x.shape)


@kernel("TfIdfVectorizer")
class TfIdfVectorizer:
    """N-grams are looked up in a trie, one level for all positions at a time."""

    def __init__(self, node: Node) -> None:
        given = node.attributes
        try:
            self.mode = one_of(given["mode"], ("TF", "IDF", "TFIDF"), "mode")
            self.shortest, self.longest = given["min_gram_length"], given["max_gram_length"]
            self.skips, starts, columns = (
                given["max_skip_count"],
                given["ngram_counts"],
                given["ngram_indexes"],
            )
        except KeyError as error:
            raise ValueError(f"attribute {error} is required") from None
        pool = given.get("pool_strings") or given.get("pool_int64s") or []
        if not 1 <= self.shortest <= self.longest or self.skips < 0 or min(columns, default=-1) < 0:
            raise ValueError("the n-gram lengths, max_skip_count or ngram_indexes are out of range")
        self.tokens = {token: i for i, token in enumerate(dict.fromkeys(pool))}
        grams = []
        for n, (start, stop) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
            if not 0 <= start <= stop <= len(pool) or (stop - start) % n:
                raise ValueError(f"ngram_counts {starts} do not divide a pool of {len(pool)} items")
            grams += [[self.tokens[token] for token in pool[i : i + n]] for i in range(start, stop, n)]
        weights = given.get("weights") or [1.0] * len(columns)
        if not len(grams) == len(columns) == len(weights):
            raise ValueError(f"expected an index and a weight for each of the {len(grams)} n-grams")
        self.longest = min(self.longest, len(starts))
        self.weights = np.ones(checked_shape([max(columns) + 1], 8), np.float32)
        self.weights[columns] = weights

        # An edge is `state * base + token`. State 0 is the root, and the last token is any unknown one.
        self.base = len(self.tokens) + 1
        edges: dict[int, int] = {}
        ends = []
        for gram in grams:
            state = 0
            for token in gram:
                state = edges.setdefault(state * self.base + token, len(edges) + 1)
            ends.append(state)
        self.edges, self.targets = np.array(sorted(edges.items())).T.copy()
        self.columns = np.full(len(edges) + 1, -1)
        self.columns[ends] = columns

    def __call__(self, x: Array) -> Array:
        one_of(x.ndim, (1, 2), "the rank of X")
        rows, length = np.atleast_2d(x).shape
        tokens = np.array([self.tokens.get(token, self.base - 1) for token in x.ravel().tolist()], np.int64)
        counts = np.zeros(checked_shape((rows, len(self.weights)), 4), np.float32)
        for step in range(1, min(self.skips + 1, length) + 1):
            position, state = np.arange(x.size), np.zeros(x.size, np.int64)
            for n in range(1, self.longest + 1):
                edge = state * self.base + tokens[position]
                slot = np.minimum(self.edges.searchsorted(edge), len(self.edges) - 1)
                found = self.edges[slot] == edge
                position, state = position[found], self.targets[slot[found]]
                if n >= self.shortest and (n > 1 or step == 1):
                    ended = self.columns[state] >= 0
                    np.add.at(counts, (position[ended] // length, self.columns[state[ended]]), 1)
                room = position % length + step < length
                position, state = position[room] + step, state[room]
        if self.mode != "TF":
            counts = (np.minimum(counts, 1) if self.mode == "IDF" else counts) * self.weights
        return counts if x.ndim == 2 else counts[0]
