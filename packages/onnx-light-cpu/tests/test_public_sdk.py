"""What other plugins get from this one: its product, its layout, and standard operators to match."""

from pathlib import Path

import numpy as np
import pytest
from native_plugins import compiled_plugin
from onnx import numpy_helper
from plugin_support import Plugin, parse

import onnx_light
import onnx_light_cpu
from onnx_light._tools.check.runner import check


def with_weights(text, **shapes):
    model, generator = parse(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(
            numpy_helper.from_array(generator.standard_normal(shape, np.float32), name)
        )
    return model


@pytest.mark.slow
def test_a_kernel_on_the_lent_product_passes_check(tmp_path):
    includes = onnx_light.get_include(), onnx_light_cpu.get_include()
    plugin = compiled_plugin(Path(__file__).parent / "cpp/lent_product.cc", "lent", tmp_path, *includes)
    (report,) = check(plugin, timed=True)
    assert report.passed >= 4
    assert not report.mismatches
    assert report.displaced == "onnx_light_cpu:CPU:ai.onnx:MatMul"


@pytest.mark.parametrize(("any_layout", "transposes"), [(True, 2), (False, 6)])
def test_a_network_stays_channels_last_around_a_kernel_that_takes_any_layout(any_layout, transposes):
    text = """g (float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y) {
        a = Conv(x, w)  b = Relu(a)  c = Conv(b, w)  d = Relu(c)  y = Conv(d, w)
    }"""
    model = with_weights(text, w=(16, 16, 1, 1))
    relu = onnx_light.kernel("Relu", any_layout=any_layout)(lambda x: np.maximum(x, 0))
    session = onnx_light.InferenceSession(model, kernels=[relu])
    assert sum(step.library == "session" for step in session.explain()) == 2
    assert sum(step.kernel.endswith(":Transpose") for step in session.explain()) == transposes
    feeds = {"x": np.random.default_rng(1).standard_normal((1, 16, 8, 8), np.float32)}
    usual = onnx_light.InferenceSession(model).run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds), usual, rtol=1e-5, atol=1e-4)


def test_a_pattern_at_the_default_order_sees_standard_operators():
    text = """g (float[N, 16] x) => (float[N, 16] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        p = MatMul(x, w)  a = Add(p, bias)
        b = Div(a, root)  c = Erf(b)  d = Add(c, one)  e = Mul(a, d)  y = Mul(e, half)
    }"""
    seen = []
    look = onnx_light.Rewrite(
        "look", lambda editor: seen.extend((n.domain, n.op_type) for n in editor.nodes())
    )
    onnx_light.InferenceSession(with_weights(text, w=(16, 16), bias=(16,)), plugins=[Plugin(rewrites=[look])])
    assert seen == [("", "MatMul"), ("", "Add"), ("", "Gelu")]
