"""Checks that piper-tts and fastembed, unmodified, give onnxruntime's results on onnx-light.

    pip install piper-tts fastembed
    python ci/real_clients.py

It fetches a voice and MiniLM from Hugging Face, about 150 MB.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
EMBEDDER = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The train leaves at nine.",
    "A short one.",
    "Kernels arrive as packages, and register themselves.",
]
TOLERANCES = {"fastembed": 1e-5, "piper": 1e-3}  # of the largest value


def speak() -> tuple[Any, Any]:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(hf_hub_download(*VOICE), hf_hub_download(VOICE[0], f"{VOICE[1]}.json"))
    noiseless = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # runtimes draw different random numbers
    chunks = voice.synthesize(" ".join(SENTENCES[:2]), noiseless)
    return np.concatenate([chunk.audio_float_array for chunk in chunks]), voice.session


def embed() -> tuple[Any, Any]:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download

    for name in "onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json":
        hf_hub_download(EMBEDDER, name)
    folder = Path(hf_hub_download(EMBEDDER, "config.json")).parent
    TextEmbedding.add_custom_model(EMBEDDER, PoolingType.MEAN, True, ModelSource(hf=EMBEDDER), dim=384)
    embedder = TextEmbedding(EMBEDDER, specific_model_path=str(folder), threads=2)
    return np.stack(list(embedder.embed(SENTENCES))), embedder.model.model


def run_clients(runtime: str, path: str) -> None:
    if runtime == "onnx_light":
        import onnx_light

        onnx_light.replace_onnxruntime()
    results = {"fastembed": embed(), "piper": speak()}
    for client, (_, session) in results.items():
        if type(session).__module__.partition(".")[0] != runtime:
            sys.exit(f"{client} ran on {type(session)}, not on {runtime}")
    np.savez(path, **{client: values for client, (values, _) in results.items()})


def main() -> int:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for runtime in "onnx_light", "onnxruntime":
            path = Path(folder, f"{runtime}.npz")
            subprocess.run([sys.executable, __file__, runtime, path], check=True)
            with np.load(path) as saved:
                results.append(dict(saved))
    failed = False
    for client, tolerance in TOLERANCES.items():
        ours, theirs = (result[client] for result in results)
        alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        error = np.abs(ours - theirs).max() / np.abs(theirs).max() if alike else np.inf
        failed |= not error <= tolerance
        print(f"{client}: {ours.dtype}{list(ours.shape)}, error {error:.1e}, allowed {tolerance:.0e}")
    return int(failed)


if __name__ == "__main__":
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1"
    )
    sys.exit(run_clients(*sys.argv[1:]) if sys.argv[1:] else main())
