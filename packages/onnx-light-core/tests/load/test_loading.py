"""Models that are valid, or common enough to be taken as valid, however odd."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from text_models import assert_same, check, f32, model

from onnx_light import InferenceSession, OnnxLightError
from onnx_light._base.dtypes import numpy_dtypes
from onnx_light._load.wire import serialize_in_parts

X, Y = {"x": f32(1, 2)}, f32(-11, -22)


def plain():
    return model("g (float[2] x) => (float[2] y) { t = Add(x, w)\n y = Neg(t) }", w=f32(10, 20))


def test_unsorted_nodes():
    check(model("g (float[2] x) => (float[2] y) { y = Neg(t)\n t = Add(x, w) }", w=f32(10, 20)), X, Y)


def test_a_newer_ir_version_with_fields_that_are_unknown_here():
    newer = plain()
    newer.ir_version = 99
    check(newer.SerializeToString() + b"\xfa\x07\x03new", X, Y)


@pytest.mark.parametrize(("imported", "used"), [("ai.onnx", ""), ("", "ai.onnx"), ("ai.onnx", "ai.onnx")])
def test_both_names_of_the_default_domain(imported, used):
    spelled = plain()
    spelled.opset_import[0].domain = imported
    spelled.graph.node[0].domain = used
    check(spelled, X, Y)


def test_stale_annotations():
    stale = model(
        """g (float[n] x) => (float[9, 9] y, int64[1] s) <double[7] t> {
            t = Neg(x)
            y = Abs(t)
            s = Shape(t)
        }"""
    )
    check(stale, X, f32(1, 2), [2])


def test_every_kind_of_source(tmp_path):
    path = tmp_path / "modèle 模型.onnx"
    onnx.save(plain(), path)
    data = path.read_bytes()
    for source in (path, str(path), data, bytearray(data), memoryview(data)):
        check(source, X, Y)


def test_serializing_in_parts_loses_nothing():
    whole = plain()
    whole.graph.initializer.add(name="typed", data_type=TensorProto.FLOAT, float_data=[1])
    assert onnx.ModelProto.FromString(serialize_in_parts(whole)) == whole


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_text_formats(suffix, encoding, newline, tmp_path):
    path = tmp_path / f"model{suffix}"
    onnx.save(plain(), path)
    comment = "" if suffix == ".json" else "# déjà (((vu\n"
    path.write_text(f"\n{comment}{path.read_text()}", encoding, newline=newline)
    check(path, X, Y)
    check(path.read_bytes(), X, Y)


@pytest.mark.parametrize("raw", [True, False])
def test_initializers_of_every_type(raw):
    for code, dtype in numpy_dtypes().items():
        if code not in TensorProto.DataType.values():  # An older onnx cannot write the newest types.
            continue
        values = (
            np.array(["a\0", "é", ""], object) if dtype.kind == "O" else np.array([1, 1, 1]).astype(dtype)
        )
        typed = model("g () => (y) { y = Identity(w) }")
        tensor = numpy_helper.from_array(values, "w")
        if not raw and code < TensorProto.FLOAT8E4M3FN and dtype.kind != "O":
            tensor = helper.make_tensor("w", code, [3], values)
        typed.graph.initializer.append(tensor)
        check(typed, {}, values)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_and_constants(indices):
    sparse = model("g (float[1] x) => (y) { t = Add(x, w)\n y = Add(t, c) }")
    tensors = numpy_helper.from_array(f32(3, 4), "w"), numpy_helper.from_array(np.array(indices))
    tensor = helper.make_sparse_tensor(*tensors, [2, 3])
    sparse.graph.sparse_initializer.append(tensor)
    sparse.graph.node.append(helper.make_node("Constant", [], ["c"], sparse_value=tensor))
    check(sparse, {"x": f32(1)}, f32([1, 7, 1], [1, 1, 9]))


def test_an_initializer_that_is_an_input_is_a_default():
    session = InferenceSession(
        model("g (float[2] x, float[2] w) => (y) { v = Neg(w)\n y = Add(x, v) }", w=f32(10, 20))
    )
    assert [entry.name for entry in session.get_inputs()] == ["x"]
    assert_same(session.run(None, {**X, "w": f32(1, 1)})[0], f32(0, 1))
    assert_same(session.run(None, X)[0], f32(-9, -18))


def test_any_value_can_be_an_output():
    check(plain(), X, f32(11, 22), Y, X["x"], f32(10, 20), Y, outputs=["t", "y", "x", "w", "y"])
    with pytest.raises(OnnxLightError, match=r"no value 'tt'. Did you mean 't'"):
        InferenceSession(plain()).run(["tt"], X)


def test_dimensions_of_one_name_may_differ():
    session = InferenceSession(
        model("g (float[n] a, float[n] b) => (y, s) { y = Concat <axis = 0> (a, b)\n s = Shape(y) }")
    )
    for size in (2, 3, 2, 0):
        joined, shape = session.run(None, {"a": f32(1, 2), "b": np.ones(size, np.float32)})
        assert (joined.tolist(), shape.tolist()) == ([1, 2] + [1] * size, [2 + size])


def big(value):
    return model(
        "g (float[1] x) => (y) { t = Neg(x)\n y = Add(t, w) }", w=np.full(300_000, value, np.float32)
    )


def test_a_session_outlives_its_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(big(5), path)
    session = InferenceSession(path)
    onnx.save(big(7), tmp_path / "next.onnx")
    (tmp_path / "next.onnx").replace(path)
    assert set(session.run(["y", "t"], {"x": f32(1)})[0]) == {4}


def test_a_file_that_is_written_over_stops_only_further_plans(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(big(5), path)
    session = InferenceSession(path)
    path.write_bytes(b"")
    assert set(session.run(None, {"x": f32(1)})[0]) == {4}
    with pytest.raises(OnnxLightError, match="has changed since the session was made"):
        session.run(["t"], {"x": f32(1)})
