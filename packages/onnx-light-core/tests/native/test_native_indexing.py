"""The native kernels that index, accumulate and rank, against the NumPy functions that define them."""

import numpy as np
import pytest
from single_node import SingleNode, floats, integers

import onnx_light
from onnx_light._builtin.operators.arithmetic import reductions, sorting
from onnx_light._builtin.operators.tensors import indexing

DTYPES = [np.bool_, np.float16, np.float32, np.int64]
EDGES = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, -1e-45])
DEFINITIONS = {
    kernel.op_type: kernel
    for kernel in (
        indexing.gather_elements,
        indexing.gather_nd,
        indexing.scatter_nd,
        indexing.non_zero,
        sorting.top_k,
        *reductions.KERNELS,
    )
}


def run(op_type, *inputs, **attributes):
    node = SingleNode("", op_type, inputs, version=21, outputs=1 + (op_type == "TopK"), **attributes)
    session = onnx_light.InferenceSession(node.model, libraries=["onnx_light"], threads=2)
    assert [step.native for step in session.explain()] == [True]
    return session.run(None, node.feeds)


def check(op_type, *inputs, **attributes):
    got = run(op_type, *inputs, **attributes)
    with np.errstate(all="ignore"):
        wanted = DEFINITIONS[op_type](*inputs, **attributes)
    for ours, theirs in zip(got, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def data(dtype, *shape):
    return np.asarray(np.rint(floats(*shape) * 3)).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements(dtype, axis):
    for shape in ([2, 3, 4], [40, 30, 20], [2, 0, 1]):
        shape[axis] += 9
        check(
            "GatherElements", data(dtype, 40, 31, 22), integers(np.int64, *shape, low=-22, high=22), axis=axis
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3,), (2, 0), (0, 2), (9000, 3), (3, 4, 1), (3, 4, 5, 2)])
def test_gather_nd_and_scatter_nd(dtype, shape):
    x, indices = data(dtype, 3, 4, 5, 3), integers(np.int64, *shape, low=-3, high=3)
    for batch_dims in range(3 if shape[:2] == (3, 4) else 1):
        check("GatherND", x, indices, batch_dims=batch_dims)
    check("ScatterND", x, indices, data(dtype, *shape[:-1], *x.shape[shape[-1] :]))


@pytest.mark.parametrize("dtype", [np.bool_, np.float32, np.int64])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (9,), (3, 1, 4, 5)])
def test_non_zero(dtype, shape):
    check("NonZero", data(dtype, *shape))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_cum_sum(dtype, axis, exclusive, reverse):
    for shape in ((5, 60, 131), (2, 0, 3)):
        x = (floats(*shape) * 1e18).astype(dtype)
        check("CumSum", x, np.array(axis, np.int32), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("axis", "k"), [(0, 3), (1, 0), (1, 1), (1, 30), (1, 900), (-1, 2)])
def test_top_k(largest, axis, k):
    x = data(np.float32, 3, 900, 5)
    x.flat[::101] = EDGES
    check("TopK", x, np.int64([k]), axis=axis, largest=largest)


@pytest.mark.parametrize("empty", [(0, 0), (0, 3), (0, 7)])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_concat_skips_an_input_with_no_length_whatever_its_other_sizes(empty, position):
    parts = [data(np.float32, 2, 3), data(np.float32, 1, 3)]
    wanted = np.concatenate(parts)
    parts.insert(position, np.empty(empty, np.float32))
    np.testing.assert_array_equal(run("Concat", *parts, axis=0)[0], wanted, strict=True)


def test_concat_of_empty_inputs():
    assert run("Concat", np.empty((0, 3)), np.empty((0, 4)), axis=0)[0].shape == (0, 3)
    with pytest.raises(onnx_light.OnnxLightError, match="cannot join"):
        run("Concat", np.empty((2, 3)), np.empty((5, 0)), axis=0)


def test_edges_count_as_non_zero():
    check("NonZero", EDGES)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("GatherElements", [np.int64([[2, 0]])], "index 2"),
        ("GatherElements", [np.int64([[0, 0, 0, 0]])], "reach beyond"),
        ("GatherND", [np.int64([0, -4])], "index -4"),
        ("GatherND", [np.int64([0, 0, 0])], "do not fit"),
        ("ScatterND", [np.int64([[2]]), floats(1, 3)], "index 2"),
        ("ScatterND", [np.int64([[1]]), floats(1, 2)], "updates must have"),
        ("CumSum", [np.int64(2)], "axis 2"),
        ("TopK", [np.int64([4])], "k must lie"),
    ],
)
def test_bad_inputs(op_type, inputs, message):
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        run(op_type, floats(2, 3), *inputs)
