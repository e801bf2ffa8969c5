"""Checks that unmodified libraries give onnxruntime's results under `onnx-light exec`.

    pip install torch "optimum-onnx[onnxruntime]" onnxscript skl2onnx piper-tts fastembed
    python ci/real_clients.py [CLIENT ...]

skl2onnx, onnxscript and torch.onnx download nothing. The others fetch about 500 MB from Hugging Face.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
EMBEDDER = "Xenova/all-MiniLM-L6-v2"
GENERATOR = "distilbert/distilgpt2"
SENTENCES = [
    "The train leaves at nine.",
    "A short one.",
    "Kernels arrive as packages, and register themselves.",
]


def speak() -> Any:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(hf_hub_download(*VOICE), hf_hub_download(VOICE[0], f"{VOICE[1]}.json"))
    noiseless = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # runtimes draw different random numbers
    chunks = voice.synthesize(" ".join(SENTENCES[:2]), noiseless)
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def embed() -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download

    for name in "onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json":
        hf_hub_download(EMBEDDER, name)
    folder = Path(hf_hub_download(EMBEDDER, "config.json")).parent
    TextEmbedding.add_custom_model(EMBEDDER, PoolingType.MEAN, True, ModelSource(hf=EMBEDDER), dim=384)
    embedder = TextEmbedding(EMBEDDER, specific_model_path=str(folder), threads=2)
    return np.stack(list(embedder.embed(SENTENCES)))


def generate() -> Any:
    """Returns the logits of eight greedy steps, without IOBinding and then with it."""
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    model = ORTModelForCausalLM.from_pretrained(GENERATOR, export=True)
    prompt = AutoTokenizer.from_pretrained(GENERATOR)(SENTENCES[0], return_tensors="pt")
    logits = []
    for binds in False, True:
        model.use_io_binding = binds
        steps = model.generate(**prompt, max_new_tokens=8, output_logits=True, return_dict_in_generate=True)
        logits += steps.logits
    return torch.cat(logits).numpy()


def export() -> Any:
    import torch
    from torch import nn
    from torch.onnx.verification import verify_onnx_program

    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv1d(4, 6, 3), nn.LayerNorm(14), nn.SiLU(), nn.Linear(14, 5)).eval()
    x = torch.randn(3, 4, 16)
    program = torch.onnx.export(network, (x,), dynamo=True, verbose=False)
    if any(check.max_abs_diff > 1e-5 for check in verify_onnx_program(program)):
        sys.exit("torch.onnx finds that the exported program differs from the network")
    return program(x)[0].numpy()


def classify() -> Any:
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx
    from sklearn.datasets import load_wine
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows, labels = load_wine(return_X_y=True)
    rows = rows.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=10, random_state=0))
    model = to_onnx(pipeline.fit(rows, labels), rows[:1])
    _, scores = InferenceSession(model.SerializeToString()).run(None, {"X": rows})
    return np.array([list(row.values()) for row in scores])


def evaluate() -> Any:
    """onnxscript opens a session for each operator that is called eagerly."""
    from onnxscript import opset21 as op

    x = np.random.default_rng(0).standard_normal((5, 8), np.float32)
    weights = op.Softmax(op.MatMul(x, op.Transpose(x)))
    return op.LayerNormalization(op.MatMul(weights, x), x[0])[0].value


# Each client has its job, and the error that is allowed as a share of the largest value.
CLIENTS: dict[str, tuple[Callable[[], Any], float]] = {
    "skl2onnx": (classify, 1e-5),
    "onnxscript": (evaluate, 1e-5),
    "torch.onnx": (export, 1e-5),
    "optimum": (generate, 1e-5),
    "fastembed": (embed, 1e-5),
    "piper": (speak, 1e-3),
}
LAUNCHERS = {"onnx_light": [sys.executable, "-m", "onnx_light", "exec", "--"], "onnxruntime": []}


def run_client(client: str, runtime: str, path: str) -> None:
    """Saves the client's result, unless it has quietly done without a session of this runtime."""
    from onnxruntime import InferenceSession

    opened, initialize = [], InferenceSession.__init__

    def counted(session: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(session, *arguments, **keywords)
        opened.append(InferenceSession.__module__.partition(".")[0])

    InferenceSession.__init__ = counted
    result = CLIENTS[client][0]()
    if set(opened) != {runtime}:
        sys.exit(f"{client} opened the sessions {opened}, and should have run on {runtime}")
    np.save(path, result)


def agrees(client: str) -> bool:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for runtime, launcher in LAUNCHERS.items():
            path = Path(folder, f"{runtime}.npy")
            if subprocess.run(
                [*launcher, sys.executable, __file__, "--run", client, runtime, path]
            ).returncode:
                print(f"{client}: fails on {runtime}")
                return False
            results.append(np.load(path))
    ours, theirs = results
    alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    error = np.abs(ours - theirs).max() / np.abs(theirs).max() if alike else np.inf
    tolerance = CLIENTS[client][1]
    print(f"{client}: {ours.dtype}{list(ours.shape)}, error {error:.1e}, allowed {tolerance:.0e}", flush=True)
    return bool(error <= tolerance)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help=f"default: {' '.join(CLIENTS)}")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        run_client(*arguments.run)
        return 0
    if unknown := [client for client in arguments.clients if client not in CLIENTS]:
        parser.error(f"there is no client {unknown[0]!r}")
    failed = [client for client in arguments.clients or CLIENTS if not agrees(client)]
    return int(bool(failed))


if __name__ == "__main__":
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1"
    )
    sys.exit(main())
