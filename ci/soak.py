"""The checks that are timed, or too long or large for the test suite. Name some, or run them all."""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from onnx_light import InferenceSession

sys.path.insert(0, str(Path(__file__).parents[1] / "packages/onnx-light-core/tests"))
models = importlib.import_module("text_models")


def report(text: str, passed: bool) -> bool:
    print(f"{'ok    ' if passed else 'FAILED'} {text}", flush=True)
    return passed


def threads() -> bool:
    session = InferenceSession(models.two_layers(), threads=2)
    feeds = [models.batch(rows) for rows in (1, 7, 33, 64, 500)]
    expected = [[output.tobytes() for output in session.run(None, feed)] for feed in feeds]
    end = time.monotonic() + 60

    def work(start: int) -> tuple[int, int]:
        runs = wrong = 0
        while time.monotonic() < end:
            case = (start + runs) % len(feeds)
            wrong += [output.tobytes() for output in session.run(None, feeds[case])] != expected[case]
            runs += 1
        return runs, wrong

    with ThreadPoolExecutor(8) as pool:
        runs, wrong = np.sum(list(pool.map(work, range(8))), axis=0)
    return report(f"8 threads for 60 s: {wrong} of {runs} runs differ from the serial bits", wrong == 0)


def _growth(what: str, action: Callable[[], object], first: int, last: int) -> bool:
    sizes = []
    for count in (first, last - first):
        for _ in range(count):
            action()
        sizes.append(models.resident_bytes())
    growth = sizes[1] / sizes[0] - 1
    return report(
        f"{what} {first} to {last}: memory of {sizes[0] >> 20} MiB grew {growth:.1%}", growth < 0.05
    )


def runs() -> bool:
    session, x, random = (
        InferenceSession(models.two_layers()),
        models.batch(200)["x"],
        np.random.default_rng(0),
    )
    return _growth(
        "run", lambda: session.run(None, {"x": x[: random.integers(1, 200)].copy()}), 1000, 100_000
    )


def sessions() -> bool:
    model, feeds = models.two_layers(), models.batch(200)
    return _growth("session", lambda: InferenceSession(model).run(None, feeds), 20, 1020)


def build() -> bool:
    def seconds(model: onnx.ModelProto) -> float:
        start = time.process_time()
        session = InferenceSession(model)
        taken = time.process_time() - start
        del session
        return taken

    passed = True
    for kind in models.LINKS:
        short = models.chain(kind, 5000)
        long = models.chain(kind, 50_000)
        seconds(short)  # pays for the imports
        # Both sizes are timed for equally long and around the same moment, since a machine's speed drifts.
        times = [seconds(model) for model in [short] * 5 + [long] + [short] * 5]
        many = times.pop(5)
        few = sum(times) / len(times)
        text = f"chain of {kind}: 5,000 nodes {few:.2f} s, 50,000 nodes {many:.2f} s, {many / few:.1f} times"
        passed &= report(text, many <= 12 * few)
    return passed


def large_tensors() -> bool:
    """Takes about 9 GB of memory."""
    rows, passed = 2**21 + 1, True
    cases = {
        "bool": [
            "Not(x)",
            "Concat <axis = 0> (x, x)",
            "Slice(x, one, far, one)",
            "Gather <axis = 1> (x, order)",
            "Transpose(x)",
            "Where(x, x, x)",
        ],
        "float": ["Neg(x)", "Add(x, x)", "Softmax(x)", "ReduceMax(x, one)", "MatMul(x, w)"],
    }
    constants = {
        "one": np.array([1]),
        "far": np.array([2**40]),
        "order": np.arange(1024)[::-1].copy(),
        "w": np.ones((1024, 2), np.float32),
    }
    for declared, nodes in cases.items():
        x = np.zeros((rows, 1024), np.float32 if declared == "float" else bool)
        x[-1, ::3] = 1
        for node in nodes:
            session = InferenceSession(
                models.model(f"g ({declared}[n, 1024] x) => (y) {{ y = {node} }}", **constants)
            )
            # The end of the result lies past 2**31, and depends only on the last row.
            ends = [session.run(None, {"x": part})[0] for part in (x, x[-2:])]
            ends = [(y.T if node.startswith("Transpose") else y)[-2:].copy() for y in ends]
            native = all(step.native for step in session.explain())
            passed &= report(
                f"{node} of {x.size} {declared}s", native and np.allclose(*ends) and ends[0].any()
            )
            del session
    return passed


def large_proto() -> bool:
    """Takes about 8 GB of memory."""
    model = models.model("g (int64[1] i) => (y) { a = Gather(v, i)  b = Gather(w, i)  y = Add(a, b) }")
    for name, last in (("v", 1), ("w", 2)):
        data = bytes(2**30) + bytes([last])
        model.graph.initializer.add(
            name=name, data_type=onnx.TensorProto.UINT8, dims=[len(data)], raw_data=data
        )
    return report("a ModelProto over 2 GB", InferenceSession(model).run(None, {"i": [-1]})[0].tolist() == [3])


CHECKS = {check.__name__: check for check in (threads, runs, sessions, build, large_tensors, large_proto)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := set(names) - set(CHECKS):
        parser.error(f"there is no check {min(unknown)!r}")
    if len(names) == 1:
        return int(not CHECKS[names[0]]())
    # A process each, so that one check's memory does not hide another's growth.
    statuses = [subprocess.run([sys.executable, __file__, name]).returncode for name in names]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
