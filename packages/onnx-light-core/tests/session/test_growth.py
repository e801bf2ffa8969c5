"""Build effort is linear, and memory is flat. ci/soak.py checks the same at full size."""

import gc
import os
import sys
import weakref

import numpy as np
import pytest
from text_models import LINKS, chain, model, run_script

import onnx_light
from onnx_light import InferenceSession


def calls_to_build(made):
    count = 0

    def profile(*_):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        InferenceSession(made)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("kind", LINKS)
def test_each_further_node_takes_the_same_number_of_calls(kind):
    InferenceSession(chain(kind, 10))  # fills the caches
    small, medium, large = (calls_to_build(chain(kind, nodes)) for nodes in (600, 1200, 2400))
    assert large - medium <= 2.1 * (medium - small)


def test_a_dropped_session_frees_its_weights_without_the_collector():
    weights = []

    @onnx_light.kernel("Use", "local")
    class Use:
        def __init__(self, node):
            weights.append(weakref.ref(node.inputs[1].constant))

        def __call__(self, x, w):
            return x + w

    graph = """g (bool c, float[1] x) => (y) {
        t = local.F(x, w)
        y = If(c) <then_branch = a () => (r) { r = local.Use(t, w) }, else_branch = b () => (t) {}>
    }"""
    made = model(graph, "F (a, k) => (b) { b = local.Use(a, k) }", w=np.ones(10_000, np.float32))
    session = InferenceSession(made, kernels=[Use])
    session.run(["t"], {"c": True, "x": [1]})
    assert sum(weight() is not None for weight in weights) >= 2
    gc.disable()
    try:
        del session
        assert [weight() for weight in weights] == [None] * len(weights)
    finally:
        gc.enable()


def test_building_leaves_the_collector_as_it_was():
    for enabled in (False, True):
        (gc.enable if enabled else gc.disable)()
        with pytest.raises(onnx_light.OnnxLightError):
            InferenceSession(b"no model")
        InferenceSession(chain("layers", 2))
        assert gc.isenabled() == enabled


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="it reads /proc")
def test_memory_is_flat_over_shapes_failures_and_sessions():
    run_script("""
        import contextlib
        made, x = two_layers(), batch(400)["x"]
        session = onnx_light.InferenceSession(made, threads=1)
        limited = onnx_light.InferenceSession(made, threads=1, memory_limit=200_000)
        sizes = np.random.default_rng(0)

        def serve(runs):
            for run in range(runs):
                feeds = {"x": x[: sizes.integers(1, 400)].copy()}
                session.run(None, feeds)
                with contextlib.suppress(onnx_light.OnnxLightError):
                    limited.run(None, feeds)
                if run % 10 == 0:
                    onnx_light.InferenceSession(made, threads=1).run(None, feeds)
            return resident_bytes()

        before, after = serve(300), serve(1500)
        assert after < 1.05 * before, (before, after)
    """)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="it reads /proc")
def test_tensors_of_different_sizes_share_memory_and_give_it_back():
    run_script("""
        import resource
        megabyte = 2**20
        growing = model('''g (float[n] x) => (y) {
            a = Concat <axis = 0> (x, x)  b = Concat <axis = 0> (a, x)  c = Concat <axis = 0> (b, x)
            d = Concat <axis = 0> (c, x)  e = Concat <axis = 0> (d, x)  y = Concat <axis = 0> (e, x)
        }''')
        session = onnx_light.InferenceSession(growing, threads=1, optimize=False)
        large, small = {"x": np.ones(megabyte // 2, np.float32)}, {"x": np.ones(1, np.float32)}
        session.run(None, small)
        start = resident_bytes()
        session.run(None, large)
        assert resident_bytes() - start < 44 * megabyte  # the tensors add up to 54

        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(140):
            session.run(None, large)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 140

        for _ in range(140):
            session.run(None, small)
        assert resident_bytes() - start < 4 * megabyte

        (kept,) = session.run(None, large)
        del session
        assert resident_bytes() - start < kept.nbytes + 4 * megabyte
        assert (kept == 1).all()
        del kept
        assert resident_bytes() - start < 8 * megabyte
    """)
