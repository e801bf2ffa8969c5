"""Valid graphs at the edge of a rewrite's pattern give the same results optimized."""

import numpy as np
import pytest
from graph_builder import SPECIAL, Graph
from onnx import TensorProto, helper

import onnx_light

F = np.float32


def conv(g, x, channels=4, **attributes):
    return g("Conv", x, g.normal(channels, channels, 1, 1), **attributes)


@pytest.mark.parametrize("group", [1, 2, 4])
def test_a_scale_after_a_grouped_transposed_convolution(group):
    g = Graph()
    y = g("ConvTranspose", g.input((1, 4, 3, 3)), g.normal(4, 4 // group, 2, 2), group=group)
    g.check(g("Mul", y, g.normal(4, 1, 1)))


def test_concat_of_opset_3_joins_channels_by_default():
    g = Graph(opset=3)
    y = conv(g, g.input((1, 4, 3, 3)))
    g.check(g("Concat", y, y))
    assert g.session(g("Concat", y, y)).run(None, g.feeds)[0].shape == (1, 8, 3, 3)


def test_unused_outputs_cost_no_steps():
    g = Graph()
    parts = g("Split", conv(g, g.input((1, 4, 3, 3))), axis=1, num_outputs=4, outputs=4)
    assert g.check(parts[1]).count("Transpose") == 2


def test_an_activation_on_both_sides_of_a_single_channel():
    g = Graph()
    y = g("Sigmoid", g("Relu", conv(g, g.input((1, 1, 6, 6), [1, 1, "h", "w"]), 1)))
    g.check(g("Conv", y, g.normal(1, 1, 5, 5), pads=[2] * 4, group=1))


def test_a_wide_kernel_without_kernel_shape_before_a_depthwise_convolution():
    g = Graph()
    y = g("Conv", g.input((1, 4, 8, 8), [1, 4, "h", "w"]), g.normal(16, 4, 3, 3))
    g.check(g("Conv", y, g.normal(16, 1, 3, 3), pads=[1] * 4, group=16))


def products(g, scale=1.0, inputs=1.0):
    yield g("MatMul", g.input(g.normal(3, 4, scale=inputs)), g.normal(4, 4, scale=scale))
    yield g("Conv", g.input(g.normal(1, 4, 3, 3, scale=inputs)), g.normal(4, 4, 1, 1, scale=scale))


def test_adding_and_subtracting_a_large_number_still_rounds():
    g = Graph()
    for y in products(g, 10.0):
        g.check(g("Sub", g("Add", y, 1.5 * 2**23), 1.5 * 2**23))


@pytest.mark.parametrize("weights, inputs, factor", [(1e35, 1e-30, 1e5), (1e-35, 1e35, 1e-11)])
def test_a_factor_does_not_push_the_weights_out_of_range(weights, inputs, factor):
    g = Graph()
    for y in products(g, weights, inputs):
        g.check(g("Mul", y, factor))


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div"])
def test_special_constants_after_a_product(op_type):
    for number in SPECIAL:
        g = Graph()
        outputs = [g(op_type, g("Add", y, 0.5), F(number)) for y in products(g, 0.01)]
        g.check(*outputs)


def test_a_factor_of_zero_keeps_nan():
    g = Graph()
    outputs = [g("Mul", y, 0.0) for y in products(g)]
    for x in g.feeds.values():
        x.flat[0] = np.inf
    g.check(*outputs)


def test_infinite_weights_meet_explicit_padding():
    g = Graph()
    weights = g.normal(2, 2, 2, 2)
    weights[0, 0, 0, 0] = np.inf
    for group, w in ((1, weights), (2, weights[:, :1].copy())):
        g.check(g("Conv", g("Pad", g.input((1, 2, 4, 4)), [0, 0, 1, 1] * 2), w, group=group))


def test_an_empty_constant_still_broadcasts():
    g = Graph()
    g.check(g("Add", g("MatMul", g.input((1, 3)), g.normal(3, 0)), g.normal(5, 0)))


def test_factors_of_a_swish_that_overflow_together():
    g = Graph()
    x = g.input(np.array([0, 1, -1], F))
    g.check(g("Mul", x, g("Sigmoid", g("Mul", g("Mul", x, 1e30), 1e30))))


def test_a_cast_to_the_same_8_bit_float_saturates():
    g = Graph()
    x = g("Cast", g.input(SPECIAL), to=TensorProto.FLOAT8E5M2, saturate=0)
    g.check(g("Cast", g("Cast", x, to=TensorProto.FLOAT8E5M2), to=TensorProto.FLOAT))


def test_squeeze_of_no_axes():
    g = Graph(opset=11)
    y = g("Squeeze", g.input((1, 3)))
    g.nodes[-1].attribute.append(helper.make_attribute("axes", [], attr_type=7))
    g.check(y, g("Shape", y))


def test_float16_with_omitted_outputs():
    g = Graph()
    x, scale = g.input(g.normal(2, 4).astype(np.float16)), np.ones(4, np.float16)
    y, _, deviation = g("LayerNormalization", x, scale, outputs=3)
    g.nodes[-1].output[1] = ""
    g.check(y, deviation, tolerance=1e-3)


@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (1, 1)])
@pytest.mark.parametrize("centred", [False, True])
def test_normalization_of_next_to_nothing(shape, centred):
    g = Graph()
    x = g.input(shape)
    x = g("Sub", x, g("ReduceMean", x, [-1])) if centred else x
    g.check(g("Div", x, g("Sqrt", g("Add", g("ReduceMean", g("Mul", x, x), [-1]), 1e-5))))


