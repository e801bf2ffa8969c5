from functools import partial

import numpy as np
import pytest
from single_node import Constant, SingleNode, floats, integers

from onnx_light import DType

microsoft = partial(SingleNode, "com.microsoft")
HALF = {"rtol": 4e-3, "atol": 4e-3}


def caches(pairs, rows=40, dtype=np.float32):
    angles = floats(rows, pairs) * 3
    return [Constant(np.cos(angles).astype(dtype)), Constant(np.sin(angles).astype(dtype))]


def masks(keys, length=3):
    """Every form of padding mask for a batch of two; each leaves the first key visible."""
    raw = integers(np.int32, 2, length, keys, low=0, high=2)
    raw[..., 0] = 1
    return [None, np.int32([keys, 2]), raw[:, 0], raw]


@pytest.mark.parametrize("mask", [*masks(3), np.int32([3, 2, 1, 0]), np.ones((2, 1), np.int32)])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(mask, causal):
    inputs = [floats(2, 3, 6), Constant(floats(6, 24) / 2), Constant(floats(24)), mask]
    # onnxruntime and we both lower padding by 10000, which costs float32 three digits on a row of it.
    atol = 2e-3 if causal and mask is not None and mask.shape == (4,) else 1e-5
    microsoft("Attention", inputs, num_heads=2, unidirectional=causal).matches_onnxruntime(atol=atol)


@pytest.mark.parametrize("mask", masks(7))
def test_attention_with_a_past(mask):
    inputs = [floats(2, 3, 6), Constant(floats(6, 24) / 2), floats(24), mask, floats(2, 2, 2, 4, 4)]
    microsoft("Attention", inputs, outputs=2, num_heads=2, unidirectional=1, scale=0.3).matches_onnxruntime()


def test_attention_with_a_bias_and_narrower_values():
    inputs = [floats(2, 3, 6), floats(6, 20) / 2, floats(20), masks(3)[2], None, floats(1, 2, 3, 3)]
    node = microsoft("Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 4], mask_filter_value=-2.0)
    node.matches_onnxruntime()


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [*masks(3)[1:], np.int32([[0, 1, 1], [0, 0, 0]])])
def test_padding_may_be_lowered_by_infinity(mask, causal):
    attributes = {"num_heads": 2, "mask_filter_value": -np.inf, "unidirectional": causal}
    inputs = [floats(2, 3, 6), Constant(floats(6, 24) / 2), Constant(floats(24)), mask]
    microsoft("Attention", inputs, **attributes).matches_onnxruntime()
    inputs = [*(floats(2, 3, 8, seed=seed) for seed in range(3)), None, mask]
    microsoft("MultiHeadAttention", inputs, **attributes).matches_onnxruntime()


def test_attention_reads_its_part_of_a_mask_of_rank_4():
    def node(mask):
        inputs = [floats(2, 3, 6), floats(6, 24) / 2, floats(24), mask, floats(2, 2, 2, 4, 4)]
        return microsoft("Attention", inputs, outputs=2, num_heads=2)

    mask = masks(9, 9)[3]
    node(mask[:, None]).gives(*node(mask[:, 4:7, :7].copy()).peer())


