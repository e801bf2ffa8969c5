"""The core's C++ kernels against its NumPy ones: both give the same result, or both refuse."""

import itertools

import numpy as np
import pytest
from onnx import helper, numpy_helper
from single_node import SingleNode

import onnx_light
from onnx_light import DType
from onnx_light._builtin import operators as _operators

LOW, HIGH = -(2**63), 2**63 - 1
SHAPES = [(), (1,), (0,), (5,), (2, 0, 3), (2, 1, 3), (3, 4, 5)]
MOVED = [np.bool_, np.float16, np.float32, np.int64, np.complex128]


def ints(*values):
    return np.array(values, np.int64)


def data(shape, dtype=np.float32):
    return (np.arange(1, np.prod(shape, dtype=int) + 1) % 251).reshape(shape).astype(dtype)


def extremes(dtype):
    if dtype == np.bool_:
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        return np.array([np.nan, -np.inf, np.inf, np.finfo(dtype).max, 1e-40, 0, -1.5, 2.5], dtype)
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1, 2, 7, -1, -7]).astype(dtype)


def outcome(made, feeds, kernels):
    try:
        options = {"libraries": ["onnx_light"], "optimize": False, "threads": 3, "kernels": kernels}
        session = onnx_light.InferenceSession(made, **options)
        assert [step.native for step in session.explain()] == [not kernels]
        return session.run(None, feeds)
    except onnx_light.OnnxLightError as error:
        return error


def agree(op_type, *inputs, outputs=1, opset=21, rtol=0, **attributes):
    """Says whether they gave a result."""
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], **attributes)
    declared = [helper.make_tensor_value_info(name, DType.of(x.dtype), None) for name, x in feeds.items()]
    graph = helper.make_graph(
        [node], "g", declared, list(map(helper.make_empty_tensor_value_info, node.output))
    )
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    native = outcome(made, feeds, [])
    numpy = outcome(made, feeds, [kernel for kernel in _operators.all_kernels() if kernel.op_type == op_type])
    case = f"{op_type} {attributes} of {[x if x.size < 9 else x.shape for x in feeds.values()]}"
    assert isinstance(native, list) == isinstance(numpy, list), f"{case}: {native!r}, {numpy!r}"
    if isinstance(native, list):
        for got, expected in zip(native, numpy, strict=True):
            if rtol:
                np.testing.assert_allclose(got, expected, rtol, err_msg=case, strict=True)
            else:
                np.testing.assert_array_equal(got, expected, err_msg=case, strict=True)
    return isinstance(native, list)


def some_of_each(outcomes):
    assert set(outcomes) == {True, False}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_arithmetic_on_extreme_values(dtype):
    x = extremes(dtype)
    assert agree("Abs", x) and agree("Neg", x)
    for op_type in (
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Min",
        "Max",
        "Equal",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
    ):
        assert agree(op_type, x[:, None], x)


def test_logic():
    x = extremes(np.bool_)
    assert agree("Not", x) and agree("And", x[:, None], x) and agree("Or", x[:, None], x)


def test_broadcasting():
    some_of_each(agree("Sub", data(a), data(b)) for a, b in itertools.product(SHAPES, repeat=2))
    some_of_each(agree("Expand", data(a), ints(*b)) for a, b in itertools.product(SHAPES, [*SHAPES, (-1,)]))
    for dtype in MOVED:
        assert agree("Where", data((3, 1, 5)) % 2 == 0, data((4, 1), dtype), np.zeros((), dtype))


def test_casts():
    for source, target in itertools.product("?Bilfd", "?ilfd"):
        x = extremes(np.dtype(source))
        if source in "fd" and target in "il":  # ONNX leaves what does not fit open
            x = x[abs(x) < 100]
        assert agree("Cast", x, to=int(DType.of(target)))


def test_slices():
    bounds = (LOW, -6, -5, -1, 0, 2, 5, HIGH)
    for start, end, step in itertools.product(bounds, bounds, (LOW, -2, 1, HIGH)):
        assert agree("Slice", data((2, 5)), ints(start), ints(end), ints(-1), ints(step))
    for shape in SHAPES[1:]:
        assert agree("Slice", data(shape), ints(-1), ints(LOW), None, ints(-1))
    assert agree("Slice", data((4, 5)), opset=9, starts=[1, 2], ends=[3, 99])
    assert not agree("Slice", data(5), ints(0), ints(1), ints(0), ints(0))
    assert not agree("Slice", data(5), ints(0), ints(1), ints(1))
    assert not agree("Slice", data(5), ints(0, 0), ints(1))


@pytest.mark.parametrize("axis", [-4, -1, 0, 1, 3, HIGH])
def test_operators_with_an_axis(axis):
    outcomes = []
    for shape in SHAPES:
        x = data(shape)
        outcomes += [
            agree("Concat", x, x + 1, x, axis=axis),
            agree("Flatten", x, axis=axis),
            agree("Squeeze", x, ints(axis)),
            agree("Unsqueeze", x, ints(axis, -2)),
            agree("Shape", x, start=axis),
            agree("Shape", x, end=axis),
            agree("Split", x, outputs=2, axis=axis, num_outputs=2),
            agree("Softmax", x / 9, axis=axis, rtol=1e-6),
            agree("Softmax", x.astype(np.float64) / 9, axis=axis, opset=11, rtol=1e-13),
            agree("Gather", x, ints(), axis=axis),
        ]
        if x.size:
            outcomes += [agree("Gather", x, i, axis=axis) for i in (np.int32(-1), ints([0], [2]), ints(LOW))]
    some_of_each(outcomes)


