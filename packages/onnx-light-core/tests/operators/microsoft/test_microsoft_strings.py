"""Tokenizer and MurmurHash3."""

from functools import partial

import numpy as np
import pytest
from single_node import SingleNode, floats, integers, strings

microsoft = partial(SingleNode, "com.microsoft")
TEXTS = strings(
    "Hello, wide  world_1! a bb",
    "",
    "na\u00efve caf\u00e9 \u4e16\u754c \U0001f600x; it's [so]-so\n3.14\t\x0bend",
    " ,;",
)
SKLEARN_SEPARATORS = [
    " ",
    r"\.",
    r"\?",
    ",",
    ";",
    ":",
    r"\!",
    r"\(",
    r"\)",
    "\n",
    '"',
    "'",
    "-",
    r"\[",
    r"\]",
    "@",
]


def tokenizer(x, **attributes):
    return microsoft("Tokenizer", [x], **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes)


@pytest.mark.parametrize(
    "pattern",
    [
        *("[a-zA-Z0-9_]+", r"\w\w+", r"\b\w\w+\b", r"\S+", "[^ ,]+", "[a-z]{3,}", ".+", r"\d+"),
        *(
            r"\b[a-z]+\b",
            r"\pL+",
            "[a-z][a-z]",
            "a|ab|wi|wide",
            r"\w+|[^\w\s]",
            "[a-z]*",
            "[[:alpha:]]+",
            r"[\p{Han}\x{1F600}]+",
            r"\PL+",
            "[^]a]+",
            r"\x61+",
            "[\u00e9a-z]+",
        ),
    ],
)
@pytest.mark.parametrize(("mark", "shortest"), [(0, 1), (1, 3)])
def test_token_patterns(pattern, mark, shortest):
    tokenizer(TEXTS, tokenexp=pattern, mark=mark, mincharnum=shortest).matches_onnxruntime()


@pytest.mark.parametrize(
    "separators", [[" "], SKLEARN_SEPARATORS, [r"\s+", "[,;]"], [", ", "\u00e9", "o+ "], [r"\W"]]
)
@pytest.mark.parametrize(("mark", "shortest"), [(0, 1), (1, 2)])
def test_separators(separators, mark, shortest):
    tokenizer(
        TEXTS.reshape(2, 2), separators=separators, mark=mark, mincharnum=shortest
    ).matches_onnxruntime()


@pytest.mark.parametrize("attributes", [{"separators": [""]}, {"tokenexp": ".", "mark": 1}])
def test_characters(attributes):
    tokenizer(TEXTS, **attributes).matches_onnxruntime()


@pytest.mark.parametrize("pattern", [r"\w+", "ab"])
def test_texts_without_tokens_give_rows_without_marks(pattern):
    tokenizer(strings("", " "), tokenexp=pattern, mark=1).matches_onnxruntime()


def test_tokenizer_refuses_bad_nodes():
    tokenizer(TEXTS).is_refused("tokenexp and separators")
    tokenizer(TEXTS, tokenexp="(").is_refused("cannot use pattern")
    tokenizer(TEXTS, separators=[1]).is_refused("'separators' must be STRINGS")
    tokenizer(TEXTS.reshape(1, 2, 2), tokenexp=r"\w+").fails(r"expected shape \(C,\) or \(N, C\)")
    tokenizer(floats(3), tokenexp=r"\w+").fails("expected strings")


@pytest.mark.parametrize(
    "x",
    [
        strings(*TEXTS, "a", "ab", "abc", "abcd"),
        *(integers(dtype, 2, 3, low=0, high=2**31) for dtype in (np.int32, np.uint32, np.int64, np.uint64)),
        *(floats(5, dtype=dtype) for dtype in (np.float32, np.float64)),
    ],
)
@pytest.mark.parametrize("attributes", [{}, {"positive": 0, "seed": 42}, {"seed": 2**32 - 1}])
def test_murmur_hash(x, attributes):
    microsoft("MurmurHash3", [x], **attributes).matches_onnxruntime()
