"""Options that change the model: supplied initializers and fixed dimensions."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from small_models import model, normal, perceptron, save
from text_models import assert_same

import onnx_light
from onnx_light import InferenceSession, InputError, OrtValue, SessionOptions

X = {"x": normal(3, 16)}
both = pytest.mark.parametrize("ort", [onnx_light, onnxruntime], ids=lambda module: module.__name__)


def scaling(size):
    return model(f"g (float[{size}] x) => (float[{size}] y) {{ t = Neg(x) y = Mul(x, w) }}", w=normal(size))


@both
@pytest.mark.parametrize("size", [3, 10_000])
def test_add_initializer_replaces_a_weight(ort, size):
    x, w, options = normal(size, seed=1), normal(size, seed=2), ort.SessionOptions()
    value = ort.OrtValue.ortvalue_from_numpy(w)
    options.add_initializer("w", value)
    options.add_initializer("of_another_model", value)
    assert_same(
        ort.InferenceSession(scaling(size).SerializeToString(), options).run(None, {"x": x})[0], x * w
    )


def test_every_plan_and_pickle_has_the_weight_as_it_was_when_the_session_was_made():
    x, w, options = normal(10_000, seed=1), np.zeros(10_000, np.float32), SessionOptions()
    options.add_initializer("w", OrtValue.ortvalue_from_numpy(w))
    w[:] = 2
    session = InferenceSession(scaling(10_000), options)
    w[:] = 3
    for opened in session, pickle.loads(pickle.dumps(session)):
        for names in ["y"], ["y", "t"]:
            assert_same(opened.run(names, {"x": x})[0], 2 * x)


def test_a_constant_in_a_subgraph_is_replaced_too():
    proto = model("""g (bool c) => (float[1] y) {
        y = If(c) <then_branch = a () => (float[1] r) <float[1] w = {1}> { r = Neg(w) },
                   else_branch = b () => (float[1] s) { w = Constant<value = float[1] {2}>() s = Abs(w) }>
    }""")
    options = SessionOptions()
    options.add_initializer("w", OrtValue.ortvalue_from_numpy(np.float32([5])))
    session = InferenceSession(proto, options)
    assert [session.run(None, {"c": c})[0].item() for c in (True, False)] == [-5, 5]


@both
@pytest.mark.parametrize("as_files", [False, True])
def test_external_data_comes_from_memory(ort, as_files, tmp_path):
    path, options = save(perceptron(), tmp_path, external=True), ort.SessionOptions()
    data = (tmp_path / "weights.bin").read_bytes()
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in perceptron().graph.initializer}
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]
    if as_files:
        options.add_external_initializers_from_files_in_memory(["weights.bin"], [data], [len(data)])
    else:
        options.add_external_initializers(list(arrays), values)
    (tmp_path / "weights.bin").unlink()
    expected = ort.InferenceSession(perceptron().SerializeToString()).run(None, X)[0]
    assert_same(ort.InferenceSession(path.read_bytes(), options).run(None, X)[0], expected)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("w", np.zeros(3), r"FLOAT\[3\] in the model.*DOUBLE\[3\]"),
        ("w", normal(1), r"give FLOAT\[1\]"),
        ("W", normal(3), "no initializer 'W'. Did you mean 'w'"),
    ],
)
def test_an_initializer_that_does_not_fit_is_refused(name, array, message):
    options = SessionOptions()
    options.add_external_initializers([name], [OrtValue.ortvalue_from_numpy(array)])
    with pytest.raises(InputError, match=message):
        InferenceSession(scaling(3), options)


@both
@pytest.mark.parametrize(("kind", "label"), [("name", "N"), ("denotation", "data_batch")])
def test_a_free_dimension_is_fixed(ort, kind, label):
    proto, options = perceptron(), ort.SessionOptions()
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    getattr(options, f"add_free_dimension_override_by_{kind}")(label, 3)
    session = ort.InferenceSession(proto.SerializeToString(), options)
    assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([3, 16], [3, 4])
    assert session.run(None, X)[0].shape == (3, 4)
    with pytest.raises(Exception, match=r"[Ee]xpected"):
        session.run(None, {"x": normal(2, 16)})


def test_a_fixed_dimension_is_folded_and_cannot_contradict_the_model():
    proto, options = model("g (float[N, 2] x) => (int64 y) { y = Size(x) }"), SessionOptions()
    options.add_free_dimension_override_by_name("N", 3)
    session = InferenceSession(proto, options)
    assert (session.explain(), session.run(None, {"x": normal(3, 2)})) == ([], [6])
    proto.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 5)
    with pytest.raises(InputError, match="has the size 2"):
        InferenceSession(proto, options)
    with pytest.raises(InputError, match="whole number"):
        options.add_free_dimension_override_by_name("N", -1)
