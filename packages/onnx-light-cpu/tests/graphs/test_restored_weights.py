"""Kernels that take their packed weights from the plan cache, which then holds no other copy of them."""

import numpy as np
import pytest
from graph_builder import Graph


def codes(g, *shape, dtype=np.int8):
    return g.random.integers(0, 120, shape).astype(dtype)


def low_bit(g, scale_type, **attributes):
    scales = g.normal(256 * 8).astype(scale_type).astype(np.float32)
    weights = codes(g, 256, 8, 16, dtype=np.uint8)
    shape = {"K": 256, "N": 256, "bits": 4, "block_size": 32}
    return g("MatMulNBits", g.input((3, 256)), weights, scales, domain="com.microsoft", **shape, **attributes)


def depthwise(g, corner):
    weights = g.normal(512, 1, 3, 3)
    weights[0, 0, 0, 0] = corner  # An infinity there makes NaN of the padding, which then cannot be skipped.
    return g("Conv", g.input((1, 512, 4, 4)), weights, group=512, pads=[1] * 4)


def integer_convolution(g, channels, group):
    image = g.input(codes(g, 1, channels, 5, 5, dtype=np.uint8))
    return g("ConvInteger", image, codes(g, channels, channels // group, 3, 3), group=group)


NODES = {
    "MatMul": lambda g: g("MatMul", g.input((3, 100)), g.normal(100, 101)),
    "Gemm": lambda g: g("Gemm", g.input((100, 3)), g.normal(101, 100), transA=1, transB=1),
    "float16": lambda g: g("MatMul", g.input(g.normal(3, 100).astype("e")), g.normal(100, 101).astype("e")),
    "Winograd": lambda g: g("Conv", g.input((1, 32, 20, 20)), g.normal(32, 32, 3, 3)),
    "refused by Winograd": lambda g: g("Conv", g.input((1, 32, 20, 20)), np.ones((32, 32, 3, 3), "f")),
    "depthwise": lambda g: depthwise(g, 1),
    "depthwise with infinity": lambda g: depthwise(g, np.inf),
    "MatMulInteger": lambda g: g("MatMulInteger", g.input(codes(g, 3, 200, dtype="B")), codes(g, 2, 200, 99)),
    "ConvInteger": lambda g: integer_convolution(g, 64, 1),
    "depthwise ConvInteger": lambda g: integer_convolution(g, 2048, 2048),
    "4 bits": lambda g: low_bit(g, np.float32),
    "4 bits with float16 scales": lambda g: low_bit(g, np.float16, accuracy_level=4),
}


@pytest.mark.parametrize("name", NODES)
def test_the_bits_stay_the_same(name, tmp_path):
    g = Graph()
    y = NODES[name](g)
    session = g.session(y, plan_cache=tmp_path)
    assert session.engine.cache.status.startswith("stored")
    assert any(packed.prepared.restores and packed.released for packed in session.engine.plan.packed.values())
    np.testing.assert_equal(session.run(None, g.feeds), g.session(y).run(None, g.feeds))
