import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from small_models import model, normal, perceptron, save

import onnx_light
from onnx_light import InferenceSession, OnnxLightError

X = {"x": normal(3, 16)}
CUSTOM = "g (float[2] x) => (float[2] y) { a = my.domain.Scale(x)\n b = my.domain.Shift(a)\n y = Neg(b) }"

KERNELS = """
import threading, onnx_light
UNPICKLABLE = threading.Lock()

@onnx_light.kernel("Scale", "my.domain")
def scale(x):
    with UNPICKLABLE:
        return x * 3
"""


def test_options_survive_and_the_file_is_not_needed(tmp_path):
    path = save(perceptron(), tmp_path)
    options = onnx_light.SessionOptions(logid="mine")
    libraries = iter(["onnx_light"])
    session = InferenceSession(
        path, options, threads=3, optimize=False, libraries=libraries, memory_limit=2**20
    )
    data = pickle.dumps(session)
    path.unlink()
    copy = pickle.loads(data)
    assert copy.explain() == session.explain()
    assert (copy.engine.threads, copy.get_session_options().logid) == (3, "mine")
    np.testing.assert_array_equal(copy.run(None, X)[0], session.run(None, X)[0])
    with pytest.raises(OnnxLightError, match="limit"):
        copy.run(None, {"x": normal(2**14, 16)})


def test_external_data_is_found_by_path_and_another_model_there_is_refused(tmp_path):
    session = InferenceSession(save(perceptron(), tmp_path, external=True))
    data = pickle.dumps(session)
    assert session.run(None, X)[0].tolist() == pickle.loads(data).run(None, X)[0].tolist()
    save(model(CUSTOM), tmp_path)
    with pytest.raises(OnnxLightError, match="not the model that the session was pickled with"):
        pickle.loads(data)


def test_imported_local_and_registered_kernels_reach_another_process(tmp_path, monkeypatch):
    (tmp_path / "pickled_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    from pickled_kernels import scale

    offset = 10
    shift = onnx_light.kernel("Shift", "my.domain")(lambda x: x + offset)
    not_negating = onnx_light.register_kernel(onnx_light.kernel("Neg")(lambda x: x))
    try:
        session = InferenceSession(model(CUSTOM), kernels=[scale, shift])
    finally:
        onnx_light.unregister_kernel(not_negating)
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).run(None, {'x': [1, 2]})[0].tolist())"
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps(session),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert (done.stdout.strip(), done.stderr) == (b"[13.0, 16.0]", b"")


def test_a_plugin_object_comes_along():
    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_kernels(self):
            return [onnx_light.kernel("Softmax")(lambda x: np.full_like(x, 7))]

    session = InferenceSession(perceptron(), plugins=[Plugin()])
    assert (pickle.loads(pickle.dumps(session)).run(None, X)[0] == 7).all()


def test_a_library_that_the_reader_lacks_is_named():
    state = InferenceSession(perceptron()).__getstate__()
    with pytest.warns(onnx_light.OnnxLightWarning, match="'elsewhere', which this process lacks"):
        InferenceSession.__new__(InferenceSession).__setstate__({**state, "libraries": ["elsewhere"]})


def test_a_kernel_that_cannot_be_pickled_is_named():
    lock = threading.Lock()
    session = InferenceSession(perceptron(), kernels=[onnx_light.kernel("Tanh")(lambda x: lock and x)])
    with pytest.raises(OnnxLightError, match=r"cannot pickle the kernel session:CPU:ai\.onnx:Tanh"):
        pickle.dumps(session)


def test_a_later_format_is_refused():
    state = InferenceSession(perceptron()).__getstate__()
    with pytest.raises(OnnxLightError, match="newer onnx-light"):
        InferenceSession.__new__(InferenceSession).__setstate__({**state, "format": 2})
