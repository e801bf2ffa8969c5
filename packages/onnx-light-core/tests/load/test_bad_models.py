"""A model that cannot run gets an error that names the file, the node and the cause."""

import gzip
import io
import os
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from text_models import HEADER, f32, model

from onnx_light import InferenceSession, OnnxLightError
from onnx_light._cli import main

ADD = "g (float[2] x) => (float[2] y) { y = Add(x, w) }"


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member, b"0")
    return file.getvalue()


FILES = {
    "it is empty": b"",
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "PyTorch.*torch.onnx.export": zipped("archive/data.pkl"),
    "PyTorch checkpoint or another pickle": pickle.dumps(119547037146038801333356, 2),
    "safetensors": struct.pack("<Q", 19) + b'{"__metadata__":{}}',
    "zip archive": zipped("model.onnx"),
    "gzip": gzip.compress(b"model", mtime=0),
    "GGUF": b"GGUF\3\0\0\0",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    r"\.ort format": b"\x14\0\0\0ORTM",
    "web page": b"\n<!DOCTYPE html><html>",
    "not an ONNX model": bytes(range(256)),
    "not a model in JSON.*hidden_size": b'{"hidden_size": 8}',
    "holds no ONNX graph": b"{}",
    "not a model in protobuf text.*2:": b"ir_version: 10\ngraph { nod {} }",
    "not a model in ONNX text.*line: 2": HEADER.encode() + b"g (float[2] x => ",
    "nested more than 100 deep": (HEADER + "g (" + "seq(" * 100_000).encode(),
    "line 2 is not UTF-8": HEADER.encode() + b"# caf\xe9",
}


