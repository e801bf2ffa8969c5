"""What the runtime lacks is refused when the session is built, with a remedy."""

from functools import partial

import numpy as np
import pytest
from single_node import SingleNode, floats, integers

import onnx_light

microsoft = partial(SingleNode, "com.microsoft")
X, N = floats(2, 3, 8), np.int32([0])
BYTES, ONE = integers(np.uint8, 8, 8), np.float32(1)
EXPERTS = [X, floats(6, 2), BYTES[None], floats(1, 8), None, BYTES[None], floats(1, 8)]
GROUPS = {"num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        (
            "Attention",
            [X, floats(8, 24)],
            {"num_heads": 2, "do_rotary": 1},
            "do_rotary.*before onnxruntime's",
        ),
        ("MultiHeadAttention", [X, X, X, *[None] * 5, N], {"num_heads": 2}, "past_sequence_length.*separate"),
        (
            "GroupQueryAttention",
            [X, X, X, None, None, N, N],
            GROUPS | {"k_quant_type": "PER_TENSOR"},
            "of floats",
        ),
        (
            "RotaryEmbedding",
            [X, np.int64([0]), floats(9, 4), floats(9, 4)],
            {"scale": 2.0},
            "multiply the caches",
        ),
        ("MRotaryEmbedding", [X, X, X, X], {"is_packed_batching": 1}, "without paged attention"),
        ("MatMulNBits", [X, BYTES, ONE], {"K": 8, "N": 8, "block_size": 16, "weight_prepacked": 1}, "-e cpu"),
        ("MatMulIntegerToFloat", [BYTES, BYTES, ONE, ONE, BYTES[0]], {}, "per tensor"),
        ("FusedGemm", [X[0], X[0].T], {"activation": "Cosine"}, "before onnxruntime optimized it"),
        ("CDist", [X[0], X[1]], {"metric": "cosine"}, "without skl2onnx's option"),
        ("MoE", [X, floats(6, 2), X, None, X], {"use_sparse_mixer": 1}, "use_sparse_mixer.*torch.onnx"),
        ("QMoE", EXPERTS, {"quant_type": "fp4"}, "-e cpu"),
        ("QMoE", EXPERTS, {"fc2_expert_weight_bits": 3}, "to 2, 4 or 8 bits"),
        ("GatedAdd", [X, X, X, floats(8, 1)], {}, "gate_weight.*-e cpu"),
        (
            "LinearAttention",
            [X, X, X],
            {"q_num_heads": 1, "kv_num_heads": 1, "state_window": 2},
            "speculative",
        ),
        ("CausalConvWithState", [X, floats(3, 1, 2)], {"channels_last": 1}, "-e cpu"),
        ("BeamSearch", [N], {}, r"session\.state\(\)"),
        ("PagedAttention", [X], {}, "again for the CPU"),
        ("WordConvEmbedding", [N], {}, "register a kernel"),
    ],
)
def test_refusal(op_type, inputs, attributes, message):
    microsoft(op_type, inputs, **attributes).is_refused(message)


def test_a_model_saved_for_one_processor():
    SingleNode("com.microsoft.nchwc", "ReorderInput", [floats(1, 8, 2, 2)]).is_refused(
        "open the original model"
    )


def test_a_users_kernel_may_take_what_the_core_refuses():
    @onnx_light.kernel("CDist", "com.microsoft")
    def cityblock(a, b, *, metric):
        return np.abs(a[:, None] - b).sum(2)

    node = microsoft("CDist", [np.float32([[1, 2]]), np.float32([[4, 6]])], metric="cityblock")
    assert onnx_light.InferenceSession(node.model, kernels=[cityblock]).run(None, node.feeds)[0] == 7


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("FusedConv", {"pads": [1.0, 1.0]}, "'pads' must be INTS, and is FLOATS"),
        ("FusedConv", {"strides": 1}, "'strides' must be INTS, and is INT"),
        ("FusedConv", {"activation_params": ["a"]}, "'activation_params' must be FLOATS"),
        ("FusedGemm", {"activation_alpha": "a"}, "'activation_alpha' must be FLOAT"),
        ("Attention", {"qkv_hidden_sizes": [1.5]}, "'qkv_hidden_sizes' must be INTS"),
        ("QLinearAveragePool", {"kernel_shape": "2"}, "'kernel_shape' must be INTS"),
        ("NhwcMaxPool", {"kernel_shape": [2.0]}, "'kernel_shape' must be INTS"),
        ("MoE", {"swiglu_limit": [7.0]}, "'swiglu_limit' must be FLOAT"),
    ],
)
def test_an_attribute_of_another_type(op_type, attributes, message):
    microsoft(op_type, [X, X], **attributes).is_refused(message)