@pytest.mark.parametrize("mask", masks(5))
@pytest.mark.parametrize("bias", [None, floats(20)])
def test_multi_head_cross_attention(mask, bias):
    inputs = [floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 4), bias, mask, floats(2, 1, 3, 5)]
    microsoft("MultiHeadAttention", inputs, num_heads=2).matches_onnxruntime()


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("past", [0, 4])
def test_multi_head_attention_with_a_past(length, past):
    inputs = [floats(2, length, 8, seed=seed) for seed in range(3)] + [floats(24), None, None]
    inputs += [floats(2, 2, past, 4, seed=seed) for seed in range(2)]
    microsoft("MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=1).matches_onnxruntime()


def test_multi_head_attention_on_cached_keys_shows_its_scores():
    inputs = [floats(2, 3, 8), floats(2, 2, 5, 4), floats(2, 2, 5, 4, seed=1), floats(24), masks(5)[2]]
    microsoft(
        "MultiHeadAttention", inputs, outputs=[0, 3], output_type=DType.FLOAT, num_heads=2, scale=0.7
    ).matches_onnxruntime()


def test_multi_head_attention_packed():
    q, k, v = (floats(2, 3, 8, seed=seed) for seed in range(3))
    (expected,) = microsoft("MultiHeadAttention", [q, k, v], num_heads=2).peer()
    packed = np.stack([x.reshape(2, 3, 2, 4) for x in (q, k, v)], axis=3)
    microsoft("MultiHeadAttention", [packed], num_heads=2).gives(expected)
    microsoft("MultiHeadAttention", [q, packed[:, :, :, 1:].copy()], num_heads=2).gives(expected)


def test_a_long_sequence_is_done_in_parts():
    inputs = [floats(1, 1100, 16, seed=seed) for seed in range(3)]
    microsoft("MultiHeadAttention", inputs, num_heads=4, unidirectional=1).matches_onnxruntime()


def test_attention_refuses_what_it_cannot_do():
    inputs = [floats(2, 3, 6), floats(6, 24), floats(24)]
    microsoft("Attention", inputs, num_heads=2, do_rotary=1).fails("do_rotary is not supported")
    microsoft("Attention", inputs, num_heads=3).fails("heads")
    microsoft("Attention", [*inputs, np.int32([1, 1, 1])], num_heads=2).fails("mask of shape")
    q = floats(2, 3, 8)
    microsoft("MultiHeadAttention", [q, q, q[:, :2]], num_heads=2).fails("do not fit")
    microsoft("MultiHeadAttention", [q, q, q, *[None] * 5, np.int32([0])], num_heads=2).fails("not supported")


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([4]), np.int64([[0, 5, 2], [7, 7, 39]])])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 16), 4, {}),
        ((2, 2, 3, 8), 4, {}),
        ((2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 2, 3, 8), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(interleaved, positions, shape, pairs, attributes):
    inputs = [floats(*shape), positions, *caches(pairs)]
    microsoft("RotaryEmbedding", inputs, interleaved=interleaved, **attributes).matches_onnxruntime()


@pytest.mark.parametrize("start", [-1, 38])
def test_rotary_positions_must_be_in_the_cache(start):
    microsoft("RotaryEmbedding", [floats(2, 3, 16), np.int64([start]), *caches(4)]).fails("position")


def grouped(ends, length, past, *extra, packed=False, pairs=8, dtype=np.float32, total=None, **attributes):
    """Four query heads on two key heads of size 16; `ends` are the lengths after this step."""
    batch = len(ends)
    q, k, v = (floats(batch, length, width, seed=i, dtype=dtype) for i, width in enumerate((64, 32, 32)))
    inputs = [np.concatenate([q, k, v], axis=2), None, None] if packed else [q, k, v]
    inputs += [None if past is None else floats(batch, 2, past, 16, seed=i, dtype=dtype) for i in range(2)]
    inputs += [np.int32(ends) - 1, np.int32(total or max(ends))]
    inputs += caches(pairs, dtype=dtype) if attributes.get("do_rotary") else [None, None]
    attributes = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2} | attributes
    return microsoft("GroupQueryAttention", [*inputs, *extra], **attributes)


STEPS = {
    "prompt": ([5, 5], 5, None),
    "prompt, empty past": ([5], 5, 0),
    "prompt, spare rows": ([5], 5, 9),
    "token": ([7], 1, 6),
    "ragged tokens": ([7, 3], 1, 6),
    "token, spare rows": ([4, 6], 1, 12),
    "chunk": ([9], 3, 6),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"packed": True, "do_rotary": 1, "scale": 0.2},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 1.5, "smooth_softmax": 1},
        {"causal": 0},
    ],
)
def test_group_query_attention(step, attributes):
    grouped(*STEPS[step], **attributes).matches_onnxruntime()


