import itertools

import numpy as np
import pytest
from graph_builder import Graph

import onnx_light

MS = {"domain": "com.microsoft"}
# batch, heads, key heads, new positions, past positions, head size
SIZES = [
    (1, 1, 1, 1, 0, 2),
    (2, 6, 2, 1, 300, 64),
    (1, 20, 1, 1, 130, 22),
    (2, 4, 2, 3, 140, 80),
    (2, 2, 1, 101, 400, 10),
]


def grouped(g, sizes, *, padding=0, packed=False, extra=(), turned=None, **attributes):
    batch, heads, shared, new, past, size = sizes
    widths = [heads + 2 * shared] if packed else [heads, shared, shared]
    qkv = [*(g.input((batch, new, n * size)) for n in widths), None, None][:3]
    caches = [g.input((batch, shared, past, size)) for _ in "kv"]
    lengths = np.maximum(past + new - 1 - padding * np.arange(batch), 0).astype(np.int32)
    tables = [g.normal(past + new, turned or size // 2) for _ in "cs"]
    inputs = *qkv, *caches, g.input(lengths), np.int32(past + new), *tables, *extra
    return g(
        "GroupQueryAttention", *inputs, outputs=3, num_heads=heads, kv_num_heads=shared, **MS, **attributes
    )


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(
    "options",
    [
        {"causal": 0},
        {"do_rotary": 1, "packed": True},
        {"do_rotary": 1, "rotary_interleaved": 1, "padding": 70},
        {"do_rotary": 1, "turned": 1, "local_window_size": 9, "padding": 2},
        {"softcap": 2.0, "smooth_softmax": 1, "scale": 0.3},
    ],
)
def test_group_query_attention(sizes, options):
    g = Graph()
    g.check(*grouped(g, sizes, **options), steps=["GroupQueryAttention"])


@pytest.mark.parametrize("sizes", SIZES)
def test_group_query_attention_with_positions_bias_sinks_and_norms(sizes):
    g, (batch, heads, _, new, past, size) = Graph(), sizes
    positions = g.random.integers(0, past + new, (batch, new))
    extra = (
        positions,
        g.normal(1, heads, new, past + new),
        g.normal(heads),
        None,
        None,
        g.normal(size),
        g.normal(size),
    )
    g.check(*grouped(g, sizes, extra=extra, do_rotary=1, softcap=5.0), steps=["GroupQueryAttention"])


@pytest.mark.parametrize("options", [{}, {"local_window_size": 150}])
@pytest.mark.parametrize("past", [3, 124, 380])
def test_eight_new_tokens_get_the_bits_that_each_gets_alone(past, options):
    """Checking guesses relies on it, in a model that rounds its activations to bytes."""
    g = Graph()
    together = g.session(*grouped(g, (1, 8, 2, 8, past, 32), **options)).run(None, g.feeds)
    new = [g.feeds[f"x{i}"] for i in range(3)]
    for token in range(8):
        one = Graph()
        session = one.session(*grouped(one, (1, 8, 2, 1, past + token, 32), **options))
        caches = [np.ascontiguousarray(cache[:, :, : past + token]) for cache in together[1:]]
        feeds = one.feeds | {f"x{i}": x for i, x in enumerate([*(x[:, [token]] for x in new), *caches])}
        np.testing.assert_array_equal(session.run(None, feeds)[0], together[0][:, [token]])


@pytest.mark.parametrize("length", [-1, 9, 2**31 - 1])
def test_lengths_outside_the_cache_are_refused(length):
    g = Graph()
    session = g.session(*grouped(g, (1, 2, 1, 2, 7, 4)))
    with pytest.raises(onnx_light.OnnxLightError, match="seqlens_k"):
        session.run(None, g.feeds | {"x5": np.int32([length])})


@pytest.mark.parametrize("sizes", [*SIZES, (0, 2, 1, 3, 4, 4), (1, 2, 1, 0, 4, 4)])
@pytest.mark.parametrize("mask", [None, "bool", "short", "lengths"])
def test_standard_attention(sizes, mask):
    batch, heads, shared, new, past, size = sizes
    for options in {"is_causal": 1}, {"softcap": 3.0, "left_window_size": 40, "right_window_size": 1}:
        g, keys = Graph(25), past + new
        q = g.input((batch, new, heads * size))
        k, v = (g.input((batch, keys if mask == "lengths" else new, shared * n)) for n in (size, size + 1))
        rest = [None, *(g.input((batch, shared, past, n)) for n in (size, size + 1))]
        if mask == "bool":
            rest[0] = g.input((g.normal(batch, 1, new, keys) > 0) & (np.arange(new) != 1)[:, None])
        elif mask == "short":
            rest[0] = g.input((new, keys // 2 + 1))
        elif mask == "lengths":
            rest = [None, None, None, g.input(np.arange(batch) * keys)]
        y = g("Attention", q, k, v, *rest, outputs=3, q_num_heads=heads, kv_num_heads=shared, **options)
        g.check(*y, steps=["Attention"])


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(sizes, causal):
    g, (batch, heads, _, new, past, size) = Graph(), sizes
    bias = g.normal(batch, 1, new, past + new)
    bias[0, 0, 0] = np.finfo(np.float32).min
    padding = (np.arange(past + new) % 3 != 1).astype(np.int32)[None].repeat(batch, 0)
    inputs = [
        *(g.input((batch, new, heads * size)) for _ in "qkv"),
        g.normal(3 * heads * size),
        padding,
        bias,
    ]
    inputs += [g.input((batch, heads, past, size)) for _ in "kv"]
    y = g("MultiHeadAttention", *inputs, outputs=3, num_heads=heads, unidirectional=causal, **MS)
    g.check(*y, steps=["MultiHeadAttention"])


def test_projecting_attention_is_rewritten():
    g = Graph()
    y = g("Attention", g.input((2, 5, 6)), g.normal(6, 24), g.normal(24), np.int32([5, 2]), num_heads=2, **MS)
    g.check(y, steps=["Linear", "MultiHeadAttention"])


def test_float16_attention_runs_natively():
    g = Graph()
    y = g(
        "MultiHeadAttention",
        *(g.input(g.normal(1, 5, 8).astype(np.float16)) for _ in "qkv"),
        num_heads=2,
        **MS,
    )
    g.check(y, steps=["Cast", "Cast", "Cast", "MultiHeadAttention", "Cast"], tolerance=1e-3)


@pytest.mark.parametrize("pairs", [1, 3, 4, 8, 13, 16, 37])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(pairs, interleaved):
    g, options = Graph(23), {"interleaved": interleaved, "rotary_embedding_dim": 2 * pairs}
    x, ids = g.normal(2, 5, 3 * (2 * pairs + 3)), g.input(np.arange(10).reshape(2, 5) % 7)
    x[0, 0, :2] = np.nan, np.inf
    tables = g.normal(9, pairs), g.normal(9, pairs)
    outputs = [
        g("RotaryEmbedding", g.input(x), *tables, ids, num_heads=3, **options),
        g(
            "RotaryEmbedding",
            g.input((2, 3, 5, 2 * pairs)),
            g.normal(2, 5, pairs),
            g.normal(2, 5, pairs),
            **options,
        ),
        g("RotaryEmbedding", g.input(x), [4], *tables, num_heads=3, **options, **MS),
    ]
    g.check(*outputs, steps=["RotaryEmbedding"] * 3)
    with pytest.raises(onnx_light.OnnxLightError, match="position_ids must be from 0 to 8"):
        g.session(*outputs).run(None, g.feeds | {ids: np.full((2, 5), 9)})


def rotated(g, x, cos, sin, form="slices"):
    if form == "split":
        low, high = g("Split", x, outputs=2, axis=-1, num_outputs=2)
    else:
        low, high = g("Slice", x, [0], [4], [3]), g("Slice", x, [4], [2**63 - 1], [-1], [1])
    if form == "halves":
        first, second = (
            g("Sub", g("Mul", low, cos), g("Mul", high, sin)),
            g("Add", g("Mul", sin, low), g("Mul", high, cos)),
        )
        return g("Concat", first, second, axis=3)
    parts = {"unswapped": (low, high), "twice": (high, high)}.get(form, (high, low))
    swapped = g("Concat", g("Neg", parts[0]), parts[1], axis=-1)
    return g("Add", g("Mul", x, cos), g("Mul", swapped, sin))


@pytest.mark.parametrize("form", ["slices", "split", "halves", "unswapped", "twice"])
@pytest.mark.parametrize("outer", [(5,), (2, 1, 5), (1, 3, 1)])
@pytest.mark.parametrize("transposed", [False, True])
def test_spelled_out_rotation(form, outer, transposed):
    g = Graph()
    x = g.input((1, 5, 24) if transposed else (1, 3, 5, 8))
    x = g("Transpose", g("Reshape", x, [1, 5, 3, 8]), perm=[0, 2, 1, 3]) if transposed else x
    tables = (g.input((*outer, 4 if form == "halves" else 8)) for _ in "cs")
    assert ("Rotate" in g.check(rotated(g, x, *tables, form))) == (form not in ("unswapped", "twice"))


@pytest.mark.parametrize(("new", "past"), [(1, 200), (40, 0), (3, 5)])
@pytest.mark.parametrize("flattened", [False, True])
@pytest.mark.parametrize("mask_reads_keys", [False, True])
def test_a_decoder_layer(new, past, flattened, mask_reads_keys):
    g, total = Graph(), new + past
    cos, sin = g.input((2, 1, new, 8)), g.input((2, 1, new, 8))
    q, k, v = (
        g("Transpose", g("Reshape", g.input((2, new, 8 * n)), [0, 0, n, 8]), perm=[0, 2, 1, 3])
        for n in (6, 2, 2)
    )
    q, k = rotated(g, q, cos, sin), rotated(g, k, cos, sin)
    presents = [g("Concat", g.input((2, 2, past, 8)), x, axis=-2) for x in (k, v)]
    k, v = (
        g("Reshape", g("Expand", g("Unsqueeze", x, [2]), [2, 2, 3, total, 8]), [2, 6, total, 8])
        for x in presents
    )
    if flattened:
        k = g("Reshape", g("Transpose", g("Reshape", k, [12, total, 8]), perm=[0, 2, 1]), [2, 6, 8, total])
    else:
        k = g("Transpose", k, perm=[0, 1, 3, 2])
    mask = g("ReduceMax", presents[0]) if mask_reads_keys else g.input((new, total))
    y = g("MatMul", g("Softmax", g("Add", g("MatMul", q, k), mask)), v)
    y = g("Reshape", g("Transpose", y, perm=[0, 2, 1, 3]), [2, new, 48])
    steps = g.check(y, *presents, steps=None if mask_reads_keys else ["Rotate", "Rotate", "FusedAttention"])
    assert "Expand" not in steps


def swapped_as_dynamo_does(g, x, **attributes):
    shape = g("Shape", x)
    batch, rows, columns = (
        g("Slice", shape, [a], [b]) for a, b in ((-(2**63), -2), (-2, -1), (-1, 2**63 - 1))
    )
    flat = g("Transpose", g("Reshape", x, g("Concat", [-1], rows, columns, axis=0)), perm=[0, 2, 1])
    return g("Reshape", flat, g("Concat", batch, columns, rows, axis=0), **attributes)


@pytest.mark.parametrize(("new", "past"), [(1, 200), (40, 0)])
def test_a_decoder_layer_with_named_sizes_keeps_its_cache_in_the_attention(new, past):
    g = Graph()
    q, k, v = (g.input((2, heads, new, 8), ["batch", heads, "new", 8]) for heads in (6, 2, 2))
    presents = [g("Concat", g.input((2, 2, past, 8), ["batch", 2, "past", 8]), x, axis=-2) for x in (k, v)]
    batch, total = g("Shape", q, end=1), g("Shape", presents[0], start=2, end=3)
    wide, merged = (g("Concat", batch, heads, total, [8], axis=0) for heads in ([2, 3], [6]))
    k, v = (g("Reshape", g("Expand", g("Unsqueeze", x, [2]), wide), merged, allowzero=1) for x in presents)
    y = g("MatMul", g("Softmax", g("MatMul", q, swapped_as_dynamo_does(g, k))), v)
    g.check(y, *presents, steps=["FusedAttention"])


@pytest.mark.parametrize("literal", [0, 1])
@pytest.mark.parametrize("dims", [["a", 3, "c", 5], ["a", "b", "c", "d"], ["a", 3, 4, "d", "e"]])
def test_a_flattened_swap_means_the_same_with_empty_axes(dims, literal):
    g, sizes = Graph(), [2, 3, 4, 5, 6][: len(dims)]
    y = swapped_as_dynamo_does(g, g.input(tuple(sizes), dims), allowzero=literal)
    plain, optimized = g.session(y, optimize=False), g.session(y)
    assert ([step.op_type for step in optimized.explain()] == ["Transpose"]) == (
        "b" not in dims or bool(literal)
    )
    choices = [(size, 0) if isinstance(dim, str) else (size,) for size, dim in zip(sizes, dims, strict=True)]
    for shape in itertools.product(*choices):
        feeds = {"x0": g.normal(*shape)}
        try:
            (expected,) = plain.run(None, feeds)
        except onnx_light.OnnxLightError:
            assert 0 in shape
        else:
            np.testing.assert_array_equal(optimized.run(None, feeds)[0], expected, strict=True)


def test_tied_embeddings():
    g = Graph()
    table = g("Identity", g.normal(301, 37))
    y = g("MatMul", g("Gather", table, g.input(np.array([[5, 300, 0]]))), g("Transpose", table))
    assert g.check(y) == ["Gather", "Linear"]
    assert g.check(y, libraries=["onnx_light"]) == ["Gather", "MatMul"]


@pytest.mark.parametrize("shape", [(2, 3, 1), (4, 2), (3,), (0, 2)])
def test_gather_nd(shape):
    g = Graph()
    x, indices = g.input((3, 4, 5)), g.input(g.random.integers(-3, 3, shape))
    y, picked = g("GatherND", x, indices), np.moveaxis(g.feeds[indices], -1, 0)
    g.check(y, expected=[np.asarray(g.feeds[x][tuple(picked)])], tolerance=0)
    assert g.session(y).explain()[0].native
    if picked.size:
        with pytest.raises(onnx_light.OnnxLightError, match="out of range"):
            g.session(y).run(None, g.feeds | {indices: np.full(shape, 3)})
