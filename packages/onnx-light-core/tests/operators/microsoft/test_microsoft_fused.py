"""The Gelu family, fused products and fused normalisations."""

from functools import partial

import numpy as np
import pytest
from single_node import Constant, SingleNode, floats, integers

microsoft = partial(SingleNode, "com.microsoft")
X = floats(2, 3, 20) * 3
HALF = {"rtol": 4e-3, "atol": 4e-3}


@pytest.mark.parametrize(
    ("op_type", "bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelu_family(op_type, bias, attributes):
    inputs = [X, floats(20)][: 1 + bias]
    node = microsoft(op_type, inputs, **attributes)
    node.matches_onnxruntime()
    halves = [x.astype(np.float16) for x in inputs]
    microsoft(op_type, halves, **attributes).gives(node.peer()[0].astype(np.float16), **HALF)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 1, 4, 3), (3, 5, 4), {"transA": 1, "transB": 1}),
        ((4,), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 4), (4,), {"transB": 1}),
        ((3, 2, 6, 4), (2, 6, 4, 5), {"transBatchA": 1}),
        ((4, 2, 3), (5, 2, 4), {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    microsoft("FusedMatMul", [floats(*a), floats(*b)], **attributes).matches_onnxruntime()


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, {}) for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, {"alpha": 0.3}) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        *((name, {"alpha": 1.3, "beta": 0.4}) for name in ("ParametricSoftplus", "ScaledTanh")),
        ("Selu", {"alpha": 0.3, "gamma": 1.4}),
    ],
)
def test_fused_gemm(activation, parameters):
    parameters = {f"activation_{name}": value for name, value in parameters.items()}
    inputs = [floats(3, 4), Constant(floats(5, 4)), floats(5)]
    node = microsoft("FusedGemm", inputs, activation=activation, alpha=0.5, beta=2.0, transB=1, **parameters)
    node.matches_onnxruntime()


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in ("Relu", "Sigmoid", "Tanh")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("addend", [None, floats(2, 6, 3, 5)])
def test_fused_conv(activation, parameters, addend):
    microsoft(
        "FusedConv",
        [floats(2, 4, 6, 5), Constant(floats(6, 2, 3, 3)), Constant(floats(6)), addend],
        activation=activation,
        activation_params=parameters,
        group=2,
        pads=[1, 1, 1, 1],
        strides=[2, 1],
    ).matches_onnxruntime()


@pytest.mark.parametrize(
    ("op_type", "most"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
@pytest.mark.parametrize(
    ("shape", "skip"), [((2, 3, 20),) * 2, ((2, 3, 20), (1, 3, 20)), ((2, 3, 20), (3, 20)), ((3, 20),) * 2]
)
def test_skip_layer_norm(op_type, most, shape, skip):
    for count in range(1, most + 1):
        vectors = [Constant(floats(20, seed=seed)) for seed in range(count)]
        inputs = [floats(*shape), floats(*skip, seed=1), *vectors]
        microsoft(op_type, inputs, outputs=[0, 3], epsilon=0.01).matches_onnxruntime()


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_layer_norm_float16_does_not_overflow(op_type):
    inputs = [(x * 100).astype(np.float16) for x in (X, X[::-1], floats(20) / 100)]
    microsoft(op_type, inputs).matches_onnxruntime(**HALF)


def test_skip_layer_norm_statistics():
    total = X.astype(np.float64) * 2
    node = microsoft("SkipLayerNormalization", [X, X, floats(20)], outputs=[1, 2])
    node.gives(np.float32(total.mean(-1, keepdims=True)), np.float32(1 / total.std(-1, keepdims=True)))


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_norm(axis):
    inputs = [X, Constant(floats(*X.shape[axis:]))]
    node = partial(
        SingleNode, "", "SimplifiedLayerNormalization", inputs, version=21, axis=axis, epsilon=0.01
    )
    node().matches_onnxruntime()
    node(outputs=2).matches_onnxruntime()


@pytest.mark.parametrize("outputs", [1, 3])
def test_layer_norm_before_onnx_defined_it(outputs):
    inputs = [X, Constant(floats(20)), Constant(floats(20, seed=1))]
    SingleNode("", "LayerNormalization", inputs, version=11, outputs=outputs).matches_onnxruntime()


def embedding_inputs(segments=True, mask=None, positions=None):
    ids = integers(np.int32, 2, 4, low=0, high=9)
    tables = [Constant(floats(rows, 8)) for rows in (9, 6, 2)]
    segment_ids, tables[2] = (ids % 2, tables[2]) if segments else (None, None)
    return [ids, segment_ids, *tables, Constant(floats(8)), Constant(floats(8, seed=1)), mask, positions]


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("mask", [None, np.int32([[1, 1, 1, 0], [1, 0, 0, 0]])])
@pytest.mark.parametrize(
    "positions", [None, np.int32([[5, 0, 2, 2]]), np.int32([[5, 0, 2, 2], [1, 2, 3, 4]])]
)
def test_embed_layer_norm(segments, mask, positions):
    inputs = embedding_inputs(segments, mask, positions)
    microsoft("EmbedLayerNormalization", inputs, outputs=3).matches_onnxruntime()


def test_bad_inputs():
    microsoft("BiasGelu", [X, floats(3)]).fails("bias must have shape")
    microsoft("FusedGemm", [floats(3, 4), floats(4, 5)], activation="Cosine").fails("activation must be")
    microsoft("FusedConv", [floats(1, 1, 3), floats(1, 1, 2)], activation="Clip").fails("2 parameters")
    microsoft("SkipLayerNormalization", [X, X[:, :2], floats(20)]).fails("skip")
    microsoft("SkipSimplifiedLayerNormalization", [X, X, floats(1)]).fails("gamma")
    for position in (-1, 6):
        inputs = embedding_inputs(positions=np.int32([[0, 1, 2, position]]))
        microsoft("EmbedLayerNormalization", inputs).fails("position ids")
