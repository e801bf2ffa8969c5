"""The operators that move strings become compiled steps, which agree with the NumPy kernels."""

import numpy as np
import pytest
from graph_builder import Graph
from onnx import helper

import onnx_light


def strings(*shape, first=0):
    return np.asarray(np.arange(first, first + np.prod(shape, dtype=int)).reshape(shape).astype(str), object)


TABLE = strings(2, 3, 4)
CONDITION = np.arange(24).reshape(2, 3, 4) % 3 == 0


def sessions(op_type, inputs, attributes):
    """The model declares no sizes, so that no rewrite can drop the node."""
    g = Graph()
    domain = "ai.onnx.ml" if op_type == "ArrayFeatureExtractor" else ""
    names = [g.input(np.asarray(x), [None] * np.ndim(x)) for x in inputs]
    model = g.model(g(op_type, *names, domain=domain, **attributes))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    compiled, plain = (onnx_light.InferenceSession(model, optimize=optimize) for optimize in (True, False))
    assert [step.op_type for step in compiled.explain()] == [f"{op_type}Strings"]
    return compiled, plain, g.feeds


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        *(("Gather", [TABLE, np.int32([[1, 0], [-2, 1]])], {"axis": axis}) for axis in (0, 1, -1)),
        ("Gather", [strings(3), np.int64(-1)], {}),
        ("Gather", [TABLE, np.zeros(0, np.int64)], {}),
        *(("ArrayFeatureExtractor", [x, np.int64([[3], [0]])], {}) for x in (TABLE, strings(4))),
        *(("Reshape", [TABLE, np.int64(shape)], {}) for shape in ([-1], [4, -1, 1], [6, 4], [0, -1])),
        ("Reshape", [strings(0, 3), np.int64([3, 0])], {"allowzero": 1}),
        *(("Flatten", [TABLE], {"axis": axis}) for axis in (0, 1, -1, 3)),
        *(("Concat", [TABLE, strings(2, 3, 4, first=50)], {"axis": axis}) for axis in (0, 1, -1)),
        ("Concat", [strings(2, 1), strings(2, 0), strings(2, 3, first=9)], {"axis": 1}),
        ("Concat", [strings(2, 1), strings(2, 3, first=9)], {"axis": 1}),
        *(
            ("Where", [CONDITION, other, TABLE], {})
            for other in (strings(1), strings(4), strings(1, 1, 1, 1))
        ),
        ("Where", [CONDITION, TABLE, strings(2, 3, 4, first=50)], {}),
    ],
)
def test_agrees_with_numpy(op_type, inputs, attributes):
    compiled, plain, feeds = sessions(op_type, inputs, attributes)
    np.testing.assert_array_equal(compiled.run(None, feeds)[0], plain.run(None, feeds)[0], strict=True)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        *(("Gather", [TABLE, np.int64([index])], {}) for index in (2, -3)),
        ("ArrayFeatureExtractor", [TABLE, np.int64([-1])], {}),
        *(("Reshape", [TABLE, np.int64(shape)], {}) for shape in ([5, -1], [2, 3], [-1, -1], [48], [-2, 12])),
        ("Concat", [TABLE, strings(2, 2, 4)], {"axis": 0}),
        ("Where", [CONDITION, strings(5), TABLE], {}),
    ],
)
def test_refuses_what_numpy_does(op_type, inputs, attributes):
    compiled, plain, feeds = sessions(op_type, inputs, attributes)
    for session in compiled, plain:
        with pytest.raises(onnx_light.OnnxLightError):
            session.run(None, feeds)


def test_the_label_of_a_constant_is_folded():
    g = Graph()
    label = g("LabelEncoder", [0], domain="ai.onnx.ml", keys_int64s=[0], values_strings=["missing"])
    model = g.model(g("Where", g.input(np.array([True, False])), label, g.input(strings(2))))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    session = onnx_light.InferenceSession(model)
    assert [step.op_type for step in session.explain()] == ["WhereStrings"]
    assert session.run(None, g.feeds)[0].tolist() == ["missing", "1"]
