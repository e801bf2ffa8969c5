"""Sequence models with random weights: recurrent layers, control flow and local functions."""

# mypy: allow-subclassing-any
# No `from __future__ import annotations`: TorchScript reads the annotations.
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .common import Cases, Feeds, export

VOCABULARY = 8000
WIDTH = 256
TOKEN_AXES = {0: "batch", 1: "sequence"}


def tokens(batch: int, length: int) -> Feeds:
    return {"tokens": np.random.RandomState(0).randint(1, VOCABULARY, (batch, length), np.int64)}


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = nn.Linear(2 * WIDTH, 48)

    def forward(self, ids: Tensor) -> Tensor:
        return self.tags(self.lstm(self.embed(ids))[0])


def lstm(path: Path) -> Cases:
    """A tagger on two bidirectional LSTM layers."""
    torch.manual_seed(0)
    export(Tagger(), path, tokens(1, 8), ["logits"], TOKEN_AXES, dynamo=False)
    return {"b1s64": tokens(1, 64), "b16s64": tokens(16, 64)}


class Translator(nn.Module):
    """Greedy decoding with attention: a prefix is forced, and the rest is the model's own choice."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.encode = nn.Linear(WIDTH, WIDTH)
        self.cell = nn.Linear(3 * WIDTH, 2 * WIDTH)
        self.words = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.encode(self.embed(ids)).tanh()
        state, word, written = memory.mean(1), ids[:, 0], ids[:, :1]
        for step in range(ids.size(1) - 1):
            attention = (state.unsqueeze(1) @ memory.transpose(1, 2)).softmax(2)
            mixed = self.cell(torch.cat([self.embed(word), (attention @ memory)[:, 0], state], 1))
            gate = mixed[:, : state.size(1)].sigmoid()
            state = gate * state + (1 - gate) * mixed[:, state.size(1) :].tanh()
            word = ids[:, step + 1] if step < 3 else self.words(state).argmax(1)
            written = torch.cat([written, word.unsqueeze(1)], 1)
        return written, state


def loop(path: Path) -> Cases:
    """An If inside a Loop, both reading values of the outer graph."""
    torch.manual_seed(0)
    export(torch.jit.script(Translator()), path, tokens(1, 8), ["written", "state"], TOKEN_AXES, dynamo=False)
    return {"b1s32": tokens(1, 32)}


class SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        q, k, v = (
            f(x).view(batch, length, 4, -1).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        heads = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.out(heads.transpose(1, 2).reshape(batch, length, WIDTH))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), SelfAttention())
        self.mix = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        return x + self.mix(x)


def functions(path: Path) -> Cases:
    """A four-layer encoder whose blocks are local functions that call another."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *(Block() for _ in range(4)), nn.LayerNorm(WIDTH))
    with torch.no_grad():
        for weight in model.parameters():  # the exporter would merge the norms' identical ones and zeros
            weight += 0.01 * torch.randn_like(weight)
    local = {Block, SelfAttention}
    export(model, path, tokens(2, 8), ["hidden"], TOKEN_AXES, dynamo=False, export_modules_as_functions=local)
    return {"b1s128": tokens(1, 128)}
