"""Each operator, however it is run, against a hand-written standard graph in onnxruntime."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from onnx import helper
from onnx.reference import ReferenceEvaluator

import onnx_light
import yaourt
from yaourt.ortops.fused_kernel.reference_ops import ALL_OPS, SubMul
from yaourt.reference import ExtendedReferenceEvaluator

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

DOMAIN = "yaourt.ortops.fused_kernel.cuda"
FLOATS = [np.float16, np.float32, np.float64]
REDUCTIONS = ["add", "none", "mul", "min", "max"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=15)


def model_of(nodes, feeds, outputs, opset=18):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info(y) for y in outputs])
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def fused(op_type, inputs, attributes, opset=18):
    feeds = dict(zip("abcd", map(np.asarray, inputs), strict=False))
    outputs = ["y", "z"] if "Shared" in op_type else ["y"]
    node = helper.make_node(op_type, feeds, outputs, name="subject", domain=DOMAIN, **attributes)
    return model_of([node], feeds, outputs, opset), feeds


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its threaded ScatterND races on duplicate indices
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def standard(text, inputs, outputs=("y",)):
    """Runs a graph given as text, in float32 if the inputs are float16."""
    arrays = [x.astype(np.float32) if x.dtype == np.float16 else x for x in inputs]
    feeds = dict(zip("abcd", arrays, strict=False))
    nodes = onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
    return in_onnxruntime(model_of(nodes, feeds, outputs), feeds)


def in_session(model, feeds, **options):
    return onnx_light.InferenceSession(model, **options).run(None, feeds)


WAYS = {
    "reference": lambda model, feeds: ReferenceEvaluator(model, new_ops=list(ALL_OPS)).run(None, feeds),
    "session": in_session,
    "unoptimized": lambda model, feeds: in_session(model, feeds, optimize=False),
    "unfused": lambda model, feeds: in_onnxruntime(yaourt.unfuse(model), feeds),
}


def assert_every_way(op_type, inputs, attributes, expected, dtype, *, ulps=0, opset=18, ways=WAYS):
    model, feeds = fused(op_type, inputs, attributes, opset)
    tolerance = ulps * np.finfo(dtype).eps if ulps else 0
    for way in ways:
        for got, want in zip(WAYS[way](model, feeds), expected, strict=True):
            want = np.asarray(want).astype(dtype)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True, err_msg=way)


def quarters(dtype, shape):
    """Small multiples of 1/4 keep sums and products of four exact, even in float16."""
    return hnp.arrays(np.int8, shape, elements=st.integers(-6, 6), fill=st.nothing()).map(
        lambda x: np.asarray(x / 4, dtype)
    )


SWAP = "y = Transpose<perm=[0,2,1,3]>(u)"
ELEMENTWISE = [
    ("NegXplus1", 1, {}, "k = Constant<value_float=1.0>() t = CastLike(k, a) y = Sub(t, a)"),
    ("ReplaceZero", 1, {}, "y = Identity(a)"),
    (
        "ReplaceZero",
        1,
        {"by": -2.5},
        "k = Constant<value_float=-2.5>() t = CastLike(k, a) m = Cast<to=9>(a) y = Where(m, a, t)",
    ),
    ("MulSigmoid", 1, {}, "t = Sigmoid(a) y = Mul(t, a)"),
    ("MulMulSigmoid", 2, {}, "t = Sigmoid(b) u = Mul(t, b) y = Mul(u, a)"),
    ("AddMul", 3, {}, "t = Add(a, b) y = Mul(t, c)"),
    ("AddMul", 3, {"transposeMiddle": 1}, f"t = Add(a, b) u = Mul(t, c) {SWAP}"),
    ("MulAdd", 3, {}, "t = Mul(a, b) y = Add(t, c)"),
    ("MulAdd", 3, {"transposeMiddle": 1}, f"t = Mul(a, b) u = Add(t, c) {SWAP}"),
    ("SubMul", 3, {}, "t = Sub(a, b) y = Mul(t, c)"),
    ("SubMul", 3, {"negative": 1}, "t = Sub(b, a) y = Mul(t, c)"),
    ("MulSub", 3, {}, "t = Mul(a, b) y = Sub(t, c)"),
    ("MulSub", 3, {"negative": 1}, "t = Mul(a, b) y = Sub(c, t)"),
    ("AddAdd", 3, {}, "t = Add(a, b) y = Add(t, c)"),
    ("MulMul", 3, {}, "t = Mul(a, b) y = Mul(t, c)"),
    ("AddSharedInput", 3, {}, "y = Add(a, b) z = Add(a, c)"),
    ("MulSharedInput", 3, {}, "y = Mul(a, b) z = Mul(a, c)"),
    ("AddAddAdd", 4, {}, "t = Add(a, b) u = Add(t, c) y = Add(u, d)"),
    ("MulMulMul", 4, {}, "t = Mul(a, b) u = Mul(t, c) y = Mul(u, d)"),
]


@pytest.mark.parametrize(("op_type", "count", "attributes", "text"), ELEMENTWISE)
@seeded
@given(data=st.data(), dtype=st.sampled_from(FLOATS))
def test_elementwise(op_type, count, attributes, text, data, dtype):
    least = 4 if "transposeMiddle" in attributes else 0
    shapes = data.draw(
        hnp.mutually_broadcastable_shapes(
            num_shapes=count, min_dims=least, max_dims=4, min_side=0, max_side=3
        )
    )
    inputs = [data.draw(quarters(dtype, shape)) for shape in shapes.input_shapes]
    expected = standard(text, inputs, ["y", "z"] if "Shared" in op_type else ["y"])
    assert_every_way(op_type, inputs, attributes, expected, dtype, ulps=4 * ("Sigmoid" in op_type))


@pytest.mark.parametrize(
    ("op_type", "source", "target"),
    [("Transpose2DCastFP16", np.float32, np.float16), ("Transpose2DCastFP32", np.float16, np.float32)],
)
@seeded
@given(data=st.data(), shape=hnp.array_shapes(min_dims=2, max_dims=2, min_side=0))
def test_transpose_cast(op_type, source, target, data, shape):
    x = data.draw(hnp.arrays(source, shape))
    to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
    assert_every_way(op_type, [x], {}, standard(f"t = Cast<to={to}>(a) y = Transpose(t)", [x]), target)


@pytest.mark.parametrize("side", [None, "left", "right"])
@seeded
@given(
    data=st.data(),
    dtype=st.sampled_from(FLOATS),
    outer=hnp.array_shapes(min_dims=0, max_side=3),
    half=st.integers(1, 4),
)
def test_rotary(side, data, dtype, outer, half):
    inputs = [data.draw(quarters(dtype, (*outer, 2 * half))), np.array([half, half])]
    turn = (
        "n = Neg(q) y = Concat<axis=-1>(n, p)" if side == "right" else "n = Neg(p) y = Concat<axis=-1>(q, n)"
    )
    expected = standard(f"p, q = Split<axis=-1>(a, b) {turn}", inputs)
    given_inputs, opset = inputs[: data.draw(st.integers(1, 2))], data.draw(st.sampled_from([11, 13, 18]))
    assert_every_way("Rotary", given_inputs, {"side": side}, expected, dtype, opset=opset)


@seeded
@given(
    dtype=st.sampled_from(FLOATS),
    rows=st.integers(0, 5),
    columns=st.integers(0, 5),
    opset=st.sampled_from([11, 18]),
)
def test_tri_matrix(dtype, rows, columns, opset):
    inputs = [np.array([rows, columns]), np.array([-np.inf, 2, 3], dtype)]
    text = """
        l, d, u = Split<num_outputs=3>(b) all = ConstantOfShape<value=bool[1] {1}>(a)
        from = Trilu<upper=1>(all) upto = Trilu<upper=0>(all) t = Where(upto, d, u) y = Where(from, t, l)"""
    assert_every_way("TriMatrix", inputs, {}, standard(text, inputs), dtype, opset=opset)


@pytest.mark.parametrize("masked", [None, -1, 1])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@seeded
@given(
    data=st.data(),
    dtype=st.sampled_from(FLOATS),
    shape=hnp.array_shapes(min_side=2, max_side=3),
    batch=hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=4),
)
def test_scatter(masked, reduction, data, dtype, shape, batch):
    depth = data.draw(st.integers(1, len(shape)))
    indices = data.draw(hnp.arrays(np.int64, (*batch, depth), elements=st.integers(-2, 1), fill=st.nothing()))
    updates = data.draw(quarters(dtype, batch + shape[depth:]))
    tuples = indices.reshape(-1, depth)
    keep = np.array([masked not in row for row in tuples.tolist()], bool)
    kept = [np.zeros(shape, dtype), tuples[keep], updates.reshape(len(tuples), *shape[depth:])[keep]]
    expected = standard(f'y = ScatterND<reduction="{reduction}">(a, b, c)', kept)

    attributes = {"reduction": None if reduction == "add" else reduction, "strategy": "optimize"}
    attributes["maskedValue"] = None if masked == -1 else masked
    op_type = "ScatterNDOfShape" if masked is None else "MaskedScatterNDOfShape"
    inputs = [np.array(shape), indices.astype(data.draw(st.sampled_from([np.int32, np.int64]))), updates]
    # onnxruntime has no float16 reductions in ScatterND.
    ways = [way for way in WAYS if way != "unfused" or dtype != np.float16 or reduction == "none"]
    assert_every_way(
        op_type, inputs, attributes, expected, dtype, ways=ways, opset=data.draw(st.sampled_from([13, 18]))
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_sigmoid_never_overflows(dtype):
    x = np.array([np.finfo(dtype).min, -1e4, 0, 1e4, np.finfo(dtype).max, np.inf, np.nan], dtype)
    assert_every_way("MulSigmoid", [x], {}, [np.maximum(x, 0)], dtype, ulps=1, ways=["reference", "session"])


def test_integers_stay_exact():
    x = np.array([0, 2**60 + 1, -5])
    for way in WAYS.values():
        assert way(*fused("NegXplus1", [x], {}))[0].tolist() == [1, -(2**60), 6]
        assert way(*fused("ReplaceZero", [x], {"by": 7.0}))[0].tolist() == [7, 2**60 + 1, -5]


def test_bfloat16():
    x = np.array([-2, 0, 3]).astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    for way in ("reference", "session"):
        (y,) = WAYS[way](*fused("MulAdd", [x, x, x], {}))
        assert (y.dtype, y.tolist()) == (x.dtype, [2, 0, 12])


def test_the_classes_serve_as_session_kernels():
    model, feeds = fused("SubMul", [[1.0], [3.0], [5.0]], {"negative": 1})
    assert in_session(model, feeds, kernels=[SubMul])[0].tolist() == [10]


def test_float16_scatter_accumulates_in_float32():
    inputs = [np.array([1]), np.zeros((4096, 1), np.int64), np.ones(4096, np.float16)]
    assert_every_way("ScatterNDOfShape", inputs, {}, [[4096]], np.float16, ways=["reference", "session"])


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("way", ["reference", "session", "unoptimized"])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("AddAdd", [ones(2), ones(2)], {}, "expected 3 input"),
        ("AddAdd", [ones(2), ones(3), ones(2)], {}, "broadcast"),
        ("AddAdd", [ones(2), ones(2), np.ones(2)], {}, "one type"),
        ("AddAdd", [ones(2)] * 3, {"negative": 1}, "negative"),
        ("SubMul", [ones(2)] * 3, {"negative": 2}, "negative"),
        ("AddMul", [ones(2, 2)] * 3, {"transposeMiddle": 1}, "rank 4"),
        ("MulSigmoid", [[1, 2]], {}, "floating-point"),
        ("ReplaceZero", [ones(2)], {"by": "one"}, "a number"),
        ("ReplaceZero", [np.zeros(2, np.uint8)], {"by": -1.0}, "range of uint8"),
        ("Transpose2DCastFP16", [ones(2, 2, 2)], {}, "a matrix"),
        ("Rotary", [ones(4), [2, 2]], {"side": "up"}, "side"),
        ("Rotary", [ones(4), [1, 3]], {}, "splits"),
        ("Rotary", [ones(3), [1, 1]], {}, "even"),
        ("TriMatrix", [[2, 2], ones(2)], {}, "three constants"),
        ("TriMatrix", [[2, -2], ones(3)], {}, "non-negative"),
        ("TriMatrix", [[2], ones(3)], {}, "two dimensions"),
        ("ScatterNDOfShape", [[2], [[0]], ones(1)], {"reduction": "mean"}, "reduction"),
        ("ScatterNDOfShape", [[2], [[2]], ones(1)], {}, "index 2 is out of range"),
        ("MaskedScatterNDOfShape", [[2], [[-3]], ones(1)], {}, "index -3 is out of range"),
        ("ScatterNDOfShape", [[2], [[0, 0]], ones(1)], {}, "cannot address"),
        ("ScatterNDOfShape", [[2, 3], [[0]], ones(1, 2)], {}, r"updates of shape \(1, 3\)"),
    ],
)
def test_errors_name_the_node_and_the_cause(way, op_type, inputs, attributes, message):
    with pytest.raises(onnx_light.OnnxLightError, match=message) as raised:
        WAYS[way](*fused(op_type, inputs, attributes))
    assert "subject" in str(raised.value)


def test_the_catalogue():
    assert len({cls.__name__ for cls in ALL_OPS}) == 20
    assert all(cls.op_schema is None and cls.op_domain == DOMAIN for cls in ALL_OPS)
    assert ExtendedReferenceEvaluator.default_ops == ALL_OPS


def test_loading_the_plugin_does_not_import_onnx():
    code = "import sys, yaourt._plugin as p; print(len(p.onnx_light_kernels()), 'onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["20", "False"]
