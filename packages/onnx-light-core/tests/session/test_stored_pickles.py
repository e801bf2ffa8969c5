"""Pickles that version 0.1.0 wrote must open for ever. The folder's make.py says how they were made."""

import pickle
import sys
from pathlib import Path

import pytest

import onnx_light

FOLDER = Path(__file__).parents[1] / "data" / "pickles-0.1.0"
needs_its_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds bytecode of 3.11")


@pytest.fixture
def load(monkeypatch):
    monkeypatch.chdir(FOLDER)
    monkeypatch.syspath_prepend(FOLDER)
    return lambda name: pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("with_options", [-1, -2]),
        ("by_reference", [4, 7]),
        ("with_external_data", [11, 22]),
        pytest.param("by_value", [-9.5, -19.5], marks=needs_its_python),
    ],
)
@pytest.mark.filterwarnings("ignore:the kernel for .* runs no step")
def test_it_runs_as_it_did_and_pickles_again(name, expected, load):
    session = load(name)
    for opened in session, pickle.loads(pickle.dumps(session)):
        assert opened.run(None, {"x": [1, 2]})[0].tolist() == expected


def test_its_options_are_whole(load):
    session = load("with_options")
    options, settings = session.get_session_options(), session.engine.settings
    assert (options.logid, options.execution_mode) == ("stored", onnx_light.ExecutionMode.ORT_PARALLEL)
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert (settings.threads, settings.libraries, settings.optimize) == (3, ("onnx_light",), False)
    assert (settings.memory_limit, settings.limits) == (2**20, onnx_light.Limits(nesting_depth=7))


@needs_its_python
@pytest.mark.filterwarnings("ignore:the kernel for .* runs no step")
def test_its_kernels_are_whole(load):
    session = load("by_value")
    scale = session.engine.builder.registry.own_kernels[0]
    parameter = onnx_light.Parameter("factor", 5, candidates=[5, 6])
    workload = onnx_light.Workload([[2]], attributes={"unused": 1})
    assert scale.dtypes == (onnx_light.DType.FLOAT,)
    assert scale.tuning == onnx_light.Tuning([parameter], [workload])
    assert any("not for a True node" in step.reason for step in session.explain())


@pytest.mark.parametrize("name", ["with_options", pytest.param("by_value", marks=needs_its_python)])
@pytest.mark.filterwarnings("ignore:the kernel for .* runs no step")
def test_a_new_pickle_names_no_private_path(name, load):
    session = load(name)
    assert b"onnx_light._" not in pickle.dumps(session)


def test_an_imported_kernel_is_named_by_no_private_path(load):
    from stored_kernels import Plugin, scale

    model = load("by_reference").engine.builder.source.contents()
    session = onnx_light.InferenceSession(model, kernels=[scale], plugins=[Plugin()])
    assert b"onnx_light._" not in pickle.dumps(session)
