"""onnx-light tune"""

from __future__ import annotations

import argparse
from pathlib import Path

from .._choose import tuning_cache as cache
from .._choose.tuned_values import ActiveValues
from .._choose.tuning_keys import this_machine
from .._choose.tuning_path import cache_path
from .._tools.tune import report
from .._tools.tune.model import ModelTuner
from . import display, options
from .tuning_options import add_common_arguments, budget, tuning_progress

_DEFAULT_MILLISECONDS = 30_000


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    options.add_input_arguments(parser)
    add_common_arguments(parser)
    parser.add_argument(
        "--maximum-duration-ms",
        type=budget,
        metavar="N",
        help=f"for the whole model; default: {_DEFAULT_MILLISECONDS}",
    )


def _print(data: report.Data) -> None:
    for entry in data["schemas"]:
        before, after = entry["before"], entry["after"]
        changes = [
            f"{name} {value} -> {after[name]}" for name, value in before.items() if value != after[name]
        ]
        print(f"{entry['share']:6.1%}  {entry['name']}: {', '.join(changes) or 'kept'}")
    untried = f"; {data['untried']} more need a higher --maximum-duration-ms" if data["untried"] else ""
    print(f"trials: {data['trials']}{untried}")
    print(f"before: {data['before_seconds'] * 1e3:.4f} ms")
    print(f"after:  {data['after_seconds'] * 1e3:.4f} ms ({data['speedup']:.2f}x): {data['verdict']}")
    print("cache {status}: {path}".format(**data["cache_update"]))


def main(arguments: argparse.Namespace) -> None:
    session = options.open_session(arguments)
    feeds = options.feeds_for(session, arguments)
    path, machine = cache_path(arguments.cache), this_machine(session.engine.threads)
    cache.update(path, machine, {})
    active = ActiveValues(machine.threads, path)
    milliseconds = arguments.maximum_duration_ms or _DEFAULT_MILLISECONDS
    with tuning_progress(Path(arguments.model).name, arguments.verbose) as progress:
        result = ModelTuner(session, feeds, active, milliseconds / 1000, progress).tune()
    updated = bool(result.changes) and cache.update(path, machine, result.changes)
    entries = []
    for tunable, share in result.shares.items():
        before = active(tunable.kernel, tunable.dtype)
        values = {"before": before, "after": before | result.changes.get(tunable.key, {})}
        entries.append({**tunable.key._asdict(), "name": str(tunable), "share": share, **values})
    data = {
        "tuning_options": {"maximum_duration_ms": milliseconds, "threads": machine.threads},
        "schemas": entries,
        "trials": result.trials,
        "untried": result.untried,
        "before_seconds": result.before_seconds,
        "after_seconds": result.after_seconds,
        "speedup": result.before_seconds / result.after_seconds,
        "verdict": result.verdict,
        "cache_update": {"status": "updated" if updated else "unchanged", "path": str(path)},
    }
    if arguments.json:
        display.print_sorted_json(data)
    else:
        _print(data)
