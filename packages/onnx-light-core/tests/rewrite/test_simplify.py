"""The core's own rewrites change the steps and never the results."""

import numpy as np
import pytest
from text_models import assert_same, f32, model

import onnx_light

SPECIAL = f32(np.nan, np.inf, -np.inf, 0, -0.0, 1e30, 1e-30, -1e30, 1, 100)


def steps(session):
    return [step.op_type for step in session.explain()]


def run_both_ways(source, **feeds):
    """Checks that rewriting changes no result, and returns the rewritten model's steps."""
    plain, rewritten = (onnx_light.InferenceSession(source, optimize=flag) for flag in (False, True))
    for got, expected in zip(rewritten.run(None, feeds), plain.run(None, feeds), strict=True):
        assert_same(got, expected)
    return steps(rewritten)


@pytest.mark.parametrize("libraries", [None, ["onnx_light"]])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}(c)" for name in ["Exp", "Erf", "Tanh", "Sigmoid", "Softmax", "Gelu", "Log", "Softplus"]),
        *(f"Reduce{name}(c)" for name in ["Sum", "Mean", "Prod", "L2", "LogSumExp"]),
        "MatMul(c, c)",
        "Pow(c, c)",
        "Cast<to=6>(c)",
    ],
)
def test_a_folded_value_has_the_bits_of_a_computed_one(call, threads, libraries):
    numbers = np.random.default_rng(0).standard_normal((300, 300), np.float32) * 3
    options = {"threads": threads, "libraries": libraries}
    folded = onnx_light.InferenceSession(model(f"g () => (y) {{ y = {call} }}", c=numbers), **options)
    computed = onnx_light.InferenceSession(model(f"g (float[300,300] c) => (y) {{ y = {call} }}"), **options)
    assert steps(folded) == []
    assert_same(folded.run(None, {})[0], computed.run(None, {"c": numbers})[0])


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_an_old_operator_is_folded_in_the_form_that_would_run(op_type):
    numbers = np.random.default_rng(0).standard_normal((30, 300), np.float32)
    source = model(f"g (float[30,300] x) => (y, z) {{ y = {op_type}(x) z = {op_type}(c) }}", c=numbers)
    source.opset_import[0].version = 11
    assert_same(*onnx_light.InferenceSession(source).run(None, {"x": numbers}))


def test_a_node_that_fails_is_left_for_the_run_to_report():
    source = model("g () => (y) { [culprit] y = MatMul(a, b) }", a=f32(1, 2), b=f32(1, 2, 3))
    with pytest.raises(onnx_light.OnnxLightError, match="culprit"):
        onnx_light.InferenceSession(source).run(None, {})


def test_a_plugins_schema_does_not_make_a_random_operator_foldable():
    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_schemas(self):
            return [onnx_light.Schema("RandomUniform", "", lambda node: [(onnx_light.DType.FLOAT, (4,))])]

    source = model("g () => (a, b) { a = RandomUniform<shape=[4]>() b = RandomUniform<shape=[4]>() }")
    assert steps(onnx_light.InferenceSession(source, plugins=[Plugin()])) == ["RandomUniform"] * 2


def test_only_equal_nodes_are_merged():
    source = model(
        "g (float[n] x) => (a, b, c) { a = Div(x, zero) b = Div(x, minus) c = Div(x, again) }",
        zero=f32(0),
        minus=f32(-0.0),
        again=f32(0),
    )
    assert len(run_both_ways(source, x=SPECIAL)) == 2


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
@pytest.mark.parametrize("op_type", ["Mul", "Div"])
def test_a_factor_of_one_still_adds_its_axes(op_type, shape):
    run_both_ways(
        model(f"g (float[n] x) => (y) {{ y = {op_type}(x, one) }}", one=np.ones(shape, np.float32)), x=SPECIAL
    )


@pytest.mark.parametrize("sizes", [(1, 3), (3, 1), (1, 0), (0, 1), (2, 2)])
def test_expand_may_stretch_either_size(sizes):
    source = model("g (float[n] x, float[m] z) => (y) { s = Shape(z) y = Expand(x, s) }")
    run_both_ways(source, x=np.ones(sizes[0], np.float32), z=np.ones(sizes[1], np.float32))


@pytest.mark.parametrize("shape", [(2, 3, 5, 4), (1, 3, 1, 4), (2, 3, 0, 4)])
def test_matrices_that_are_swapped_while_flattened(shape):
    source = model(
        """g (float[b, 3, n, 4] x) => (y) {
            batch = Shape<end=2>(x) matrix = Shape<start=2>(x) rows = Shape<start=2, end=3>(x)
            flat = Concat<axis=0>(rest, matrix) back = Concat<axis=0>(batch, four, rows)
            f = Reshape(x, flat) t = Transpose<perm=[0, 2, 1]>(f) y = Reshape(t, back)
        }""",
        rest=np.array([-1]),
        four=np.array([4]),
    )
    session, x = (
        onnx_light.InferenceSession(source),
        np.arange(np.prod(shape), dtype=np.float32).reshape(shape),
    )
    assert steps(session) == ["Transpose"]
    assert_same(session.run(None, {"x": x})[0], x.swapaxes(2, 3))


def test_log_softmax_keeps_nan_and_infinity_where_the_formula_has_them():
    source = model(
        """g (float[n, 2] x) => (y) {
            peak = ReduceMax(x, last) shifted = Sub(x, peak) e = Exp(shifted)
            total = ReduceSum(e, last) l = Log(total) y = Sub(shifted, l)
        }""",
        last=np.array([-1]),
    )
    feeds = {"x": np.stack(np.meshgrid(SPECIAL, SPECIAL), -1).reshape(-1, 2)}
    plain, rewritten = (onnx_light.InferenceSession(source, optimize=flag) for flag in (False, True))
    assert steps(rewritten) == ["LogSoftmax"]
    np.testing.assert_allclose(rewritten.run(None, feeds)[0], plain.run(None, feeds)[0], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("dtype", "expected"), [("float", ["Mul", "Add"]), ("float16", ["Asinh"])])
def test_a_native_expansion_replaces_a_numpy_kernel_in_runs_and_in_folding(dtype, expected):
    def expand(node, op):  # This is not Asinh, so that the result tells which of the two ran.
        return [op("Add", op("Mul", node.input(0), node.input(0)), node.input(0))]

    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_schemas(self):
            return [onnx_light.Schema("Asinh", "", lambda node: [(node.input(0).dtype, (2,))], expand)]

    source = model(
        f"g ({dtype}[2] x) => (y, z) {{ y = Asinh(x) w = CastLike(c, x) z = Asinh(w) }}", c=f32(1, 2)
    )
    session = onnx_light.InferenceSession(source, plugins=[Plugin()], libraries=["onnx_light"])
    assert steps(session) == expected
    assert_same(*session.run(None, {"x": np.array([1, 2], np.float32 if dtype == "float" else np.float16)}))
