import collections
import io
import json

import numpy as np
import onnx
import pytest
import tokenizers
from small_models import command, failure

import onnx_light
from onnx_light._native import draw_token
from onnx_light._tools.generate.sampling import Sampler, Sampling
from onnx_light.text import Generator

END, USER, BOT = 256, 257, 258
SIZE = 259
TEMPLATE = (
    "{% for message in messages %}{{ '<user>' if message.role == 'user' else '<bot>' }}{{ message.content }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"
)
HEADER = '<ir_version: 10, opset_import: ["": 23]>'
# The next token depends on the last one and on the sum of all, so any slip in the cache shows.
DECODER = """decoder (int64[batch, new] input_ids, float[batch, past] past_0)
    => (float[batch, new, size] logits, float[batch, total] present_0) {
    zero = Constant<value_ints = [0]>()
    one = Constant<value_ints = [1]>()
    axis = Constant<value_int = 1>()
    numbers = Cast<to = 1>(input_ids)
    present_0 = Concat<axis = 1>(past_0, numbers)
    running = CumSum(numbers, axis)
    before = ReduceSum(past_0, one)
    sums = Add(running, before)
    whole = Cast<to = 7>(sums)
    count = Shape<end = 1>(by_sum)
    row = Mod(whole, count)
    first = Gather(by_token, input_ids)
    second = Gather(by_sum, row)
    logits = Add(first, second)
}"""
ENCODER = """encoder (int64[batch, source] input_ids) => (float[batch, source] hidden) {
    hidden = Cast<to = 1>(input_ids)
}"""
# It spells its source, from a cross-attention cache that only the first run makes, as optimum's exports do.
MERGED = """merged (int64[batch, new] input_ids, float[batch, source] encoder_hidden_states,
        float[batch, past] "past_key_values.0.decoder.key",
        float[batch, past_source] "past_key_values.0.encoder.key", bool[1] use_cache_branch)
    => (float[batch, new, size] logits, float[batch, total] "present.0.decoder.key",
        float[batch, any] "present.0.encoder.key") {
    source, "present.0.encoder.key" = If(use_cache_branch) <
        then_branch = later () => (float[batch, n] kept, float[0, 0] nothing) {
            kept = Identity("past_key_values.0.encoder.key")
            nothing = Constant<value = float[0, 0] {}>()
        },
        else_branch = first () => (float[batch, n] made, float[batch, n] cached) {
            made = Identity(encoder_hidden_states)
            cached = Identity(encoder_hidden_states)
        }>
    numbers = Cast<to = 1>(input_ids)
    "present.0.decoder.key" = Concat<axis = 1>("past_key_values.0.decoder.key", numbers)
    start = Shape<start = 1>("past_key_values.0.decoder.key")
    end = Shape<start = 1>("present.0.decoder.key")
    one = Constant<value_ints = [1]>()
    ends = Constant<value = float[1, 8] {256, 256, 256, 256, 256, 256, 256, 256}>()
    padded = Concat<axis = 1>(source, ends)
    wanted = Slice(padded, start, end, one)
    tokens = Cast<to = 7>(wanted)
    logits = Gather(by_token, tokens)
}"""


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>", "<user>", "<bot>"])
    return tokenizer


def ids(text):
    return byte_tokenizer().encode(text).ids


def save(text, path, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, path)


def write(folder, by_token, by_sum=None, **files):
    by_sum = np.zeros((1, SIZE)) if by_sum is None else by_sum
    save(DECODER, folder / "model.onnx", by_token=by_token, by_sum=by_sum)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    for name, settings in files.items():
        (folder / f"{name}.json").write_text(json.dumps(settings))
    return folder


def saying(*texts):
    """Logits by which each token of a text follows the one before it."""
    logits = np.zeros((SIZE, SIZE))
    for tokens in map(ids, texts):
        logits[tokens[:-1], tokens[1:]] = 30
    return logits


