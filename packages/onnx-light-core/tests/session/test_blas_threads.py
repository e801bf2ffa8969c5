"""The BLAS library behind NumPy obeys `threads=`, and does not make `fork` hang."""

import os
import threading

import numpy as np
import pytest
import threadpoolctl
from model_builder import f32, parse
from text_models import run_script

import onnx_light

OPENBLAS = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
pytestmark = pytest.mark.skipif(
    [info.get("threading_layer") for info in OPENBLAS.info()][:1] != ["pthreads"],
    reason="NumPy has another BLAS here",
)
X = {"x": f32(1)}


def blas_threads():
    return OPENBLAS.info()[0]["num_threads"]


def session_that_calls(action, threads):
    @onnx_light.kernel("Neg")
    def neg(x):
        action()
        return -x

    model = parse("g (float[1] x) => (y) { y = Neg(x) }", {"": 21})
    return onnx_light.InferenceSession(model, kernels=[neg], threads=threads)


@pytest.mark.parametrize(("own", "threads", "expected"), [(3, 1, 1), (3, 2, 2), (1, 2, 1)])
def test_a_step_has_the_tighter_of_the_two_settings(own, threads, expected):
    seen = []
    session = session_that_calls(lambda: seen.append(blas_threads()), threads)
    with OPENBLAS.limit(limits=own):
        session.run(None, X)
        assert (seen, blas_threads()) == ([expected], own)


def test_the_setting_comes_back_after_a_failure():
    with OPENBLAS.limit(limits=3):
        with pytest.raises(onnx_light.OnnxLightError, match="ZeroDivision"):
            session_that_calls(lambda: 1 / 0, 1).run(None, X)
        assert blas_threads() == 3


def test_loading_is_limited_too():
    seen = []

    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_rewrites(self):
            return [onnx_light.Rewrite("look", lambda _: seen.append(blas_threads()))]

    model = parse("g () => (y) { y = Neg(w) }", {"": 21}, {"w": np.ones(1)})
    with OPENBLAS.limit(limits=3):
        onnx_light.InferenceSession(model, threads=1, plugins=[Plugin()])
        assert (seen, blas_threads()) == ([1], 3)


def test_runs_that_overlap_end_in_either_order():
    inside, releases = threading.Semaphore(0), {1: threading.Event(), 2: threading.Event()}

    def start(threads):
        session = session_that_calls(lambda: (inside.release(), releases[threads].wait()), threads)
        thread = threading.Thread(target=session.run, args=(None, X), daemon=True)
        thread.start()
        inside.acquire()
        return thread

    with OPENBLAS.limit(limits=3):
        runs, seen = {threads: start(threads) for threads in releases}, [blas_threads()]
        for threads, thread in runs.items():
            releases[threads].set()
            thread.join()
            seen.append(blas_threads())
    assert seen == [1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.parametrize("threads", [1, 2])
def test_fork_while_steps_are_in_blas_or_never_end(threads):
    run_script(f"""
        import os, signal, threading, threadpoolctl, warnings
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        threadpoolctl.threadpool_limits(2)
        product = onnx_light.kernel("Neg")(lambda x: x @ x)
        graph = model("g (double[n, n] x) => (y) {{ y = Neg(x) }}")
        session = onnx_light.InferenceSession(graph, kernels=[product], threads={threads})
        endless = onnx_light.InferenceSession(model(ENDLESS))
        feeds, ran, stop = {{"x": np.ones((300, 300))}}, threading.Event(), onnx_light.RunOptions()

        def serve():
            while not stop.terminate:
                session.run(None, feeds)
                ran.set()

        server = threading.Thread(target=serve)
        server.start()
        endless.run_async(None, {{"go": True, "x": f32(1, 2)}}, lambda *_: None, None, stop)
        statuses = []
        for _ in range(8):
            ran.clear()
            ran.wait()
            if not (child := os.fork()):
                signal.alarm(20)
                restored = threadpoolctl.threadpool_info()[0]["num_threads"] == 2
                os._exit(0 if restored and session.run(None, feeds)[0][0, 0] == 300 else 1)
            statuses.append(os.waitpid(child, 0)[1])
        stop.terminate = True
        server.join()
        assert not any(statuses), statuses
    """)
