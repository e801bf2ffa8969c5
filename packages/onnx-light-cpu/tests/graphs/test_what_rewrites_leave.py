"""Nodes that no rewrite may drop, merge or trip over."""

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph
from onnx import TensorProto, helper

import onnx_light


def conv(g, x, channels=4, **attributes):
    return g("Conv", x, g.normal(channels, channels, 1, 1), **attributes)


def test_a_cast_to_the_same_8_bit_float_saturates():
    g = Graph()
    x = g("Cast", g.input(SPECIAL), to=TensorProto.FLOAT8E5M2, saturate=0)
    g.check(g("Cast", g("Cast", x, to=TensorProto.FLOAT8E5M2), to=TensorProto.FLOAT))


def test_squeeze_of_no_axes():
    g = Graph(opset=11)
    y = g("Squeeze", g.input((1, 3)))
    g.nodes[-1].attribute.append(helper.make_attribute("axes", [], attr_type=7))
    g.check(y, g("Shape", y))


ILL_FITTING = {
    "product": lambda g, x: g("Relu", g("Add", g("MatMul", x, g.normal(5, 3)), g.normal(3))),
    "convolution": lambda g, x: g("Mul", g("Conv", x, g.normal(2, 3, 3, 3)), g.normal(2, 1, 1)),
    "convolution_rank": lambda g, x: g("Relu", g("Conv", x, g.normal(2, 4, 3))),
    "concat": lambda g, x: g("Concat", conv(g, x), g.normal(2, 2), axis=1),
    "add": lambda g, x: g("Add", conv(g, x), g.normal(7, 1, 1)),
    "slice": lambda g, x: g("Slice", conv(g, x), [0], [1], [5]),
    "reshape": lambda g, x: g("Reshape", g("Reshape", x, [7, -1]), [0, 0, 0]),
    "squeeze": lambda g, x: g("Transpose", g("Squeeze", x, [1]), perm=[1, 0]),
    "gather": lambda g, x: g("Expand", x, g("Gather", g("Shape", x), [7])),
    "negative": lambda g, x: g("ConstantOfShape", g("Sub", g("Shape", x), [9])),
    "normalization": lambda g, x: g("LayerNormalization", g("Add", x, x), g.normal(9)),
}


@pytest.mark.parametrize("kind", ILL_FITTING)
def test_a_branch_for_other_shapes_is_not_taken(kind):
    g = Graph()
    x = g.input((1, 4, 4, 4))
    other = helper.make_empty_tensor_value_info(ILL_FITTING[kind](g, x))
    unfit, count = helper.make_graph(g.nodes, "unfit", [], [other]), len(g.nodes)
    same = helper.make_empty_tensor_value_info(g("Identity", x))
    fit = helper.make_graph(g.nodes[count:], "fit", [], [same])
    y = g("If", g.input(np.array(True)), then_branch=fit, else_branch=unfit)
    del g.nodes[:-1]
    g.check(y)


@pytest.mark.parametrize("op_type", ["RandomUniformLike", "Bernoulli", "Dropout"])
def test_random_nodes_are_neither_shared_nor_folded(op_type):
    g = Graph()
    inputs = (np.full(200, 0.5, np.float32), *((0.5, np.array(True)) if op_type == "Dropout" else ()))
    names = [g._name(value) for value in inputs]
    session = g.session(g(op_type, *names), g(op_type, *names))
    results = [*session.run(None, {}), *session.run(None, {})]
    assert len({result.tobytes() for result in results}) == 4


@pytest.mark.parametrize(
    "op_type", ["Shape", "Gather", "Concat", "Reshape", "Identity", "Transpose", "Conv", "Mul", "Sigmoid"]
)
def test_no_rewrite_bypasses_a_users_kernel(op_type):
    calls = []
    standard = {
        "Shape": lambda x: np.array(x.shape),
        "Gather": lambda x, at: x[at],
        "Concat": lambda *parts, axis: np.concatenate(parts, axis),
        "Reshape": lambda x, shape, allowzero=0: x.reshape(shape),
        "Identity": lambda x: x,
        "Transpose": lambda x, perm: x.transpose(perm),
        "Conv": lambda x, w: np.einsum("nchw,mc->nmhw", x, w[..., 0, 0]),
        "Mul": np.multiply,
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    }[op_type]

    @onnx_light.kernel(op_type)
    def counted(*inputs, node, **attributes):
        calls.append(node.name)
        return standard(*inputs, **attributes)

    g = Graph()
    x = g("Identity", g.input((1, 4, 3, 3)))
    y = g("Mul", conv(g, g("Transpose", g("Transpose", x, perm=[0, 1, 3, 2]), perm=[0, 1, 3, 2])), 1.0)
    y = g("Reshape", g("Mul", y, g("Sigmoid", y)), [1, 4, 9])
    y = g("Reshape", y, g("Concat", g("Gather", g("Shape", x), [1]), [-1], axis=0))
    g.check(y, kernels=[counted])
    assert len(set(calls)) >= sum(node.op_type == op_type for node in g.nodes)