@pytest.mark.parametrize("cause", FILES)
def test_other_files_are_named_for_what_they_are(cause, tmp_path, capsys):
    path = tmp_path / "model.onnx"
    path.write_bytes(FILES[cause])
    with pytest.raises(OnnxLightError, match=f"model.onnx: .*{cause}"):
        InferenceSession(path)
    with pytest.raises(OnnxLightError, match=cause):
        InferenceSession(FILES[cause])
    assert main(["run", str(path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"onnx-light: error: {path}: ")


def test_the_suffix_decides_where_the_content_does_not(tmp_path):
    (tmp_path / "model.json").write_text("// a comment\n{}")
    with pytest.raises(OnnxLightError, match=r"not a model in JSON: .*line 1"):
        InferenceSession(tmp_path / "model.json")


def test_a_pickle_is_never_opened(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(OnnxLightError, match="pickle"):
        InferenceSession(pickle.dumps(Payload()))
    assert not (tmp_path / "ran").exists()


def test_paths_that_hold_no_file(tmp_path):
    for path, cause in [(tmp_path / "no.onnx", "No such file"), (tmp_path, "directory"), ("a\0", "null")]:
        with pytest.raises(OnnxLightError, match=cause):
            InferenceSession(path)
    with pytest.raises(OnnxLightError, match=r"expected a path, bytes or an onnx.ModelProto, got int"):
        InferenceSession(3)


def test_a_file_cut_anywhere():
    data = model(ADD, w=f32(1, 2)).SerializeToString()
    for length in range(data.index(b"local") - 4):  # the last opset is not needed
        with pytest.raises(OnnxLightError):
            InferenceSession(data[:length])


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("[a] t = Neg(y)\n [b] y = Neg(t)", r"cycle through node '.' \(Neg\)"),
        ("[a] y = Add(x, y)", "cycle through node 'a'"),
        ("[a] y = Add(x, lost)", r"node 'a' \(Add\) needs the value 'lost', which nothing defines"),
        ("t = Neg(x)", "output needs the value 'y'"),
        ("y = Neg(x)\n y = Abs(x)", "'y' is defined twice"),
        ("[a] y = Add(x)", "node 'a' .* lacks input 1"),
        ("[a] y = Neg(x, x)", "node 'a' .* at most 1 inputs"),
        ("[a] y = Cast(x)", "node 'a' .* lacks the attribute 'to'"),
        ('[a] y = Softmax <axis = "last"> (x)', "node 'a' .* 'axis' must be INT"),
        ("i = Shape(x)\n [a] y = Add(x, i)", "node 'a' .* FLOAT and INT64"),
        ("[a] y = Constant()", "node 'a' .* needs one value"),
        ("[a] y = Sofmax(x)", "node 'a' .* Did you mean 'ai.onnx:Softmax'"),
        ("t = local.One(x)\n y = local.Two(t)", "(?s)local:One.*local:Two"),
    ],
)
def test_broken_graphs(nodes, cause, tmp_path):
    onnx.save(model(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"), tmp_path / "broken.onnx")
    with pytest.raises(OnnxLightError, match=cause) as caught:
        InferenceSession(tmp_path / "broken.onnx")
    assert "broken.onnx: " in str(caught.value)


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (["F (a) => (b) { b = local.F(a) }"], "local:F is recursive"),
        (
            ["F (a) => (b) { b = local.G(a) }", "G (a) => (b) { b = local.F(a) }"],
            "local:F -> local:G -> local:F",
        ),
        (["F (a, extra) => (extra) { b = Neg(a) }"], "'extra', which the function's caller leaves out"),
        (["F () => (b) { b = Constant <value_int = 1> () }"], "more inputs or outputs than its function"),
    ],
)
def test_broken_functions(functions, cause):
    with pytest.raises(OnnxLightError, match=cause):
        InferenceSession(model("g (float[2] x) => (float[2] y) { y = local.F(x) }", *functions))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [2], "raw_data": bytes(4)}, r"FLOAT\[2\] needs 8 bytes, but it has 4"),
        ({"dims": [2], "raw_data": bytes(40_000)}, "needs 8 bytes, but it has 40000"),
        ({"dims": [2**40, 2**40], "raw_data": bytes(8)}, "but it has 8"),
        ({"dims": [2], "float_data": [1, 2, 3]}, "3"),
        ({"dims": [-1], "float_data": [1, 2]}, "negative dimension"),
        ({"dims": [2], "data_type": 99}, "99"),
        ({"dims": [2], "data_type": TensorProto.INT4, "raw_data": bytes(2)}, "needs 1 bytes, but it has 2"),
        ({"dims": [2], "data_type": TensorProto.STRING, "string_data": [b"a"]}, "2 entries"),
    ],
)
def test_data_that_disagrees_with_its_shape(fields, cause):
    broken = model(ADD)
    broken.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    with pytest.raises(OnnxLightError, match=f"tensor 'w': .*{cause}"):
        InferenceSession(broken)


@pytest.mark.parametrize("indices", [[2], [-1], [0, 1], [[0, 0]], [True]])
def test_broken_sparse_tensors(indices):
    broken = model(ADD)
    tensors = numpy_helper.from_array(f32(1), "w"), numpy_helper.from_array(np.array(indices))
    broken.graph.sparse_initializer.append(helper.make_sparse_tensor(*tensors, [2]))
    with pytest.raises(OnnxLightError, match="sparse tensor 'w'"):
        InferenceSession(broken)


def test_rewrites_do_not_repair_a_bad_reshape():
    broken = model("g (float[2] x) => (y) { y = Reshape(x, target) }", target=np.array([-2]))
    with pytest.raises(OnnxLightError, match=r"shape \[-2\] is not valid"):
        InferenceSession(broken).run(None, {"x": f32(1, 2)})


def test_a_native_failure_names_the_node_and_leaves_the_session_usable():
    session = InferenceSession(
        model("g (int64[1] i) => (float[1] y) { [pick] y = Gather(w, i) }", w=f32(1, 2))
    )
    with pytest.raises(OnnxLightError, match=r"node 'pick' \(Gather\).*index 2 is out of range"):
        session.run(None, {"i": [2]})
    assert session.run(None, {"i": [-1]})[0].tolist() == [2]
