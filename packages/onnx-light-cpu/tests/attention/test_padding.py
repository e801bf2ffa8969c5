"""An encoder that skips its padding gives what one that computes it does, for any mask."""

import pickle

import numpy as np
import pytest
from graph_builder import Graph, assert_close

import onnx_light
from onnx_light import tools

WIDTH, HEADS = 16, 2
LOWEST = float(np.finfo(np.float32).min)
MASKS = {
    "right": [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 0, 0, 0, 0]],
    "left": [[0, 0, 1, 1, 1], [0, 0, 0, 0, 1]],
    "holes": [[1, 0, 1, 0, 1], [0, 1, 1, 0, 0]],
    "empty row": [[1, 1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]],
    "no padding": [[1, 1, 1], [1, 1, 1]],
    "one token": [[1], [0]],
}
any_mask = pytest.mark.parametrize("mask", MASKS.values(), ids=list(MASKS))


class Encoder(Graph):
    def __init__(self, mask, *, hiding=LOWEST, norm_first=False, square_mask=False):
        super().__init__()
        self.mask = np.array(mask, np.int64)
        x = self.input((*self.mask.shape, WIDTH), ["batch", "length", WIDTH])
        self.flags = self.input(self.mask, ["batch", "length"])
        lifted = self("Cast", self("Unsqueeze", self.flags, [1, 2]), to=1)
        if square_mask:
            lifted = self("Expand", lifted, self("Shape", self("Transpose", lifted, perm=[0, 1, 3, 2])))
        bias = self("Mul", self("Sub", 1.0, lifted), hiding)
        for _ in range(2):
            for block in (
                (lambda h: self.attend(h, bias)),
                (lambda h: self.dense(self("Gelu", self.dense(h)))),
            ):
                x = self("Add", x, block(self.norm(x))) if norm_first else self.norm(self("Add", x, block(x)))
        self.tokens = x

    def dense(self, x, units=WIDTH):
        return self("Add", self("MatMul", x, self.normal(WIDTH, units, scale=0.3)), self.normal(units))

    def norm(self, x):
        return self("LayerNormalization", x, self.normal(WIDTH), self.normal(WIDTH))

    def attend(self, x, bias):
        q, k, v = (
            self("Transpose", self("Reshape", self.dense(x), [0, 0, HEADS, WIDTH // HEADS]), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        weights = self("Softmax", self("Add", self("Mul", self("MatMul", q, k), 0.3), bias))
        blend = self("Transpose", self("MatMul", weights, v), perm=[0, 2, 1, 3])
        return self.dense(self("Reshape", blend, [0, 0, WIDTH]))

    def first_token(self):
        return self.dense(self("Gather", self.tokens, np.int64(0), axis=1), 3)

    def pooled(self, flags=None):
        spread = self("Expand", self("Unsqueeze", flags or self.flags, [2]), self("Shape", self.tokens))
        return self("ReduceSum", self("Mul", self.tokens, self("Cast", spread, to=1)), [1])


def verdict(session):
    return next(step.reason for step in session.explain() if step.op_type == "FusedAttention")


@any_mask
@pytest.mark.parametrize("head", [Encoder.first_token, Encoder.pooled])
@pytest.mark.parametrize(
    "form", [{}, {"norm_first": True}, {"square_mask": True}, {"hiding": -10000.0}], ids=str
)
def test_classifiers_and_poolings_skip_padding_by_default(mask, head, form):
    g = Encoder(mask, **form)
    output = head(g)
    assert "TakeTokens" in g.check(output)
    assert "padding is skipped" in verdict(g.session(output))


def test_only_real_tokens_and_the_first_of_each_text_are_computed():
    seen = set()

    class Watcher:
        @onnx_light.hookimpl
        def onnx_light_after_step(self, step, outputs):
            if step.op_type == "Linear":
                seen.add(outputs[0].shape[:-1])

    g = Encoder(MASKS["left"], hiding=-10000.0)
    g.session(g.pooled(), plugins=[Watcher()]).run(None, g.feeds)
    assert seen == {(1, 6)}


def test_a_pooling_gets_the_masked_tokens_that_it_weighs():
    g = Encoder(MASKS["right"])
    other = g.input(np.array([[0, 1, 0, 0, 0], [0, 0, 0, 2, 0], [1, 0, 0, 0, 1]]), ["batch", "length"])
    assert "TakeTokens" in g.check(g.pooled(other))


def test_a_mild_mask_hides_nothing():
    g = Encoder(MASKS["holes"], hiding=-2.0)
    g.check(g.first_token())


@any_mask
def test_with_the_option_outputs_are_zero_at_masked_positions(mask):
    g = Encoder(mask)
    start, end = g("Split", g.dense(g.tokens, 2), axis=-1, num_outputs=2, outputs=2)
    outputs = g.tokens, g.first_token(), g("Squeeze", start, [2]), end
    expected = g.reference(outputs).run(None, g.feeds)
    for index in 0, 2, 3:
        expected[index][g.mask == 0] = 0
    session = pickle.loads(pickle.dumps(g.session(*outputs, skip_padding=True)))
    for got, wanted in zip(session.run(None, g.feeds), expected, strict=True):
        assert_close(got, wanted, 1e-4, term_sizes=1)
    assert not session.run(None, g.feeds)[0][g.mask == 0].any()


@pytest.mark.parametrize(
    "head",
    [
        lambda g: g("ReduceMean", g.tokens, [1]),
        lambda g: g("Gather", g.tokens, np.int64(-1), axis=1),
        lambda g: g("Gather", g.tokens, np.int64(0), axis=0),
        lambda g: g("Softmax", g.tokens, axis=1),
        lambda g: g("Reshape", g.tokens, [0, -1]),
        lambda g: g("Add", g.tokens, g.normal(5, WIDTH)),
    ],
)
def test_what_may_read_padding_gets_it_even_with_the_option(head):
    g = Encoder(MASKS["right"])
    output = head(g)
    assert "TakeTokens" not in g.check(output, skip_padding=True)
    assert "may read it" in verdict(g.session(output, skip_padding=True))


def test_by_default_an_output_keeps_every_position():
    g = Encoder(MASKS["right"])
    assert "TakeTokens" not in g.check(g.tokens, g.first_token())
    assert "skip_padding=True" in verdict(g.session(g.tokens))
    assert "TakeTokens" not in g.check(g.first_token(), skip_padding=False)
    with pytest.raises(onnx_light.InputError, match="skip_padding"):
        g.session(g.tokens, skip_padding="no")


def test_an_empty_batch():
    g = Encoder(np.zeros((0, 4)))
    assert "TakeTokens" in g.check(g.first_token())


def test_a_users_kernel_still_runs_and_the_plan_cache_tells_the_options_apart(tmp_path):
    g = Encoder(MASKS["holes"])
    output, halved = g.first_token(), onnx_light.kernel("Gelu")(lambda x: x / 2)
    skipping, whole = (g.session(output, kernels=[halved], skip_padding=skip) for skip in (None, False))
    assert "padding is skipped" in verdict(skipping)
    assert_close(skipping.run(None, g.feeds)[0], whole.run(None, g.feeds)[0], 1e-4)
    for skip in True, None, True, None:
        (tokens,) = g.session(g.tokens, skip_padding=skip, plan_cache=tmp_path).run(None, g.feeds)
        assert tokens[g.mask == 0].any() == (skip is None)


def test_compare_agrees():
    g = Encoder(MASKS["holes"])
    assert tools.compare(g.model(g.first_token()), g.feeds).agrees


def test_an_output_that_is_read_on_after_a_users_kernel():
    g = Encoder(MASKS["left"])
    start, end = g("Split", g.dense(g.tokens, 2), axis=-1, num_outputs=2, outputs=2)
    outputs, halved = (
        (g.tokens, g.first_token(), start, g("Tanh", end)),
        onnx_light.kernel("Gelu")(lambda x: x / 2),
    )
    got, expected = (
        g.session(*outputs, kernels=[halved], skip_padding=skip).run(None, g.feeds) for skip in (True, False)
    )
    for index in 0, 2, 3:
        expected[index][g.mask == 0] = 0
    for result, wanted in zip(got, expected, strict=True):
        assert_close(result, wanted, 1e-4, term_sizes=1)
