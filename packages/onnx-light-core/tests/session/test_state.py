import copy
import pickle

import numpy as np
import onnx
import pytest

import onnx_light
from onnx_light._plan.builder import Variant

HEADER = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
CACHE = ", ".join(f"float[batch, 2, past, {{size}}] past_key_values.0.{part}" for part in ("key", "value"))
PRESENT = "float[batch, 2, total, {size}] present.0.key, float[batch, 2, total, {size}] present.0.value"
EMBED = """
    x = Add(tokens, places)
    k = MatMul(x, wk)
    v = MatMul(x, wv)
"""
MASK = """
    axes = Constant<value_ints = [1, 2]>()
    seen = Cast<to = 9>(attention_mask)
    mask = Unsqueeze(seen, axes)
"""
KV = "past_key_values.0.key, past_key_values.0.value"
# Each gives `y`, from `x`, `k` and `v`.
DECODERS = {
    "attention": (
        CACHE.format(size=4),
        PRESENT.format(size=4),
        f"""{MASK}
        y, present.0.key, present.0.value =
            Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(x, k, v, mask, {KV})""",
    ),
    "grouped": (
        CACHE.format(size="size"),
        PRESENT.format(size="size"),
        f"""one = Constant<value_ints = [1]>()
        sums = ReduceSum<keepdims = 0>(attention_mask, one)
        lasts = Sub(sums, one)
        lengths = Cast<to = 6>(lasts)
        width = Shape<start = 1>(attention_mask)
        longest = Cast<to = 6>(width)
        y, present.0.key, present.0.value =
            com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
                x, k, v, {KV}, lengths, longest)""",
    ),
    "stacked": (  # as GPT-2's older exports
        "float[2, batch, 2, past, 4] past_0",
        "float[2, batch, 2, total, 4] present_0",
        """mask = Cast<to = 6>(attention_mask)
        y, present_0 =
            com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, wqkv, "", mask, past_0)""",
    ),
}
STACKED_AGAIN = f"""{MASK}
    y, keys, values =
        Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(x, k, v, mask, past_k, past_v)
    lifted_keys = Unsqueeze(keys, first)
    lifted_values = Unsqueeze(values, first)
    present_0 = Concat<axis = 0>(lifted_keys, lifted_values)"""
UNSTACKINGS = {
    "gathered": """zero = Constant<value_int = 0>()
        one = Constant<value_int = 1>()
        past_k = Gather(past_0, zero)
        past_v = Gather(past_0, one)""",
    "split": """upper, lower = Split<num_outputs = 2>(past_0)
        past_k = Squeeze(upper, first)
        past_v = Squeeze(lower, first)""",
}
for name, unstacking in UNSTACKINGS.items():
    body = f"first = Constant<value_ints = [0]>() {unstacking} {STACKED_AGAIN}"
    DECODERS[name] = *DECODERS["stacked"][:2], body
WEIGHTS = {
    "words": (11, 8),
    "order": (200, 8),
    "wk": (8, 8),
    "wv": (8, 8),
    "wqkv": (8, 24),
    "gain": (8,),
    "head": (8, 11),
}
TOKENS = np.random.default_rng(0).integers(0, 11, (2, 150))


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


def decoder(kind="attention", ending="logits = MatMul(normal, head)", **options):
    pasts, presents, body = DECODERS[kind]
    text = f"""decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask,
                        int64[batch, new] position_ids, {pasts})
        => (float[batch, new, 11] logits, {presents}) {{
        tokens = Gather(words, input_ids)
        places = Gather(order, position_ids)
        {EMBED} {body}
        hidden = Add(x, y)
        normal = LayerNormalization(hidden, gain)
        {ending}
    }}"""
    for name in *KV.split(", "), "present.0.key", "present.0.value":
        text = text.replace(name, f'"{name}"')
    model, random = parse(text), np.random.default_rng(1)
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32) / 2, name)
        )
    return onnx_light.InferenceSession(model, **options)


