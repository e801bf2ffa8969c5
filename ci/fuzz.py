"""Runs seeded mutations of small valid models. Each must give a result or an OnnxLightError.

In a run that gives a result, each step's outputs must have the types and shapes that were inferred.

Trials run in a child process, which is started again after a crash or a hang. `--first N --count 1` repeats
trial N. ci/fuzz.sh runs this under the address and undefined-behaviour sanitizers.
"""

from __future__ import annotations

import argparse
import faulthandler
import json
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from fuzzing import seeds, trials

from onnx_light._tools.check.inferred import watching_shapes

_HANG = 60  # seconds
_ENOUGH_FOR_ALL_KERNELS = 10_000  # trials


def work(arguments: argparse.Namespace) -> None:
    """Prints a line of JSON before each trial and one after it."""
    faulthandler.enable()
    made = trials.Trials(arguments.seed, quick=arguments.quick)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(arguments.first, arguments.first + arguments.count):
            trial = made.make(number)
            print(json.dumps({"number": number, "description": trial.description}), flush=True)
            faulthandler.dump_traceback_later(_HANG, exit=True)
            try:
                with watching_shapes() as false_claims:
                    outputs, kernels = trials.run(trial, Path(folder))
                if false_claims:
                    raise AssertionError(false_claims[0])
                outcome = "refused" if outputs is None else "ran"
            except Exception:
                traceback.print_exc()
                outcome, kernels = "raised", set()
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps({"outcome": outcome, "kernels": sorted(kernels)}), flush=True)


def supervise(arguments: argparse.Namespace) -> int:
    outcomes, reached = Counter[str](), set[str]()
    first, end = arguments.first, arguments.first + arguments.count
    while first < end:
        command = [
            sys.executable,
            __file__,
            *sys.argv[1:],
            "--child",
            f"--first={first}",
            f"--count={end - first}",
        ]
        running = None
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            for report in map(json.loads, child.stdout or ()):
                if "number" in report:
                    running = f"trial {report['number']} ({report['description']})"
                    first = report["number"] + 1
                    continue
                outcomes[report["outcome"]] += 1
                reached.update(report["kernels"])
                if report["outcome"] == "raised":
                    print(f"FAILED {running}: see the traceback", flush=True)
                running = None
        if child.returncode and running is None:
            sys.exit(f"the fuzzer ended with status {child.returncode} outside any trial, before {first}")
        if child.returncode:
            outcomes["crashed or hung"] += 1
            print(f"FAILED {running}: status {child.returncode}", flush=True)
    native = {kernel.name for kernel in seeds.native_kernels()}
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    print(f"{len(native & reached)} of {len(native)} native kernels were reached")
    missed = (
        sorted(native - reached) if arguments.count >= _ENOUGH_FOR_ALL_KERNELS and not arguments.quick else []
    )
    if missed:
        print(f"FAILED: add seeds for {', '.join(missed)}")
    return int(bool(missed or outcomes.keys() - {"ran", "refused"}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--count", type=int, default=10_000, help="from 10,000 up, all kernels must be reached"
    )
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="leave out ONNX's cases, which are slow to make")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.child:
        return supervise(arguments)
    work(arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
