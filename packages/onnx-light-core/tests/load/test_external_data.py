"""Weights in files beside the model."""

import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from text_models import assert_same, check, f32, model

from onnx_light import InferenceSession, OnnxLightError

X, WEIGHT, Y = {"x": f32(1, 2)}, f32(10, 20).tobytes(), f32(11, 22)


def save(path, location, graph="g (float[2] x) => (y) { t = Abs(x)\n y = Add(t, w) }", dims=(2,), **entries):
    made = model(graph)
    tensor = made.graph.initializer.add(
        name="w", dims=dims, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return write(path, made.SerializeToString())


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


@pytest.mark.parametrize("offset", [0, 3, 2_000_001])
def test_any_offset_in_a_subfolder(offset, tmp_path):
    write(tmp_path / "données" / "w.bin", bytes(offset) + WEIGHT + b"more")
    check(save(tmp_path / "m.onnx", "données/w.bin", offset=offset), X, Y)


def test_a_file_for_each_tensor_takes_no_descriptors(tmp_path):
    weights = {f"w{i}": f32(i) for i in range(300)}
    made = model(f"g () => (y) {{ y = Sum({', '.join(weights)}) }}", **weights)
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(made, tmp_path / "m.onnx", **options)
    before = len(os.listdir("/dev/fd"))
    session = InferenceSession(tmp_path / "m.onnx")
    assert len(os.listdir("/dev/fd")) <= before
    assert_same(session.run(None, {})[0], f32(sum(range(300))))


def test_over_two_gigabytes(tmp_path):
    rows = 2**19 + 1
    with (tmp_path / "w.bin").open("wb") as file:  # a hole, which takes no disk
        file.seek((rows - 1) * 4096)
        file.write(np.arange(1024, dtype=np.float32).tobytes())
    path = save(tmp_path / "m.onnx", "w.bin", "g (int64[2] i) => (y) { y = Gather(w, i) }", (rows, 1024))
    check(path, {"i": [5, -1]}, f32(np.zeros(1024), np.arange(1024)))


@pytest.mark.parametrize(
    ("data", "entries", "cause"),
    [
        (None, {}, "w.bin' is missing"),
        (b"", {}, "needs bytes 0 to 8 of 'w.bin', which has 0"),
        (WEIGHT, {"offset": 4}, "needs bytes 4 to 12"),
        (WEIGHT, {"offset": -8}, "needs bytes -8 to 0"),
        (WEIGHT, {"length": 4}, "needs 8 bytes, but it has 4"),
        (WEIGHT, {"offset": "many"}, "'many'"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "w.bin' is a Git LFS pointer"),
    ],
)
def test_missing_or_short_data(data, entries, cause, tmp_path):
    if data is not None:
        write(tmp_path / "w.bin", data)
    with pytest.raises(OnnxLightError, match=f"m.onnx: tensor 'w': .*{cause}"):
        InferenceSession(save(tmp_path / "m.onnx", "w.bin", **entries))


def test_bytes_have_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "w.bin", WEIGHT).parent)
    with pytest.raises(OnnxLightError, match="open the model by its path"):
        InferenceSession(save(tmp_path / "m.onnx", "w.bin").read_bytes())


def test_data_stays_in_the_folder(tmp_path):
    other = write(tmp_path / "model-2" / "w.bin", WEIGHT)
    link(tmp_path / "model" / "link.bin", other)
    link(tmp_path / "model" / "folder", other.parent)
    for location in ("../model-2/w.bin", other, "link.bin", "folder/w.bin", "folder/../model-2/w.bin"):
        with pytest.raises(OnnxLightError, match="outside the model's folder"):
            InferenceSession(save(tmp_path / "model" / "m.onnx", location))


@pytest.mark.parametrize("shared", [(), ("data",), ("model", "data")])
def test_the_hugging_face_cache(shared, tmp_path):
    repository = tmp_path / "hub" / "models--owner--name"
    snapshot = repository / "snapshots" / "0123" / "onnx"

    def store(name, file_name, data):
        blob = repository / "blobs" / name
        if name in shared:
            link(blob, write(tmp_path / "hub" / "blobs" / name[:2] / name, data))
        else:
            write(blob, data)
        return link(snapshot / file_name, blob)

    store("data", "model.onnx_data", WEIGHT)
    check(store("model", "model.onnx", save(tmp_path / "m", "model.onnx_data").read_bytes()), X, Y)
    link(snapshot / "leaving", write(tmp_path / "hub" / "private", WEIGHT))
    for index, location in enumerate(("../../../blobs/data", "leaving")):
        with pytest.raises(OnnxLightError, match="outside the model's folder"):
            InferenceSession(store(f"m{index}", f"m{index}", save(tmp_path / "m", location).read_bytes()))


def test_further_plans_keep_the_weights_that_were_loaded(tmp_path):
    write(tmp_path / "model" / "w.bin", WEIGHT + bytes(2_000_000))
    session = InferenceSession(save(tmp_path / "model" / "m.onnx", "w.bin"))
    shutil.rmtree(tmp_path / "model")
    write(tmp_path / "model" / "w.bin", bytes(8))
    assert_same(session.run(["t", "y"], X)[1], Y)
