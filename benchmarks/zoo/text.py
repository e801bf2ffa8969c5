"""Pretrained text encoders and decoders."""

# mypy: allow-subclassing-any
from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .common import Cases, Feeds, download, run, strip_stack_traces

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

SENTENCES = [
    "The train to the coast leaves at seven in the morning, so please pack your bags tonight.",
    "We moved the search service to smaller machines last spring, and latency went down.",
    "A sourdough loaf needs only flour, water and salt, but it also needs a lot of patience.",
    "Heavy rain is expected across the northern valleys on Tuesday, with a risk of floods.",
    "The committee postponed its vote after two members asked for an independent audit.",
    "My order arrived three days late and the box was damaged, so I would like a refund.",
    "Astronomers measured the distance to the galaxy by timing its brightest variable stars.",
    "She scored twice in the second half, and the home side won its first title since 1998.",
    "To reset your password, open the settings page and follow the link that we send you.",
    "The old library by the river will reopen in June with a new reading room for children.",
]


def paragraph(first: int, count: int) -> str:
    return " ".join(SENTENCES[(first + i) % len(SENTENCES)] for i in range(count))


def minilm(path: Path, filename: str) -> Cases:
    from tokenizers import Tokenizer

    repo = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(download(repo, filename), path)
    tokenizer: Any = Tokenizer.from_file(str(download(repo, "tokenizer.json")))

    def encode(texts: list[str], length: int) -> Feeds:
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length)
        rows = tokenizer.encode_batch(texts)
        return {
            "input_ids": np.array([row.ids for row in rows], np.int64),
            "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
            "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
        }

    return {
        "b1s16": encode(SENTENCES[:1], 16),
        "b1s128": encode([paragraph(0, 10)], 128),
        "b8s128": encode([paragraph(i, i + 1) for i in range(8)], 128),
    }


def minilm_float16(path: Path) -> Cases:
    """Weights, activations and outputs are all float16."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    cases = minilm(path, "onnx/model.onnx")
    model = convert_float_to_float16(onnx.load(path))
    OnnxModel.graph_topological_sort(model.graph)  # the converter appends its Casts at the end
    onnx.save(model, path)
    return {"b1s128": cases["b1s128"]}


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{i}.{part}" for i in range(layers) for part in ("key", "value")]


def decoder_cases(path: Path, repo: str) -> Cases:
    """A 128-token chat prompt on an empty cache, then the next token on that prompt's cache."""
    import onnx
    from transformers import AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(repo)
    tokenizer: Any = AutoTokenizer.from_pretrained(repo)
    chat = [{"role": "user", "content": "Summarize this: " + paragraph(0, 10)}]
    ids = tokenizer.encode(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
    ids = ids[:120] + ids[-8:]  # cut the user's text but keep the opening of the assistant's turn
    wanted = {value.name for value in onnx.load(path, load_external_data=False).graph.input}
    past = cache_names("past_key_values", config.num_hidden_layers)
    present = cache_names("present", config.num_hidden_layers)

    def step(tokens: list[int], cache: list[NDArray[Any]]) -> Feeds:
        start = cache[0].shape[2]
        feeds: Feeds = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, start + len(tokens)), np.int64),
            "position_ids": np.arange(start, start + len(tokens), dtype=np.int64)[None],
            **dict(zip(past, cache, strict=True)),
        }
        return {name: value for name, value in feeds.items() if name in wanted}

    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    prefill = step(ids, [empty] * len(past))
    result = run(path, prefill)
    decode = step([int(result["logits"][0, -1].argmax())], [result[name] for name in present])
    return {"prefill128": prefill, "decode128": decode}


def export_decoder(language_model: Any, path: Path) -> None:
    """Exports a causal language model of transformers, with its cache, by torch's dynamo exporter."""
    import torch
    from transformers import DynamicCache

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lm = language_model

        def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> list[Any]:
            cache: Any = DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = self.lm(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]

    decoder = Decoder().eval()
    config = decoder.lm.config
    past = cache_names("past_key_values", config.num_hidden_layers)
    tokens = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        decoder,
        (
            torch.ones(2, 3, dtype=torch.int64),
            torch.ones(2, 8, dtype=torch.int64),
            torch.arange(5, 8).repeat(2, 1),
            [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in past],
        ),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *past],
        output_names=["logits", *cache_names("present", config.num_hidden_layers)],
        dynamic_shapes=(
            tokens,
            {0: "batch", 1: "total"},
            tokens,
            [{0: "batch", 2: "past"} for _ in past],
        ),
        opset_version=20,
        dynamo=True,
        verbose=False,
    )
    strip_stack_traces(path)


def smollm2(path: Path) -> Cases:
    """A Llama in float32, with standard operators only."""
    import torch
    from transformers import AutoModelForCausalLM

    export_decoder(AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32), path)
    return decoder_cases(path, SMOLLM2)


def smollm2_q4(path: Path) -> Cases:
    """4-bit weights and com.microsoft operators, from onnxruntime-genai's model builder."""
    for filename in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        download(SMOLLM2, filename)
    source = download(SMOLLM2, "config.json").parent
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4"]
        command += ["-e", "cpu", "-i", str(source), "-o", str(path.parent), "-c", cache]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
    return decoder_cases(path, SMOLLM2)
