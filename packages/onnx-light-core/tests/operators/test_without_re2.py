"""google-re2 is an extra. scikit-learn's usual tokenizers do without it, and other patterns ask for it."""

import re
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_builder import parse
from onnx import helper

import onnx_light
from onnx_light._builtin.operators.microsoft import strings


def session_of(op_type, domain="", **attributes):
    proto = parse("g (string[N] x) => (y) { y = Identity(x) }", {"": 21, "com.microsoft": 1})
    proto.graph.node[0].CopyFrom(helper.make_node(op_type, ["x"], ["y"], domain=domain, **attributes))
    return onnx_light.InferenceSession(proto)


@pytest.fixture
def without_re2(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)


@pytest.mark.parametrize(
    "attributes",
    [{"tokenexp": "[a-zA-Z0-9_]+"}, {"tokenexp": r"\b\w\w+\b"}, {"separators": [" ", r"\.", ","]}],
)
def test_the_usual_tokenizers_run(attributes, without_re2):
    session = session_of("Tokenizer", "com.microsoft", mark=0, mincharnum=1, pad_value="#", **attributes)
    assert session.run(None, {"x": np.array(["to be, or."], object)})[0].tolist() == [["to", "be", "or"]]


def test_another_pattern_names_the_extra_when_the_model_loads(without_re2):
    with pytest.raises(onnx_light.KernelError, match="needs the extra `regex`"):
        session_of("RegexFullMatch", pattern="a+")
    with pytest.raises(onnx_light.KernelError, match="needs the extra `regex`"):
        session_of("Tokenizer", "com.microsoft", mark=0, mincharnum=1, pad_value="#", tokenexp=r"\pL+")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.from_regex(re.compile(strings._PLAIN_CLASS, re.ASCII), fullmatch=True))
def test_python_reads_a_plain_class_as_re2_does(pattern):
    re2 = pytest.importorskip("re2")
    is_member = strings._class_test([pattern], inside=True)
    for code in [*range(0x180), 0x660, 0x2028, 0x1F600]:
        assert is_member(code) == bool(re2.fullmatch(pattern, chr(code))), code
