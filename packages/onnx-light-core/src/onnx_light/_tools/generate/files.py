"""Finds a language model's files, on disk or on the hub, and reads the settings in them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.errors import InputError, NoSuchFile
from ..._load import hub
from ..._load.source import HUB_SCHEME

MERGED_DECODER, ENCODER = "decoder_model_merged", "encoder_model"  # These are optimum's names.
_DECODERS = [f"{folder}{name}.onnx" for folder in ("", "onnx/") for name in ("model", MERGED_DECODER)]
_TRANSFORMERS_TOP_K = 50  # It holds for a model that samples and names no other.


def _local_path(name: str) -> str | None:
    if name.startswith(HUB_SCHEME):
        return hub.download_if_present(name)
    return name if os.path.isfile(name) else None


def _parent(name: str) -> str:
    if not name.startswith(HUB_SCHEME):
        return os.path.dirname(os.path.abspath(name))
    path = hub.parse_address(name).path
    return name.removesuffix(path.rpartition("/")[2]).rstrip("/") if path else name


def _is_folder(name: str, suffixes: tuple[str, ...]) -> bool:
    if name.startswith(HUB_SCHEME):
        return not hub.parse_address(name).path.endswith(suffixes)
    return os.path.isdir(name)


def find_decoder(model: str | os.PathLike[str]) -> str:
    """Returns a folder's decoder, or else the name as it is, for the session to resolve."""
    name = os.fspath(model)
    if not _is_folder(name, (".onnx",)):
        return name
    candidates = (f"{name.rstrip('/')}/{file}" for file in _DECODERS)
    return next(filter(_local_path, candidates), name)


def find_encoder(decoder: str) -> str:
    before, found, after = decoder.rpartition(MERGED_DECODER)
    if not found:
        raise InputError(
            f"{decoder} reads an encoder's output: give {MERGED_DECODER}.onnx, beside {ENCODER}.onnx"
        )
    return before + ENCODER + after


@dataclass(frozen=True)
class Files:
    """The folders in which a model's companions are looked for, in order."""

    folders: Sequence[str]
    tokenizer: str | None
    """It is set if the user named the tokenizer's own file."""

    @classmethod
    def around(cls, decoder: str, tokenizer: str | os.PathLike[str] | None) -> Files:
        folder = decoder.rstrip("/") if _is_folder(decoder, (".onnx",)) else _parent(decoder)
        # Repositories keep their ONNX files in a folder `onnx`, and the rest above it.
        folders = [folder, _parent(folder)] if os.path.basename(folder) == "onnx" else [folder]
        if tokenizer is None:
            return cls(folders, None)
        given = os.fspath(tokenizer)
        if _is_folder(given, (".json",)):
            return cls([given.rstrip("/"), *folders], f"{given.rstrip('/')}/tokenizer.json")
        return cls([_parent(given), *folders], given)

    def text(self, file: str) -> str | None:
        """Returns the contents of the first file of this name."""
        return _read([f"{folder}/{file}" for folder in self.folders])

    def settings(self, file: str) -> dict[str, Any]:
        """Returns those of a JSON file, or none if there is no such file."""
        try:
            found = json.loads(self.text(file) or "{}")
        except ValueError as error:
            raise InputError(f"the model's {file} is not JSON: {error}") from None
        if not isinstance(found, dict):
            raise InputError(
                f"the model's {file} must hold a JSON object, and holds a {type(found).__name__}"
            )
        return found

    def tokenizer_text(self) -> str:
        text = _read([self.tokenizer]) if self.tokenizer else self.text("tokenizer.json")
        if text is None:
            missing = self.tokenizer or f"{self.folders[-1]}/tokenizer.json"
            raise NoSuchFile(
                f"there is no {missing}: give the tokenizer as a file, a folder or hf://OWNER/REPO"
            )
        return text


def _read(names: Sequence[str]) -> str | None:
    path = next(filter(None, map(_local_path, names)), None)
    try:
        return None if path is None else Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8 text: {error}") from None


@dataclass(frozen=True)
class ModelSettings:
    """What transformers' and onnxruntime-genai's files say about generating."""

    stop_tokens: frozenset[int]
    context: int | None
    """The most positions that the decoder can hold."""
    start_token: int | None
    """The decoder of an encoder-decoder model begins with it."""
    sampling: dict[str, Any]

    @classmethod
    def read(cls, files: Files) -> ModelSettings:
        model, genai = files.settings("config.json"), files.settings("genai_config.json")
        generation = genai.get("search", {}) | files.settings("generation_config.json")
        merged = genai.get("model", {}) | model | generation
        stops: set[int] = set()
        for source in genai.get("model", {}), model, generation:
            given = source.get("eos_token_id")
            stops.update(given if isinstance(given, list) else [] if given is None else [given])
        limits = ["context_length", "max_position_embeddings"]
        if not model.get("is_encoder_decoder"):  # T5 has n_positions too, but its positions are relative.
            limits.append("n_positions")
        names = ["repetition_penalty"]
        sampling = {}
        if generation.get("do_sample"):
            names += ["temperature", "top_k", "top_p"]
            sampling = {"temperature": 1.0, "top_k": _TRANSFORMERS_TOP_K}
        sampling |= {name: generation[name] for name in names if generation.get(name) is not None}
        context = next((merged[name] for name in limits if merged.get(name)), None)
        return cls(frozenset(stops), context, merged.get("decoder_start_token_id"), sampling)
