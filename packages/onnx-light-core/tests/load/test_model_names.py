"""A model may be named by its folder, or by its place on the Hugging Face Hub."""

import os
import sys
import types

import numpy as np
import onnx
import pytest
from small_models import command, failure, normal, perceptron, save

from onnx_light import InferenceSession, ModelError
from onnx_light._load.hub import parse_address

X = {"x": normal(2, 16)}


def assert_is_the_perceptron(session):
    np.testing.assert_array_equal(session.run(None, X)[0], InferenceSession(perceptron()).run(None, X)[0])


def test_a_folder_with_one_model(tmp_path):
    with pytest.raises(ModelError, match=r"no \.onnx file"):
        InferenceSession(tmp_path)
    (tmp_path / "onnx").mkdir()
    save(perceptron(), tmp_path / "onnx", external=True)
    (tmp_path / "._model.onnx").touch()
    assert_is_the_perceptron(InferenceSession(str(tmp_path)))
    (tmp_path / "onnx/other.onnx").touch()
    with pytest.raises(ModelError, match=r"2 models.*onnx/model\.onnx, onnx/other\.onnx"):
        InferenceSession(tmp_path)
    path = save(perceptron(), tmp_path)
    assert InferenceSession(tmp_path)._model_path == str(path)


@pytest.mark.parametrize(
    "name",
    [
        "owner/repo",
        "owner/repo/onnx/model.onnx",
        "owner/repo/a@b.onnx",
        "owner/repo@v1.0/model.onnx",
        "owner/repo@refs/pr/12",
        "owner/repo@refs/pr/12/onnx/model.onnx",
        "owner/repo@refs/convert/onnx/model.onnx",
        "owner/repo@feature%2Fint8/model.onnx",
        "models/owner/repo/model.onnx",
        "datasets/owner/repo@main/model.onnx",
        "spaces/owner/repo/model.onnx",
    ],
)
def test_a_name_is_read_as_the_hub_reads_it(name):
    theirs = pytest.importorskip("huggingface_hub", minversion="2").parse_hf_uri(f"hf://{name}")
    assert parse_address(f"hf://{name}") == (theirs.type, theirs.id, theirs.revision, theirs.path_in_repo)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for huggingface_hub, with the layout of its cache."""
    remote, cache, asked = tmp_path / "remote", tmp_path / "models--owner--repo", []
    (remote / "onnx").mkdir(parents=True)
    (cache / "blobs").mkdir(parents=True)

    def download(repo, file, revision):
        asked.append((repo, file, revision))
        blob, link = cache / "blobs" / str(len(asked)), cache / "snapshots/c0ffee" / file
        blob.write_bytes((remote / file).read_bytes())
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
        return str(link)

    def list_files(repo, revision):
        return [path.relative_to(remote).as_posix() for path in remote.rglob("*.*")]

    module = types.SimpleNamespace(hf_hub_download=download, list_repo_files=list_files)
    monkeypatch.setitem(sys.modules, "huggingface_hub", module)
    return remote / "onnx", asked


def test_a_hub_model_comes_with_the_external_data_of_its_commit(hub, tmp_path, capsys):
    folder, asked = hub
    save(perceptron(), folder, external=True)
    np.save(tmp_path / "x.npy", normal(2, 16))
    arguments = ["--input", f"x={tmp_path}/x.npy", "--output", tmp_path / "out.npz"]
    assert command(capsys, "run", "hf://owner/repo@v1/onnx/model.onnx", *arguments)[0] == 0
    assert asked == [("owner/repo", "onnx/model.onnx", "v1"), ("owner/repo", "onnx/weights.bin", "c0ffee")]
    with np.load(tmp_path / "out.npz") as saved:
        assert (
            saved["y"].tolist() == InferenceSession(perceptron()).run(None, {"x": normal(2, 16)})[0].tolist()
        )


def test_hub_errors(hub, capsys, monkeypatch):
    folder, asked = hub
    proto = onnx.load(save(perceptron(), folder, external=True), load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../../secret"
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    assert "outside the model's folder" in failure(capsys, "run", "hf://owner/repo/onnx/model.onnx")
    for address in "hf://owner", "hf://owner/repo/../x.onnx":
        assert "expected hf://OWNER/REPO" in failure(capsys, "run", address)
    assert len(asked) == 1
    assert "cannot fetch absent.onnx" in failure(capsys, "explain", "hf://owner/repo/absent.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in failure(capsys, "run", "hf://owner/repo/model.onnx")


@pytest.mark.parametrize("path", ["", "/onnx/", "/onnx/model.onnx"])
def test_a_session_takes_a_hub_name(hub, path):
    folder, asked = hub
    save(perceptron(), folder, external=True)
    assert_is_the_perceptron(InferenceSession(f"hf://owner/repo@refs/pr/3{path}"))
    assert asked[0] == ("owner/repo", "onnx/model.onnx", "refs/pr/3")