@pytest.mark.parametrize(
    "query, key, value, mask",
    [
        ((1, 2, 1, 4), (1, 2, 5, 4), (1, 2, 5, 4), (3, 5)),
        ((1, 1, 3, 4), (2, 2, 5, 4), (1, 2, 5, 4), (2, 1, 1, 1)),
        ((1, 1, 3, 4), (1, 1, 5, 4), (2, 2, 5, 4), ()),
        ((1, 2, 3, 4), (1, 2, 0, 4), (1, 2, 0, 4), (3, 0)),
        ((1, 2, 3, 0), (1, 2, 5, 0), (1, 2, 5, 4), (3, 5)),
    ],
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_attention_that_broadcasts(query, key, value, mask, symbolic):
    g = Graph()
    q, k, v, m = (g.input(s, [None] * len(s) if symbolic else None) for s in (query, key, value, mask))
    scores = g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2]))
    g.check(g("MatMul", g("Softmax", g("Add", scores, m)), v))


@pytest.mark.parametrize("opset", [10, 21])
def test_special_values_through_activations(opset):
    g = Graph(opset=opset)
    x = g.input(SPECIAL)
    half = g("Mul", x, 0.5)
    outputs = [
        g("Mul", x, g("Sigmoid", x)),
        g("Mul", x, g("HardSigmoid", x, alpha=1 / 6)),
        g("Mul", half, g("Add", g("Erf", g("Div", x, 2**0.5)), 1.0)),
        g("Neg", g("Clip", x)),
        g("Neg", g("Clip", x, 1.0, -1.0) if opset > 10 else g("Clip", x, min=1.0, max=-1.0)),
    ]
    expected = g.session(*outputs, optimize=False).run(None, g.feeds)
    for got, wanted in zip(g.session(*outputs).run(None, g.feeds), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6)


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
    inputs = (np.full(200, 0.5, F), *((0.5, np.array(True)) if op_type == "Dropout" else ()))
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


def flattened_product(g, x, sizes, transposed=0, bias=(6,), **attributes):
    rows = g("Reshape", x, [-1, 6])
    y = g("Gemm", rows, g.normal(6, 6), bias and g.normal(*bias), transB=transposed, **attributes)
    return g("Reshape", y, g("Concat", g("Gather", g("Shape", x), sizes), [6], axis=0))


@pytest.mark.parametrize("transposed, bias", [(0, (6,)), (1, (6,)), (0, None)])
def test_a_flattened_product_takes_in_its_residual_and_activation(transposed, bias):
    g = Graph()
    x = g.input((2, 3, 6), ["batch", "time", 6])
    g.check(g("Relu", g("Add", flattened_product(g, x, [0, 1], transposed, bias), x)), steps=["Linear"])


@pytest.mark.parametrize(
    "sizes, options",
    [([1, 0], {}), ([0, 1], {"bias": (6, 1)}), ([0, 1], {"alpha": 2.0}), ([0, 1], {"beta": 2.0})],
)
def test_near_misses_of_a_flattened_product(sizes, options):
    g = Graph()
    g.check(flattened_product(g, g.input((2, 3, 6), ["batch", "time", 6]), sizes, **options))


def test_a_float16_operand_of_unknown_type_is_not_left_behind():
    g = Graph()
    x = g.input(g.normal(3).astype(np.float16))
    g.check(g("Add", x, g("SequenceAt", g("SequenceConstruct", x), np.int64(0))), tolerance=0)


@pytest.mark.parametrize("queries", [1, 40])
def test_a_mask_stretches_a_single_key(queries):
    g = Graph()
    scores = g("MatMul", g.input((1, 2, queries, 4)), g.input((1, 2, 4, 1), [1, 2, 4, "keys"]))
    weights = g("Softmax", g("Add", scores, g.input((queries, 5))))
    g.check(g("MatMul", weights, g.input((1, 2, 5, 4))), steps=["FusedAttention"])
