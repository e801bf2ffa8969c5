"""StringNormalizer under a locale."""

import tracemalloc

import numpy as np
import pytest
from model_builder import strings
from operator_helpers import call
from single_node import SingleNode

import onnx_light
from onnx_light import OnnxLightError

DOTLESS_I, DOTTED_CAPITAL_I = "\u0131", "\u0130"


def normalized(*words, **attributes):
    return call("StringNormalizer", strings(*words), **attributes).run()[0].tolist()


@pytest.mark.parametrize(
    ("locale", "upper", "lower"),
    [
        ("", "IÉ", "ié"),
        ("en_US.UTF-8", "IÉ", "ié"),
        ("C.UTF-8", "IÉ", "ié"),
        ("C", "Ié", "iÉ"),
        ("tr_TR.UTF-8", f"{DOTTED_CAPITAL_I}É", f"{DOTLESS_I}é"),
        ("az-Latn-AZ", f"{DOTTED_CAPITAL_I}É", f"{DOTLESS_I}é"),
    ],
)
def test_case_follows_the_locale(locale, upper, lower):
    assert normalized("ié", case_change_action="UPPER", locale=locale) == [upper]
    assert normalized("IÉ", case_change_action="LOWER", locale=locale) == [lower]


def test_stop_words_follow_the_locale():
    words = "KIR", f"K{DOTTED_CAPITAL_I}R"
    assert normalized(*words, stopwords=["kir"], locale="tr_TR") == [words[0]]
    assert normalized(*words, stopwords=["kir"], locale="en_US") == [words[1]]


def test_unsupported_case_rules_are_refused_only_where_case_matters():
    assert normalized("a", "b", stopwords=["a"], is_case_sensitive=1, locale="lt_LT") == ["b"]
    with pytest.raises(OnnxLightError, match="locale 'lt_LT' has case rules of its own"):
        normalized("a", case_change_action="LOWER", locale="lt_LT")


def test_a_distant_column_of_ngrams_takes_no_memory_at_load():
    attributes = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    attributes |= {"mode": "TFIDF", "ngram_indexes": [2**26], "pool_strings": ["a"], "weights": [0.5]}
    model = SingleNode("", "TfIdfVectorizer", [np.array(["a"], object)], version=21, **attributes).model
    onnx_light.InferenceSession(model)  # The first session imports modules, which is not to be counted.
    tracemalloc.start()
    try:
        onnx_light.InferenceSession(model)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