def filled(counts, length, ends, rows):
    """The parts of the three outputs that are not padding."""
    cache = np.repeat((np.arange(rows) < np.c_[ends])[:, None], 2, axis=1)
    return [np.arange(length) < np.c_[counts], cache, cache]


def test_group_query_attention_on_padded_prompts():
    grouped([5, 2], 5, None, do_rotary=1).matches_onnxruntime(where=filled([5, 2], 5, [5, 2], 5))


@pytest.mark.parametrize("step", ["prompt", "ragged tokens", "chunk"])
@pytest.mark.parametrize("qk_output", [1, 2])
def test_group_query_attention_with_positions_bias_and_sinks(step, qk_output):
    ends, length, past = STEPS[step]
    positions = integers(np.int64, len(ends), length, low=0, high=30)
    extra = [positions, floats(len(ends), 1, length, max(ends)), floats(4)]
    node = grouped(ends, length, past, *extra, do_rotary=1, softcap=2.0, qk_output=qk_output, outputs=4)
    node.matches_onnxruntime()


def test_group_query_attention_float16():
    grouped([9], 3, 6, dtype=np.float16, do_rotary=1).matches_onnxruntime(**HALF)


def test_group_query_attention_on_padded_chunks():
    counts = np.int32([3, 1, 0])
    node = grouped([7, 3, 4], 3, 10, *[None] * 7, counts, total=10, do_rotary=1)
    node.matches_onnxruntime(where=filled(counts, 3, [7, 3, 4], 10))


@pytest.mark.parametrize(
    ("end", "length"), [(2, 1), (6, 1), (7, 1), (9, 1), (10, 1), (11, 4), (8, 8), (20, 9)]
)
@pytest.mark.parametrize("has_bias", [False, True])
def test_group_query_attention_with_a_windowed_cache(end, length, has_bias):
    bias = floats(1, 4, length, end) if has_bias else None
    node = grouped([end], length, 6, None, bias, local_window_size=4, sliding_window_cache=1, do_rotary=1)
    resident = end if end <= 6 else end - 3 * -(-(end - 6) // 3)
    node.matches_onnxruntime(where=filled([length], length, [resident], 6))


@pytest.mark.parametrize("ends", [(5, 6), (7, 3), (20, 13), (8, 9)])
@pytest.mark.parametrize("length", [1, 2])
def test_sequences_drop_rows_of_a_windowed_cache_at_their_own_times(ends, length):
    node = grouped(list(ends), length, 6, local_window_size=4, sliding_window_cache=1, do_rotary=1)
    resident = [end if end <= 6 else end - 3 * -(-(end - 6) // 3) for end in ends]
    node.gives(*node.run(["onnx_light"]), where=filled([length] * 2, length, resident, 6))


def test_group_query_attention_on_the_cache_of_another_layer():
    inputs = grouped([6], 2, 6, do_rotary=1).inputs
    inputs[1] = inputs[2] = floats(1, 0, 32)
    microsoft(
        "GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1
    ).matches_onnxruntime()


def test_group_query_attention_normalises_heads():
    weights = [floats(16), floats(16, seed=1)]
    node = grouped([9], 3, 6, *[None] * 5, *weights, do_rotary=1, k_norm_epsilon=0.5)
    inputs = node.inputs[:9]
    for index, epsilon in enumerate((1e-6, 0.5)):
        x = inputs[index].reshape(1, 3, -1, 16)
        x = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon) * weights[index]
        inputs[index] = x.reshape(1, 3, -1)
    plain = microsoft("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)
    node.gives(*plain.peer())


def test_group_query_attention_checks_its_lengths():
    grouped([9], 1, 6).fails("past tokens")
    grouped([9], 1, 8, total=4).fails("seqlens_k")
    grouped([-3], 1, 8, total=4).fails("seqlens_k")
    grouped([41], 1, 40, do_rotary=1).fails("position")
    grouped([7], 1, 6, None, floats(1, 1, 1, 5)).fails("attention_bias")
    grouped([7], 1, 6, kv_num_heads=3).fails("cannot share")
    grouped([7], 1, 6, k_quant_type="PER_TENSOR").fails("quantised key-value cache")