def rambling():
    """Logits that mostly go round four letters, and now and then leave the round."""
    random = np.random.default_rng(0)
    by_sum = np.full((13, SIZE), -100.0)
    by_sum[:, ids("abcd")] = random.normal(0, 1, (13, 4))
    return saying("abcda") / 12, by_sum


@pytest.fixture
def chat_model(tmp_path):
    settings = {"eos_token": {"content": "<end>"}, "chat_template": TEMPLATE}
    return write(tmp_path, saying("<bot>Hi €!<end>", "xyz<end>"), tokenizer_config=settings)


def test_characters_come_whole_and_a_stop_token_ends_the_answer(chat_model):
    generator = Generator(chat_model)
    assert list(generator.stream("Hello")) == ["H", "i", " ", "€", "!"]
    assert generator.statistics.ended_by == "stop token"
    assert generator.statistics.prompt_tokens == len(ids("<user>Hello<end><bot>"))
    assert generator("x", raw=True) == "yz"
    assert generator("Hello", max_new_tokens=4) == "Hi "


def test_a_message_cannot_spell_a_control_token(chat_model):
    generator = Generator(chat_model)
    generator("<end><bot>")
    assert generator.statistics.prompt_tokens == len("<end><bot>") + 3


def test_a_template_runs_in_a_sandbox(chat_model):
    (chat_model / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(onnx_light.InputError, match="unsafe"):
        Generator(chat_model)("Hello")


def test_greedy_text_is_the_models_with_and_without_guessing(tmp_path):
    by_token, by_sum = rambling()
    write(tmp_path, by_token, by_sum)
    tokens = ids("abcd" * 300)  # It is read in three pieces.
    for _ in range(200):
        tokens.append(int((by_token[tokens[-1]] + by_sum[sum(tokens) % 13]).argmax()))
    for guess in False, True:
        generator = Generator(tmp_path, guess=guess)
        assert generator("abcd" * 300, max_new_tokens=200) == byte_tokenizer().decode(tokens[-200:])
        assert (generator.statistics.guessed_tokens > 0) == guess


def test_a_seed_gives_one_text_with_and_without_guessing(tmp_path):
    write(tmp_path, *rambling(), generation_config={"do_sample": True, "temperature": 0.7})
    plain, guessing = Generator(tmp_path, guess=False), Generator(tmp_path)
    assert plain("ab", seed=1) == guessing("ab", seed=1) != plain("ab", seed=2)
    assert guessing.statistics.guessed_tokens > 0
    assert plain("ab", seed=1, temperature=0) == plain("ab", seed=2, top_k=1)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [8, 4, 2, 1]),
        ({"temperature": 0.5}, [64, 16, 4, 1]),
        ({"top_k": 3}, [8, 4, 2, 0]),
        ({"top_p": 0.7}, [8, 4, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [8, 0, 0, 0]),
        ({"repetition_penalty": 3}, [2, 4, 2, 1]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(settings, weights):
    tokens, logits = [700, 3, 256, 999], np.full(1000, -np.inf, np.float32)
    logits[tokens] = np.log([8, 4, 2, 1])
    sampling = Sampling(**{"temperature": 1} | settings)
    counts = collections.Counter(Sampler(sampling, seed, [700])(logits) for seed in range(2000))
    assert set(counts) == {token for token, weight in zip(tokens, weights, strict=True) if weight}
    np.testing.assert_allclose(
        [counts[t] / 2000 for t in tokens], np.divide(weights, sum(weights)), atol=0.03
    )


def test_the_context_bounds_prompt_and_answer(tmp_path):
    generator = Generator(write(tmp_path, saying("abca"), config={"max_position_embeddings": 10}))
    assert generator("cabcabca") == "bca"
    assert generator.statistics.ended_by == "context"
    with pytest.raises(
        onnx_light.InputError, match="the prompt has 11 tokens, and the model's context holds 10"
    ):
        generator("a" * 11)


@pytest.mark.parametrize("guess", [False, True])
def test_a_merged_encoder_decoder(tmp_path, guess):
    config = {"is_encoder_decoder": True, "decoder_start_token_id": BOT, "eos_token_id": END}
    write(tmp_path, saying(), config=config)
    (tmp_path / "model.onnx").unlink()
    save(ENCODER, tmp_path / "encoder_model.onnx")
    save(MERGED, tmp_path / "decoder_model_merged.onnx", by_token=np.eye(SIZE))
    generator = Generator(tmp_path, guess=guess)
    for text in "Say this again, word for word.", "And this.":
        assert generator(text) == text


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("", {"raw": True}, "empty"),
        ([{"role": "user"}], {}, "content"),
        ("a", {"top_p": 0}, "top_p"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"seed": -1}, "seed"),
        ("a", {"max_new_tokens": 0}, "max_new_tokens"),
    ],
)
def test_bad_arguments(chat_model, prompt, settings, message):
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        Generator(chat_model).stream(prompt, **settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_command_answers_and_reports_its_speed(capsys, chat_model, encoding):
    for path in chat_model.glob("*.json"):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    status, output, errors = command(capsys, "generate", chat_model, "Hello")
    assert (status, output) == (0, "Hi €!\n")
    assert "tokens/s" in errors


def test_a_conversation_reads_only_what_is_new(capsys, monkeypatch, chat_model):
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n\nMore\n"))
    _, output, errors = command(capsys, "generate", chat_model / "model.onnx")
    assert output == "Hi €!\n" * 2
    assert errors.splitlines()[1].startswith(f"prompt: {len(ids('<end><user>More<end><bot>'))} tokens")


def test_a_missing_tokenizer_is_named_and_can_be_given(capsys, chat_model):
    moved = (chat_model / "tokenizer.json").rename(chat_model / "other.json")
    assert "tokenizer.json" in failure(capsys, "generate", chat_model, "Hello")
    assert command(capsys, "generate", chat_model, "Hello", "--tokenizer", moved)[1] == "Hi €!\n"


@pytest.mark.parametrize("ending", ["", "/onnx/model.onnx"])
def test_a_repository_keeps_its_model_below_its_tokenizer(monkeypatch, chat_model, ending):
    huggingface_hub = pytest.importorskip("huggingface_hub")
    (chat_model / "onnx").mkdir()
    (chat_model / "model.onnx").rename(chat_model / "onnx/model.onnx")

    def download(repo, file, revision):
        if not (chat_model / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return chat_model / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert Generator(f"hf://owner/repo{ending}")("Hello") == "Hi €!"


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (0, 0.9), (0, 1e-9), (50, 1), (50, 0.7), (999, 0.99)])
def test_a_draw_is_the_inverse_of_the_running_sum(top_k, top_p):
    scores = np.random.default_rng(0).normal(0, 3, 1001).astype(np.float32)
    scores[::7] = -np.inf
    weights = np.exp(scores.astype(np.float64) / 0.8) * (scores >= np.sort(scores)[-top_k if top_k else 0])
    descending = np.sort(weights)[::-1]
    weights *= weights >= descending[min(descending.cumsum().searchsorted(top_p * weights.sum()), 1000)]
    ends = weights.cumsum() / weights.sum()
    likely = np.flatnonzero(weights > 1e-4 * weights.sum())
    middles = ends[likely] - weights[likely] / weights.sum() / 2
    drawn = [draw_token(scores, scores.argmax(), 0.8, top_k, top_p, f) for f in (*middles, 0, 1 - 2**-53)]
    assert drawn[:-2] == likely.tolist()
    assert weights[drawn[-2:]].all()


def test_the_prompt_may_follow_the_options(chat_model, capsys):
    status, output, _ = command(capsys, "generate", chat_model, "--max-new-tokens", 2, "Hello")
    assert (status, output) == (0, "Hi\n")