def whole(session, tokens):
    """The logits from one plain run."""
    feeds = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "position_ids": np.indices(tokens.shape)[1],
    }
    for past in session.get_inputs()[3:]:
        feeds[past.name] = np.zeros((2, len(tokens), 2, 0, 4)[-len(past.shape) :], np.float32)
    return session.run(None, feeds)[0]


def close(got, wanted):
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, atol=2e-5)


@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize("options", [{}, {"libraries": ["onnx_light"]}, {"optimize": False}])
@pytest.mark.parametrize("last_logits", [False, True])
def test_steps_equal_one_run(kind, options, last_logits):
    session = decoder(kind, **options)
    expected, state = whole(session, TOKENS), session.state(last_logits=last_logits)
    for batch in 2, 1:
        for count in 5, 1, 1, 20, 1, 100, 1, 3:
            start, end = state.length, state.length + count
            (logits,) = state.run({"input_ids": TOKENS[:batch, start:end]})
            close(logits, expected[:batch, end - 1 if last_logits else start : end])
        assert state.length == 132
        state.reset()


@pytest.mark.parametrize("kind", DECODERS)
def test_failed_runs_and_copies_leave_the_state_alone(kind):
    ending = """early = MatMul(normal, head)
        ten = Constant<value = float[10, 1] {1, 1, 1, 1, 1, 1, 1, 1, 1, 1}>()
        scale = Gather(ten, input_ids)
        logits = Mul(early, scale)"""
    session = decoder(kind, ending)
    tokens = TOKENS[:1, :9] % 10
    state, expected = session.state(), whole(session, tokens)
    for i in range(9):
        with pytest.raises(onnx_light.OnnxLightError, match="10"):
            state.run({"input_ids": [[10]]})  # fails after the cache has grown
        fork = copy.copy(state)
        close(state.run({"input_ids": tokens[:, i : i + 1]})[0], expected[:, i : i + 1])
        other = np.append(tokens[:, :i], [[3]], 1)
        close(fork.run({"input_ids": [[3]]})[0], whole(session, other)[:, -1:])


def test_left_padding_is_remembered():
    session = decoder()
    state, mask = session.state(last_logits=True), np.array([[1, 1, 1, 1], [0, 0, 1, 1]])
    state.run({"input_ids": TOKENS[:, :4], "attention_mask": mask})
    mask[:] = 0
    close(state.run({"input_ids": TOKENS[:, 4:6]})[0][1:], whole(session, TOKENS[1:, 2:6])[:, -1:])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))])
@pytest.mark.parametrize("kind", DECODERS)
def test_deep_copies_and_pickles_go_on_independently(kind, duplicate):
    session = decoder(kind)
    state, expected = session.state(last_logits=True), whole(session, TOKENS[:, :6])
    state.run({"input_ids": TOKENS[:, :5]})
    other = duplicate(state)
    state.run({"input_ids": TOKENS[:, 9:12]})
    close(other.run({"input_ids": TOKENS[:, 5:6]})[0], expected[:, -1:])
    assert (state.length, other.length) == (8, 6)


@pytest.mark.parametrize("options", [{}, {"libraries": ["onnx_light"]}, {"optimize": False}])
@pytest.mark.parametrize(
    ("masks", "refused"),
    [
        (["0011"], True),
        (["1011"], True),
        (["1111", "01"], True),
        (["1111", "10"], True),
        (["1111", "01111"], True),
        (["1100", "11111"], True),
        (["1100", "1", "1"], False),
        (["1100", "11", "1100111"], False),
        (["1111", "11001", "1"], False),
    ],
)
def test_a_mask_that_is_only_counted_is_refused_or_right(masks, refused, options):
    """The first sequence has these masks, and the second has no padding."""
    session = decoder("grouped", **options)
    state, shown = session.state(), np.zeros(0, bool)

    def run(digits):
        nonlocal shown
        mask = np.array([list(map(int, digits)), [1] * len(digits)])
        covers_all = len(digits) > state.length > 0
        shown = mask[0] == 1 if covers_all else np.append(shown, mask[0] == 1)
        return state.run({"input_ids": TOKENS[:, state.length : len(shown)], "attention_mask": mask})[0]

    for digits in masks[:-1]:
        run(digits)
    if refused:
        with pytest.raises(onnx_light.OnnxLightError, match="only counts the mask's ones"):
            run(masks[-1])
    else:
        logits, tokens = run(masks[-1]), TOKENS[:, : len(shown)]
        close(logits[:1, -1], whole(session, tokens[:1, shown])[:, -1])
        close(logits[1:, -1], whole(session, tokens[1:])[:, -1])


