"""Float products whose weights are kept as float16, or rounded to bfloat16."""

import ml_dtypes
import numpy as np
import pytest
from graph_builder import Graph, assert_close

import onnx_light
from onnx_light_cpu import _cpu

SIZES = [(0, 5), (3, 0), (1, 1), (37, 19), (64, 64), (131, 130), (1601, 70)]
ROWS = [0, 1, 2, 3, 4, 5, 6, 13, 50, 200]
needs_bfloat16 = pytest.mark.skipif(not _cpu.has_bfloat16(), reason="the processor has no bfloat16")


def check_every_height(g, session, expected):
    assert [step.op_type for step in session.explain()] == ["Linear"]
    for rows in ROWS:
        x = g.normal(rows, g.feeds["x0"].shape[1])
        assert_close(session.run(None, {"x0": x})[0], np.float32(expected(x)), 1e-5)


def bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


@pytest.mark.parametrize(("depth", "columns"), SIZES)
@pytest.mark.parametrize("form", ["plain", "transB", "before", "after"])
def test_float16_weights_behind_a_cast(depth, columns, form):
    g = Graph()
    x, w = g.input((1, depth), ["rows", depth]), g.normal(depth, columns).astype(np.float16)
    if form == "transB":
        y = g("Gemm", x, g("Cast", w.T, to=1), transB=1)
    elif form == "before":
        y = g("MatMul", x, g("Cast", g("Transpose", w.T), to=1))
    else:
        y = g("MatMul", x, g("Transpose", g("Cast", w.T, to=1)) if form == "after" else g("Cast", w, to=1))
    check_every_height(g, g.session(y), lambda x: x @ w.astype(np.float64))


@pytest.mark.parametrize("rows", [1, 50])
def test_every_float16_value_is_read_exactly(rows):
    g = Graph()
    w = np.arange(2**16, dtype=np.uint16).view(np.float16)[None]
    y = g("MatMul", g.input(np.ones((rows, 1), np.float32)), g("Cast", w, to=1))
    g.check(y, steps=["Linear"], expected=[np.float32(w).repeat(rows, 0)], tolerance=0)


@pytest.mark.parametrize("rows", [1, 50])
def test_float16_weights_have_the_epilogue_and_merge(rows):
    g = Graph()
    x = g.input((rows, 1100))
    shapes = [(1100, 70), (1100, 9), (70, 33), (33,)]
    half = [g("Cast", np.float16(g.normal(*shape, scale=0.03)), to=1) for shape in shapes]
    first, *others = (g("MatMul", x, w) for w in (*half[:2], g.normal(1100, 20)))
    y = g("Mul", g("Gemm", first, half[2], half[3]), g.normal(33))
    g.check(g("Relu", g("Add", y, g.input((rows, 33)))), *others, steps=["Linear", "Linear"])


def test_a_float16_model_keeps_its_matrix():
    g = Graph()
    x, w = np.float16(g.normal(3, 40)), np.float16(g.normal(40, 20))
    expected = [np.float16(np.float64(x) @ np.float64(w))]
    steps = g.check(g("MatMul", g.input(x), w), expected=expected, tolerance=1e-3)
    assert steps == ["Cast", "Linear", "Cast"]  # with a float matrix it would stay a MatMul


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.bool_])
def test_integers_are_cast_to_float16_natively(dtype):
    g = Graph()
    x = np.array([0, 1, -3, 2049, 2051, 65519, 65520, -(2**24) - 1, 2**31 - 1]).astype(dtype)
    y = g("Cast", g.input(x), to=10)
    g.check(y, tolerance=0)
    assert all(step.native for step in g.session(y).explain())


@pytest.mark.parametrize("name", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_float16_skip_normalizations_run_natively(name):
    g = Graph()
    x, skip = (g.input(np.float16(g.normal(2, 3, 20))) for _ in range(2))
    y, _, _, total = g(name, x, skip, np.float16(g.normal(20)), outputs=4, domain="com.microsoft")
    g.nodes[-1].output[1:3] = "", ""
    g.check(y, total, tolerance=2e-3)
    assert all(step.native for step in g.session(y, total).explain())


def test_other_float16_operands_are_widened_at_load():
    g = Graph()
    w = np.float16(g.normal(8, 8) * 9)
    g.check(g("Gemm", g.input((8, 3)), g("Cast", w, to=1), transA=1), steps=["Gemm"])
    g.check(g("MatMul", g.input((3, 8)), g("Cast", g("Cast", w, to=6), to=1)), steps=["MatMul"])
    g.check(g("MatMul", g.input((3, 8)), g("Cast", g("Cast", g.normal(8, 8), to=10), to=1)), steps=["MatMul"])


@needs_bfloat16
@pytest.mark.parametrize(("depth", "columns"), SIZES)
@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("transposed", [0, 1])
def test_bfloat16_rounds_both_operands_and_sums_in_float(depth, columns, half, transposed):
    g = Graph()
    w = g.normal(depth, columns).astype(np.float16 if half else np.float32)
    y = g(
        "Gemm",
        g.input((1, depth), ["rows", depth]),
        g("Cast", w.T if transposed else w, to=1),
        transB=transposed,
    )
    check_every_height(g, g.session(y, precision="bfloat16"), lambda x: bfloat16(x) @ bfloat16(w))


@needs_bfloat16
def test_bfloat16_rounds_ties_to_even_and_keeps_nan():
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x3F807FFF, 0x7F7FFFFF, 0x7F800001, 0xFFFFFFFF, 0xFF800000]
    x = np.uint32(bits).view(np.float32)[:, None]
    expected = np.float32([[1], [1 + 2**-6], [1 + 2**-7], [1], [np.inf], [np.nan], [np.nan], [-np.inf]])
    g, one = Graph(), np.ones((1, 1), np.float32)
    outputs = g("MatMul", g.input(x), one), g("MatMul", g.input(one), x.T)
    g.check(*outputs, expected=[expected, expected.T], tolerance=0, precision="bfloat16")


def test_bfloat16_applies_only_where_the_processor_has_it():
    g = Graph()
    x, weights, bias = g.input((7, 33)), [g.normal(33, 9), g.normal(33, 70)], g.normal(9)
    outputs = g("Add", g("MatMul", x, weights[0]), bias), g("MatMul", x, weights[1])
    rounded = bfloat16 if _cpu.has_bfloat16() else np.float64
    first, second = (np.float32(rounded(g.feeds[x]) @ rounded(w)) for w in weights)
    g.check(*outputs, steps=["Linear"], expected=[first + bias, second], precision="bfloat16")
    report = str(g.session(*outputs, precision="bfloat16").explain())
    assert ("multiplies in bfloat16" if _cpu.has_bfloat16() else "stays in float32") in report


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_wrong_depth_is_named(precision):
    g = Graph()
    y = g("MatMul", g.input((2, 7), [2, "depth"]), g("Cast", np.ones((8, 3), np.float16), to=1))
    with pytest.raises(onnx_light.OnnxLightError, match="cannot multiply"):
        g.session(y, precision=precision).run(None, g.feeds)
