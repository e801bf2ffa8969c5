"""What a feed of strings may hold."""

import datetime

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import onnx_light

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    g (string[N, 2] x) => (string[N, 2] y) { y = Identity(x) }""").SerializeToString()
TEXTS = np.array([["a", ""], ["caf\u00e9", "\U0001f600 b"], ["in\0side", "z"]])


def run(x):
    return onnx_light.InferenceSession(MODEL).run(None, {"x": x})[0]


def test_missing_values_and_numbers_count_as_their_text():
    column = np.array(
        [["a", None], [np.nan, 7], [1.5, True], [np.str_("b"), datetime.date(2024, 1, 2)]], object
    )
    (expected,) = onnxruntime.InferenceSession(MODEL).run(None, {"x": column})
    assert run(column).tolist() == expected.tolist()
    assert expected[:2].tolist() == [["a", "None"], ["nan", "7"]]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_frame_of_pandas(dtype):
    frame = pytest.importorskip("pandas").DataFrame({"a": ["x", None], "b": ["y", "z"]}, dtype=dtype)
    assert run(frame).tolist() == [["x", "y"], [str(frame["a"][1]), "z"]]


@pytest.mark.parametrize(
    "x",
    [
        TEXTS,
        TEXTS.astype(">U9"),
        TEXTS.astype(object),
        np.asfortranarray(TEXTS),
        TEXTS[::-1].astype(object)[::-1],
    ],
)
def test_every_layout_of_text(x):
    y = run(x)
    assert (y.dtype, y.tolist()) == (object, TEXTS.tolist())
    assert y.flags.writeable and not np.shares_memory(x, y)


def test_what_is_no_text_is_refused():
    nested = np.array([["a", None]], object)
    nested[0, 1] = ["b"]
    for x, message in (nested, "holds list"), (TEXTS.T, r"shape \[2, 3\]"), (np.ones((1, 2)), "float64"):
        with pytest.raises(onnx_light.OnnxLightError, match=message):
            run(x)