@pytest.mark.parametrize(
    ("ending", "rows"),
    [
        ("logits = MatMul(normal, head)", 1),
        ("raw = MatMul(normal, head)\n logits = Softmax<axis = 1>(raw)", 6),
        ("raw = MatMul(normal, head)\n over = Softmax<axis = 1>(raw)\n logits = Add(raw, over)", 6),
    ],
)
def test_last_logits_computes_only_what_it_must(ending, rows):
    session = decoder(ending=ending, libraries=["onnx_light"])
    state = session.state(last_logits=True)
    close(state.run({"input_ids": TOKENS[:, :6]})[0], whole(session, TOKENS[:, :6])[:, -1:])
    feeds = {
        "input_ids": TOKENS[:, :6],
        "attention_mask": np.ones((2, 6), np.int64),
        "position_ids": TOKENS[:, :6],
    }
    feeds |= {name: np.zeros((2, 2, 0, 4), np.float32) for name in KV.split(", ")}
    seen = {}
    session.engine.execute(
        state._variant(True),
        feeds,
        on_step=lambda plan, i, _, ys: seen.update({plan.steps[i].op_type: ys[0].shape}),
    )
    assert seen["LayerNormalization"] == (2, rows, 8)


def test_last_logits_takes_over_the_first_plan():
    session = decoder()
    expected = whole(session, TOKENS[:, :6])[:, -1:]
    state = session.state(last_logits=True)
    (plan,) = session.engine.further_plans.values()
    taken = {id(choice.prepared) for choice in session.engine.plan.choices}
    new = [
        step.op_type for step, c in zip(plan.steps, plan.choices, strict=True) if id(c.prepared) not in taken
    ]
    assert set(new) == {"Slice"}
    close(state.run({"input_ids": TOKENS[:, :6]})[0], expected)


def test_the_most_recently_used_plans_stay():
    session = decoder()
    names = ["tokens", "places", "x", "k", "v", "seen", "mask", "y", "hidden", "normal"]
    plans = [session.engine.plan_for(Variant(outputs=(name,))) for name in names[:8]]
    assert session.engine.plan_for(Variant(outputs=("tokens",))) is plans[0]
    for name in names[8:]:
        session.engine.plan_for(Variant(outputs=(name,)))
    assert {variant.outputs[0] for variant in session.engine.further_plans} == set(names) - {"places", "x"}


