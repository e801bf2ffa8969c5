"""Text encoders, a decoder's step, and MiniLM as onnxruntime's tools leave it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..common import Cases, Feeds
from ..text import minilm
from . import inputs
from .tracing import seeded, trace


def _encoder(network: Any, tokenizer: str, path: Path) -> Cases:
    example = inputs.encoded(tokenizer, 32, rows=2)
    axes = {name: {0: "batch", 1: "sequence"} for name in example}
    trace(lambda ids, mask: network(ids, attention_mask=mask).last_hidden_state, network, path, example, axes)
    return {"b1s128": inputs.encoded(tokenizer, 128)}


def deberta(path: Path) -> Cases:
    """It has the sizes of DeBERTa-v3-xsmall, but six layers, BERT's vocabulary and random weights."""
    import transformers

    seeded()
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 6}
    positions = {
        "relative_attention": True,
        "position_biased_input": False,
        "position_buckets": 256,
        "pos_att_type": ["p2c", "c2p"],
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
    }
    config = transformers.DebertaV2Config(vocab_size=30522, **sizes, **positions)
    return _encoder(transformers.DebertaV2Model(config), "google-bert/bert-base-uncased", path)


def t5_encoder(path: Path) -> Cases:
    import transformers

    return _encoder(
        transformers.T5EncoderModel.from_pretrained("google-t5/t5-small"), "google-t5/t5-small", path
    )


def whisper_decoder(path: Path) -> Cases:
    """It decodes one token after 16 others, with the caches of both attentions as inputs."""
    import transformers

    torch, repo = seeded(), "openai/whisper-tiny"
    network = transformers.WhisperForConditionalGeneration.from_pretrained(repo, attn_implementation="eager")
    features = transformers.WhisperFeatureExtractor.from_pretrained(repo)
    mel = features(inputs.speech(5 * inputs.RATE), sampling_rate=inputs.RATE, return_tensors="pt")
    tokens = torch.from_numpy(inputs.encoded(repo, 17)["input_ids"])
    with torch.no_grad():
        earlier = network(mel.input_features, decoder_input_ids=tokens[:, :-1])
    caches, heard = earlier.past_key_values, earlier.encoder_last_hidden_state

    feeds: Feeds = {"input_ids": tokens[:, -1:].numpy()}
    axes = {"input_ids": {0: "batch"}}
    for side, cache in ("decoder", caches.self_attention_cache), ("encoder", caches.cross_attention_cache):
        for index, layer in enumerate(cache.layers):
            prefix = f"past_key_values.{index}.{side}"
            feeds[f"{prefix}.key"] = layer.keys.contiguous().numpy()
            feeds[f"{prefix}.value"] = layer.values.contiguous().numpy()
            axes[f"{prefix}.key"] = axes[f"{prefix}.value"] = {0: "batch", 2: side}

    def decode(token: Any, *past: Any) -> Any:
        layers = [past[start : start + 2] for start in range(0, len(past), 2)]
        half = len(layers) // 2
        own, cross = transformers.DynamicCache(layers[:half]), transformers.DynamicCache(layers[half:])
        # With a cache for the cross attention, the decoder reads only the shape of the encoder's output.
        blank = heard.new_zeros(token.shape[0], past[-1].shape[2], heard.shape[2])
        both = transformers.EncoderDecoderCache(own, cross)
        result = network(encoder_outputs=(blank,), decoder_input_ids=token, past_key_values=both)
        return result.logits, *(part for layer in own.layers for part in (layer.keys, layer.values))

    trace(decode, network, path, feeds, axes)
    return {"decode16": feeds}


def minilm_optimized_int8(path: Path) -> Cases:
    """It is optimized as by Optimum's level O2 and then quantized dynamically, which gives QAttention."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers import fusion_options, optimizer

    cases = minilm(path, "onnx/model.onnx")
    fusions = fusion_options.FusionOptions("bert")
    fusions.enable_embed_layer_norm = False
    optimizer.optimize_model(str(path), "bert", 12, 384, fusions, opt_level=2).save_model_to_file(str(path))
    quantize_dynamic(
        path, path, reduce_range=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
    )
    return {"b1s128": cases["b1s128"]}


def minilm_bnb4(path: Path) -> Cases:
    """It has bitsandbytes' NF4 weights, as Transformers.js publishes them."""
    import onnx
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    cases = minilm(path, "onnx/model.onnx")
    quantizer = MatMulBnb4Quantizer(onnx.load(path), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return {"b1s128": cases["b1s128"]}
