"""What the zoo's exporters and quantizers write today still fuses. Run these tests with `tox -e exporters`.

Each model has the architecture of one in the zoo, with two layers of random weights.
"""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from zoo import common, text, vision

import onnx_light

LAYERS = 2
WIDTHS = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": LAYERS}
TOKENS = {
    "input_ids": np.arange(14).reshape(2, 7),
    "attention_mask": np.array([[1] * 7, [1] * 4 + [0] * 3]),
}
PIXELS = {"pixel_values": vision.photos(2, 64, 64)}

# A step of one of these operators is a piece of a pattern that no fusion recognised.
SPELLED_OUT = {
    "BatchNormalization",
    "Clip",
    "Conv",
    "Erf",
    "Gelu",
    "IsNaN",
    "MatMul",
    "MatMulInteger",
    "Pow",
    "ReduceMean",
    "Relu",
    "Sigmoid",
    "Softmax",
    "Sqrt",
}

both_exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.onnx"


def check(path, feeds, expected_steps, tolerance=1e-4):
    """Holds the plan to these counts of steps, and its results to onnxruntime's. Returns the steps."""
    session = onnx_light.InferenceSession(path)
    steps = session.explain()
    counts = Counter(step.op_type for step in steps)
    assert {name: counts[name] for name in expected_steps} == expected_steps, counts
    assert not (SPELLED_OUT - set(expected_steps)) & set(counts), counts
    assert [step.op_type for step in steps if not step.native] == []
    for got, want in zip(session.run(None, feeds), common.run(path, feeds).values(), strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    return steps


class FirstOutput(torch.nn.Module):
    """Gives a model of transformers the positional inputs and the one tensor that the exporters want."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, list(names)

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)))[0]


def export(model, path, feeds, dynamo, axes=None):
    common.export(FirstOutput(model, feeds), path, feeds, ["result"], axes or {0: "batch"}, dynamo=dynamo)


def export_bert(path, dynamo):
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **WIDTHS), add_pooling_layer=False)
    export(model, path, TOKENS, dynamo, {0: "batch", 1: "sequence"})


def export_resnet(path):
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[64, 128], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config)
    vision.settle(model, PIXELS["pixel_values"])
    export(model, path, PIXELS, dynamo=False)
    return {}


ENCODER = {"Linear": 4 * LAYERS, "FusedAttention": LAYERS, "LayerNormalization": 2 * LAYERS + 1}


@both_exporters
def test_bert(path, dynamo):
    export_bert(path, dynamo)
    check(path, TOKENS, ENCODER)


@both_exporters
def test_a_reranker_skips_its_padding(path, dynamo):
    model = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=50, num_labels=1, **WIDTHS)
    )
    export(model, path, TOKENS, dynamo, {0: "batch", 1: "sequence"})
    steps = check(path, TOKENS, ENCODER | {"KeptPositions": 1, "Linear": 4 * LAYERS + 1})
    assert any("padding is skipped" in step.reason for step in steps)


def test_dynamically_quantized_bert(path):
    from onnxruntime import quantization

    export_bert(path, dynamo=False)
    quantized = path.with_name("quantized.onnx")
    quantization.quantize_dynamic(path, quantized, reduce_range=True)
    steps = {"QuantizedLinear": 6 * LAYERS, "DynamicQuantizeLinear": 4 * LAYERS, "FusedAttention": LAYERS}
    check(quantized, TOKENS, steps, tolerance=0.02)  # One flipped rounding moves all that follows it.


def test_dinov2(path):
    config = transformers.Dinov2Config(image_size=64, patch_size=16, **WIDTHS)
    export(transformers.Dinov2Model(config), path, PIXELS, dynamo=True)
    check(path, PIXELS, ENCODER | {"ChannelsLastConv": 1})


def test_whisper_encoder(path):
    config = transformers.WhisperConfig(
        d_model=64,
        encoder_layers=LAYERS,
        encoder_attention_heads=4,
        encoder_ffn_dim=128,
        max_source_positions=20,
    )
    feeds = {"input_features": np.random.default_rng(0).standard_normal((2, 80, 40), np.float32)}
    export(transformers.models.whisper.modeling_whisper.WhisperEncoder(config), path, feeds, dynamo=False)
    check(path, feeds, ENCODER | {"ChannelsLastConv": 2})


def test_llama_with_its_cache(path):
    config = transformers.LlamaConfig(vocab_size=50, num_key_value_heads=2, **WIDTHS)
    text.export_decoder(transformers.LlamaForCausalLM(config), path)
    cache = np.random.default_rng(0).standard_normal((1, 2, 3, 16), np.float32)
    feeds = {
        "input_ids": np.array([[5, 6]]),
        "attention_mask": np.ones((1, 5), np.int64),
        "position_ids": np.array([[3, 4]]),
        **dict.fromkeys(text.cache_names("past_key_values", LAYERS), cache),
    }
    expected = {"FusedAttention": LAYERS, "Rotate": 2 * LAYERS, "RMSNormalization": 2 * LAYERS + 1}
    steps = check(path, feeds, expected | {"Linear": 5 * LAYERS, "MatMul": 1})
    assert [step.outputs for step in steps if step.op_type == "MatMul"] == [("logits",)]
    # The attention appends to the cache itself. A Concat would copy the whole cache for each token.
    writers = {step.op_type for step in steps if any(name.startswith("present") for name in step.outputs)}
    assert writers == {"FusedAttention"}


def test_resnet(path):
    export_resnet(path)
    check(path, PIXELS, {"ChannelsLastConv": 9, "ChannelsLastMaxPool": 1, "Transpose": 2, "Add": 0})


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_statically_quantized_resnet(path, activations, monkeypatch):
    photos = vision.photos
    monkeypatch.setattr(vision, "photos", lambda count: photos(count, 64, 64))  # for the calibration
    vision.quantized(path, export_resnet, activations)
    check(path, PIXELS, {"ChannelsLastQuantizedConv": 9, "DequantizeLinear": 1}, tolerance=0.02)


def test_mobilenet(path):
    config = transformers.MobileNetV2Config(depth_multiplier=0.25, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    vision.settle(model, vision.photos(8, 64, 64))
    export(model, path, PIXELS, dynamo=True)
    check(path, PIXELS, {"Transpose": 2, "Add": 0, "Elementwise": 0})