def test_a_mapping_and_state_of_fixed_size():
    text = """sum (float[n, 2] x, float[n, 2] h) => (float[n, 2] next, float[n, 2] y) {
        next = Add(x, h)
        y = Neg(next)
    }"""
    session = onnx_light.InferenceSession(parse(text))
    state, x, start = (
        session.state({"h": "next"}),
        np.ones((3, 2), np.float32),
        np.full((3, 2), 10, np.float32),
    )
    assert [state.run(feeds)[0][2, 1] for feeds in ({"x": x}, {"x": x}, {"x": x, "h": start}, {"x": x})] == [
        -1,
        -2,
        -11,
        -12,
    ]
    assert (x == 1).all() and (start == 10).all()
    for pairs, message in (
        (None, "no past"),
        ({"g": "next"}, "no input 'g'"),
        ({"h": "nxt"}, "no output 'nxt'"),
        ([1], "must map"),
    ):
        with pytest.raises(onnx_light.OnnxLightError, match=message):
            session.state(pairs)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"input_ids": [[1]]}, "holds 2 sequences"),
        (
            {"input_ids": [[1], [2]], "attention_mask": [[1, 1], [1, 1]]},
            "must cover 1 new positions or all 4",
        ),
        ({"input_ids": [[1.5], [2]]}, "input 'input_ids'"),
        ({"input_ids": [[1], [2]], "mask": 1}, "no input 'mask'"),
        ({}, "lack 'input_ids'"),
        (None, "must map"),
    ],
)
def test_bad_feeds(feeds, message):
    state = decoder().state()
    state.run({"input_ids": TOKENS[:, :3]})
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        state.run(feeds)
    assert state.length == 3


@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize("options", [{}, {"libraries": ["onnx_light"]}])
def test_dropped_positions_leave_no_trace_and_spare_a_copy(kind, options):
    session = decoder(kind, **options)
    expected, state = whole(session, TOKENS[:, :12]), session.state()
    for start in range(0, 12, 3):
        wrong = (TOKENS[:, start + 1 : start + 5] + 1) % 11
        fed = np.concatenate([TOKENS[:, start : start + 1], wrong], 1)
        state.run({"input_ids": fed})
        fork = copy.copy(state)
        state.drop(4)
        assert state.length == start + 1
        close(
            state.run({"input_ids": TOKENS[:, start + 1 : start + 3]})[0], expected[:, start + 1 : start + 3]
        )
        forked = np.concatenate([TOKENS[:, :start], fed, TOKENS[:, :1]], 1)
        close(fork.run({"input_ids": TOKENS[:, :1]})[0], whole(session, forked)[:, -1:])
    for count in -1, 13, 1.0:
        with pytest.raises(onnx_light.InputError, match="from 0 to 12"):
            state.drop(count)


@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize("options", [{}, {"libraries": ["onnx_light"]}, {"optimize": False}])
def test_a_float16_cache_is_half_the_size_and_only_rounds(kind, options):
    session = decoder(kind, **options)
    expected, state = whole(session, TOKENS), session.state(cache_dtype="float16")
    for count in 5, 1, 1, 20, 1, 100, 1, 3:
        start, end = state.length, state.length + count
        (logits,) = state.run({"input_ids": TOKENS[:, start:end]})
        np.testing.assert_allclose(logits, expected[:, start:end], atol=1e-2)
    assert {cache.dtype for cache in state.__getstate__()["values"].values()} == {np.dtype(np.float16)}
    restored = pickle.loads(pickle.dumps(state))
    close(restored.run({"input_ids": TOKENS[:, :1]})[0], state.run({"input_ids": TOKENS[:, :1]})[0])


@pytest.mark.parametrize("kind", ["stacked", *UNSTACKINGS])
def test_a_stacked_cache_is_neither_taken_apart_nor_stacked_again(kind):
    session = decoder(kind)
    session.state()
    (plan,) = session.engine.further_plans.values()
    assert [value.name for value in plan.inputs[-2:]] == ["past_0[0]", "past_0[1]"]
    assert all(value.rank < 5 for node in plan.nodes for value in node.outputs)


@pytest.mark.parametrize("kind", ["stacked", *UNSTACKINGS])
def test_a_stacked_cache_is_fed_and_pickled_whole(kind):
    session = decoder(kind)
    first, second = session.state(), session.state()
    first.run({"input_ids": TOKENS[:, :5]})
    cache = first.__getstate__()["values"]["past_0"]
    assert cache.shape == (2, 2, 2, 5, 4)
    (logits,) = second.run({"input_ids": TOKENS[:, 5:6], "past_0": cache})
    close(logits, whole(session, TOKENS[:, :6])[:, 5:])
    assert second.length == 6
