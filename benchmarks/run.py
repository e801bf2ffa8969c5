"""Checks onnx-light against onnxruntime on real models, then times it beside its peers."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

import limits
import numpy as np
import report
import runtimes
import startup
import zoo
from race import MODEL_TOLERANCE, QUANTIZED_TOLERANCE, Race, Result, describe, parse_arguments
from runtimes import OPENVINO, OPTIMIZED, ORACLE


def _select(
    parser: argparse.ArgumentParser, names: list[str], folder: Path
) -> tuple[dict[str, list[Path]], list[str]]:
    """Builds what is missing. Returns each model's cases, and the models that could not be built."""
    wanted = [name.partition("/")[::2] for name in zoo.expanded(names)]
    missing = [name for name in dict(wanted) if not (folder / name / "model.onnx").exists()]
    if unknown := [name for name in missing if name not in zoo.MODELS]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(zoo.MODELS)}")
    if missing:  # Another process builds them, and takes PyTorch's threads and memory with it.
        builder = Path(__file__).with_name("build_zoo.py")
        subprocess.run([sys.executable, builder, "--zoo", folder, *missing], check=False)
    missing = [name for name in missing if not (folder / name / "model.onnx").exists()]

    cases: dict[str, list[Path]] = {}
    for name, only in wanted:
        if name in missing:
            continue
        known = sorted((folder / name).glob("*.npz"))
        chosen = [path for path in known if only in ("", path.stem)]
        if not chosen:
            parser.error(
                f"{name} has no case {only!r}; it has {', '.join(path.stem for path in known) or 'none'}"
            )
        cases[name] = list(dict.fromkeys(cases.get(name, []) + chosen))
    return cases, missing


def _files(name: str, model: Path, entrants: list[str]) -> dict[str, Path]:
    """Returns the file that each runtime is given."""
    files = dict.fromkeys(entrants, model)
    if files.pop(OPTIMIZED, None) and name in zoo.MODELS and (transformer := zoo.MODELS[name].transformer):
        try:
            files[OPTIMIZED] = runtimes.optimized_copy(model, *transformer)
        except Exception as error:
            print(f"  onnxruntime's optimizer failed on {name}: {describe(error)}")
    return files


def _benchmark(name: str, cases: list[Path], args: argparse.Namespace) -> list[Result]:
    model = cases[0].with_name("model.onnx")
    files = _files(name, model, args.runtimes)
    race = Race(files, QUANTIZED_TOLERANCE if zoo.is_quantized(name) else MODEL_TOLERANCE, args)
    results = []
    for case in cases:
        feeds = dict(np.load(case))
        result = race.run(f"{name}/{case.stem}", feeds)
        results.append(result)
        report.row(result, files, args)
        if args.startup:
            right = {runtime: file for runtime, file in files.items() if runtime not in result.faults}
            result.startup = startup.measure(right, case, args.threads, args.precision)
        if args.peak:
            result.work = limits.measure_work(model, feeds)
            if zoo.is_quantized(name):
                result.work["flops"] = 0  # Integer products are not bound by the FMA units.
    return results


def _print_startup(results: list[Result], names: list[str]) -> None:
    for title, keys, scale in (
        ("imports, ms", ["import_seconds"], 1e3),
        ("load + first run, ms", ["load_seconds", "first_run_seconds"], 1e3),
        ("peak memory, MB", ["peak_bytes"], 1e-6),
    ):
        print()
        report.line(title, names)
        for result in results:
            cells = {
                n: " + ".join(f"{of[key] * scale:.0f}" for key in keys) for n, of in result.startup.items()
            }
            report.line(result.case, [cells.get(name, "-") for name in names])


def _print_shares(results: list[Result], names: list[str], machine: dict[str, float]) -> None:
    for key, unit, per_case, scale in (("flops", "GFLOP", "GFLOP", 1e-9), ("bytes", "GB", "MB", 1e-6)):
        limit = machine[f"{key}_per_second"]
        print()
        report.line(f"share of {limit / 1e9:.0f} {unit}/s", [*names, "work"])
        for result in results:
            if work := result.work[key]:
                cells = {name: f"{work / seconds / limit:.0%}" for name, seconds in result.seconds.items()}
                report.line(
                    result.case, [*(cells.get(name, "-") for name in names), f"{work * scale:.3g} {per_case}"]
                )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME[/CASE]",
        help=f"`wild` for the wild set; default: {', '.join(zoo.ZOO)}",
    )
    parser.add_argument("--zoo", type=Path, help="where models are kept (default: in the user cache)")
    parser.add_argument(
        "--startup", action="store_true", help="also load time, first-run time and peak memory"
    )
    parser.add_argument("--peak", action="store_true", help="also the share of the machine's measured limits")
    peers = [ORACLE, OPTIMIZED, OPENVINO]
    args = parse_arguments(parser, peers, peers)
    cases, missing = _select(parser, args.names, args.zoo or zoo.default_folder())
    try:
        machine = limits.measure_machine(args.threads, args.avx2) if args.peak else {}
    except (OSError, subprocess.CalledProcessError) as error:
        parser.error(f"--peak needs GCC or Clang, as cc or $CC: {error}")

    report.heading(args)
    results = [result for name, paths in cases.items() for result in _benchmark(name, paths, args)]
    geomean = report.summary(args.subject, results, args)
    if args.startup:
        _print_startup(results, args.runtimes)
    if args.peak:
        _print_shares(results, args.runtimes, machine)
    if missing:
        print(f"could not be built: {' '.join(missing)}")
    return report.finish(results, args, geomean=geomean, limits=machine) or int(bool(missing))


if __name__ == "__main__":
    sys.exit(main())
