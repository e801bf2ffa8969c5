"""One trial: a mutated model, its feeds and perhaps a tuning cache, all fixed by the trial's number."""

from __future__ import annotations

import json
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx.printer
from google.protobuf import json_format, text_format

import onnx_light
from onnx_light import Array, DType
from onnx_light._choose import tuning_cache as cache
from onnx_light._choose.tuning_keys import Tunable, this_machine
from onnx_light._choose.tuning_path import VARIABLE

from . import seeds
from .mutations import MUTATIONS, Draft, spoil_bytes

_MEMORY_LIMIT = 64 << 20
_PATIENCE = 2.0  # seconds, after which a run is terminated: a mutated Loop may rightly never end
_JUNK: tuple[Any, ...] = (None, True, -1, 2**64, 1.5, "1", [], {}, float("nan"))
_DAMAGE = {"bytes": 8, "text": 4, "cache": 8, "cache and model": 10, "model": 70}
"""What a trial spoils, with the percentage of trials."""
_OTHER_OPTIONS: list[dict[str, Any]] = [{}, {"libraries": ["onnx_light"]}, {"precision": "bfloat16"}]
_LARGEST_AS_TEXT = 5000  # bytes


@dataclass
class Trial:
    description: str
    model: bytes
    feeds: dict[str, Array]
    options: dict[str, Any]
    cache: bytes


class Trials:
    def __init__(self, seed: int, *, quick: bool) -> None:
        self._seed = seed
        written = list(seeds.written())
        families = [written, [made for seed in written for made in seeds.fused(seed)]]
        if not quick:
            families.append(list(seeds.standard()))
        self.families = [family for family in families if family]

    def make(self, number: int) -> Trial:
        random = Random(f"{self._seed}:{number}")
        seed = random.choice(random.choice(self.families))
        draft = Draft(seed, random)
        (damage,) = random.choices(list(_DAMAGE), list(_DAMAGE.values()))
        count = random.choice((1, 1, 2, 3)) if "model" in damage else 0
        mutations = random.choices(list(MUTATIONS), list(MUTATIONS.values()), k=count)
        with np.errstate(all="ignore"):
            for mutation in mutations:
                mutation(draft)
        model, feeds = draft.finish()
        options: dict[str, Any] = {"threads": random.choice((1, 3)), "optimize": random.random() < 0.75}
        options |= random.choices(_OTHER_OPTIONS, (16, 3, 1))[0]
        data, tuning = model.SerializeToString(), b""
        if damage == "text" and len(data) < _LARGEST_AS_TEXT:
            writers: Any = (onnx.printer.to_text, text_format.MessageToString, json_format.MessageToJson)
            data = random.choice(writers)(model).encode()
        if damage in ("bytes", "text"):
            data = spoil_bytes(data, random)
        if "cache" in damage:
            tuning = _tuning_cache(random, options["threads"])
        done = ", ".join([damage, *(mutation.__name__ for mutation in mutations)])
        return Trial(f"{seed.name}: {done}; {options}", data, feeds, options, tuning)


def _tuning_cache(random: Random, threads: int) -> bytes:
    """Returns a cache of values that are allowed, perhaps with junk in one field or spoiled bytes."""
    entries: list[dict[str, Any]] = []
    for kernel in seeds.native_kernels():
        if kernel.tuning:
            tunable = Tunable(kernel, (kernel.dtypes or [DType.FLOAT])[0])
            values = {
                p.name: random.choice(
                    (p.minimum, p.maximum, min(p.minimum + random.randrange(70), p.maximum))
                )
                for p in tunable.parameters
            }
            entries.append({**this_machine(threads)._asdict(), **tunable.key._asdict(), "values": values})
    document, kind = {"version": cache.VERSION, "entries": entries}, random.random()
    if kind < 0.3:
        entry = random.choice(entries)
        part = random.choice((document, entry, entry["values"]))
        part[random.choice(list(part))] = random.choice(_JUNK)
    data = json.dumps(document).encode()
    return spoil_bytes(data, random) if kind > 0.8 else data


def _native_steps(steps: Iterable[onnx_light.Step]) -> Iterator[str]:
    for step in steps:
        if step.native:
            yield step.kernel
        for body in step.subgraphs.values():
            yield from _native_steps(body)


def run(trial: Trial, folder: Path) -> tuple[list[Any] | None, set[str]]:
    """Returns the outputs, or None after an OnnxLightError, and the native kernels that were planned."""
    os.environ[VARIABLE] = str(folder / "tuning.json")
    (folder / "tuning.json").write_bytes(trial.cache)
    options, kernels = onnx_light.RunOptions(), set[str]()
    timer = threading.Timer(_PATIENCE, setattr, (options, "terminate", True))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            session = onnx_light.InferenceSession(trial.model, memory_limit=_MEMORY_LIMIT, **trial.options)
            kernels.update(_native_steps(session.explain()))
            timer.start()
            return session.run(None, trial.feeds, options), kernels
    except onnx_light.OnnxLightError:
        return None, kernels
    finally:
        timer.cancel()