def test_views():
    targets = [(), (-1,), (0, -1), (0, 0, 0), (3, -1), (-1, -1), (-2, 30), (6, 10), (2**32, 2**32), (0, 7)]
    some_of_each(
        agree("Reshape", data(shape), ints(*target), allowzero=literal)
        for shape, target, literal in itertools.product([(), (2, 0, 3), (3, 4, 5)], targets, (0, 1))
        if not (literal and {0, -1} <= set(target))  # ONNX forbids it
    )
    for shape in SHAPES:
        assert all(agree(op_type, data(shape)) for op_type in ("Identity", "Size", "Squeeze", "Transpose"))


@pytest.mark.parametrize("dtype", MOVED)
def test_copies_that_are_shared_between_threads(dtype):
    x = data((7, 33, 601), dtype)
    assert all(agree("Transpose", x, perm=order) for order in itertools.permutations(range(3)))
    assert agree("Concat", x, x[:, :0], x[:, :5], axis=1)
    assert agree("Split", x, ints(600, 0, 1), outputs=3, axis=2)
    assert agree("Gather", x, np.arange(-601, 601, 3), axis=2)
    assert agree("Slice", x, ints(-1, 1), ints(LOW, HIGH), ints(2, 0), ints(-1, 2))
    assert agree("Expand", x[:, :1], ints(2, 1, 33, 1))
    assert agree("ConstantOfShape", ints(*x.shape), value=numpy_helper.from_array(data(1, dtype)))


def test_malformed_movement():
    x = data((3, 4))
    assert not any(agree("Transpose", x, perm=order) for order in ([0], [0, 0], [0, 2], [0, 1, 2]))
    assert not any(
        agree("Split", x, ints(*parts), outputs=2) for parts in ((1, 1), (4, -1), (3,), (HIGH, HIGH))
    )
    assert not agree("Concat", x, data((3, 5)), axis=0)
    assert not agree("Concat", x, data(4), axis=0)
    assert not agree("ConstantOfShape", ints(2, -1))
    assert not agree("ConstantOfShape", ints(2**40, 2**40))


def test_pads():
    for before, after in itertools.product((-2, -1, 0, 3), repeat=2):
        assert agree("Pad", data((2, 5)), ints(1, before, 0, after), np.float32(9))
        assert agree("Pad", data((2, 5), np.int8), ints(before, after), None, ints(-1))
    assert agree("Pad", data((0, 2)), ints(1, 0, 1, 0))
    assert not any(agree("Pad", data(5), ints(*pads)) for pads in ((1,), (HIGH, HIGH), (-3, -3)))


def test_ranges():
    for limits in [
        (0, 5, 1),
        (5, 0, 1),
        (5, -4, -3),
        (3, 3, 1),
        (HIGH - 2, HIGH, 1),
        (LOW, HIGH, HIGH),
        (HIGH, LOW, LOW),
    ]:
        assert agree("Range", *ints(*limits))
    assert not agree("Range", *ints(0, 5, 0))
    assert not agree("Range", *ints(LOW, HIGH, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gemm(dtype):
    for (m, k, n), trans_a, trans_b in itertools.product(
        [(1, 1, 1), (0, 3, 2), (2, 0, 3), (65, 129, 33)], (0, 1), (0, 1)
    ):
        a, b = data((k, m) if trans_a else (m, k), dtype), data((n, k) if trans_b else (k, n), dtype)
        for c in (None, data((m, 1), dtype), data(n, dtype)):
            assert agree("Gemm", a, b, c, transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0, rtol=1e-6)
    assert not agree("Gemm", data((2, 3), dtype), data((2, 3), dtype))
    assert not agree("Gemm", data((2, 3), dtype), data((3, 2), dtype), data(3, dtype))


def test_a_long_gemm_does_not_drift():
    a = np.full((1, 2**21), 0.1, np.float32)
    node = SingleNode("", "Gemm", [a, np.ones_like(a)], version=21, transB=1)
    (got,) = onnx_light.InferenceSession(node.model, libraries=["onnx_light"]).run(None, node.feeds)
    np.testing.assert_allclose(got, a.sum(dtype=np.float64), rtol=2e-6)


def test_kernels_read_unusual_operands_alike():
    assert not agree("Reshape", data((0,)), ints(1, 0))
    assert agree("Reshape", data((0, 6)), ints(0, -1, 2))
    assert agree("Squeeze", data((1, 3, 1)), ints())
    assert agree("Split", data((6,)), ints(1, 2, 3), outputs=2)
    assert agree("Concat", data((0, 0)), data((2, 3)), data((0, 5)), axis=0)
    assert not agree("Concat", data((2, 3)), data((5, 0)), axis=0)
