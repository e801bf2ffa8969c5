"""The zoo: real ONNX models with realistic, deterministic inputs.

A built model is a folder that holds `model.onnx` and one `CASE.npz` per case, keyed by input name.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from . import speech, tables, text, vision, wild
from .common import Cases, run


@dataclass(frozen=True)
class Model:
    write: Callable[[Path], Cases]  # writes the model to that path and returns its cases
    # What onnxruntime's offline transformers optimizer must be told: model type, heads, hidden size.
    transformer: tuple[str, int, int] | None = None


def _with_torch(module: str, function: str) -> Callable[[Path], Cases]:
    """These modules import torch at the top, which timing a built zoo must not need."""
    return lambda path: getattr(import_module(f".{module}", __name__), function)(path)


MODELS = {
    "minilm": Model(partial(text.minilm, filename="onnx/model.onnx"), ("bert", 12, 384)),
    "minilm-fp16": Model(text.minilm_float16),
    "minilm-int8": Model(partial(text.minilm, filename="onnx/model_quantized.onnx"), ("bert", 12, 384)),
    "dinov2": Model(vision.dinov2, ("vit", 6, 384)),
    "whisper-encoder": Model(speech.whisper_encoder, ("bart", 6, 384)),
    "resnet50": Model(vision.resnet50),
    "resnet50-int8": Model(partial(vision.quantized, original=vision.resnet50, activations="QUInt8")),
    "mobilenet": Model(vision.mobilenet),
    "mobilenet-int8": Model(partial(vision.quantized, original=vision.mobilenet, activations="QInt8")),
    "detector": Model(_with_torch("detector", "detector")),
    "smollm2": Model(text.smollm2, ("qwen3", 9, 576)),  # the optimizer's nearest type to a Llama
    "smollm2-q4": Model(text.smollm2_q4),
    "piper": Model(speech.piper),
    "lstm": Model(_with_torch("sequences", "lstm")),
    "loop": Model(_with_torch("sequences", "loop")),
    "functions": Model(_with_torch("sequences", "functions")),
    "mlp": Model(tables.mlp),
    "forest": Model(tables.forest),
    "pipeline": Model(tables.pipeline),
}


ZOO = list(MODELS)
MODELS |= {name: Model(write) for name, write in wild.WRITERS.items()}


def expanded(names: list[str]) -> list[str]:
    """Returns the models that a command line names. No name means the zoo, and `wild` the wild set."""
    return [each for name in names for each in (wild.WRITERS if name == "wild" else [name])] or ZOO


def default_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("onnx-light") / "zoo"


def is_quantized(name: str) -> bool:
    return name.endswith(("-int8", "-q4"))


def build(name: str, folder: Path) -> None:
    """Builds beside `folder` and renames, so an interrupted build never looks finished."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{name}-") as scratch:
        path = Path(scratch, name, "model.onnx")
        path.parent.mkdir()
        for case, feeds in MODELS[name].write(path).items():
            for output, value in run(path, feeds).items():
                array = np.asarray(value)
                if array.size == 0 or (array.dtype.kind == "f" and not np.isfinite(array).all()):
                    raise RuntimeError(f"{name}/{case}: onnxruntime's {output} is empty or not finite")
            np.savez_compressed(path.with_name(f"{case}.npz"), allow_pickle=False, **feeds)
        path.parent.rename(folder)
