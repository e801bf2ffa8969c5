"""onnx-light kernel"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from .._base.cores import default_threads
from .._base.errors import InputError, OnnxLightError, suggest
from .._choose import tuning_cache as cache
from .._choose.tuned_values import ActiveValues
from .._choose.tuning_keys import Tunable, this_machine
from .._choose.tuning_path import cache_path
from .._show.blocks import Name, Table
from .._tools.tune import report
from .._tools.tune.selection import Selection
from . import display
from .options import positive
from .tuning_options import add_common_arguments, budget, tuning_progress

_DEFAULT_MILLISECONDS = 250
_DEFAULT_MEBIBYTES = 64
_MOST_THREADS = 256  # A session has the same limit.
_HANGING_INDENT = 6
_NO_MATCH = "no kernel matches this selection"


@dataclass(frozen=True)
class _Sweep:
    """The argument of --parameter. `values` are those after "default"."""

    text: str
    name: str
    values: tuple[int, ...]


def _sweep(text: str) -> _Sweep:
    name, _, listed = text.partition("=")
    first, *others = (item.strip() for item in listed.split(","))
    if not name.strip() or first.lower() != "default" or not others:
        raise argparse.ArgumentTypeError(f"expected NAME=default,VALUE,... with default first, got {text!r}")
    values = (positive(item) for item in others if item.lower() != "default")
    return _Sweep(text, name.strip(), tuple(dict.fromkeys(values)))


def configure(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--list", action="store_true", help="list the registered kernels")
    mode.add_argument("--kernel", action="append", metavar="NAME", help="show Op or domain:Op; repeatable")
    add_common_arguments(parser)
    parser.add_argument(
        "--threads", type=positive, metavar="N", help="that values are for; default: as for a session"
    )
    filters = parser.add_argument_group("filters", "Each defaults to all.")
    filters.add_argument("--library", metavar="NAME", help="such as onnx_light, or its package's name")
    filters.add_argument("--device", help="CPU, Undefined, GPU0 to GPU8191, or a number")
    filters.add_argument("--dtype", help="an ONNX name such as FLOAT, or its number")
    filters.add_argument("--impl", metavar="NAME", help="portable, python, or a SIMD level such as avx2")
    tuning = parser.add_argument_group(
        "tuning", "Budgets are for each tuning schema, and 0 means the default."
    )
    tuning.add_argument("--tune", action="store_true", help="calibrate one kernel and persist the result")
    tuning.add_argument(
        "--parameter",
        type=_sweep,
        action="append",
        metavar="NAME=default,VALUE,...",
        help="compare these values and persist the fastest",
    )
    tuning.add_argument(
        "--maximum-duration-ms", type=budget, metavar="N", help=f"default: {_DEFAULT_MILLISECONDS}"
    )
    tuning.add_argument(
        "--maximum-memory-mb", type=budget, metavar="N", help=f"in MiB; default: {_DEFAULT_MEBIBYTES}"
    )


def _swept(tunables: Sequence[Tunable], sweep: _Sweep) -> tuple[Tunable, str]:
    """Returns the one tuning schema that has the parameter, and the parameter's own spelling."""
    known = [(tunable, parameter) for tunable in tunables for parameter in tunable.parameters]
    found = [(t, p) for t, p in known if p.name == sweep.name]
    found = found or [(t, p) for t, p in known if p.name.lower() == sweep.name.lower()]
    if not found:
        names = sorted({parameter.name for _, parameter in known})
        hint = suggest(sweep.name, names) or f" There are: {', '.join(names)}."
        raise OnnxLightError(f"no selected tuning schema has the parameter {sweep.name!r}.{hint}")
    if len(found) > 1:
        raise OnnxLightError(
            f"--parameter needs exactly one tuning schema, and {len(found)} have {sweep.name}: "
            f"{'; '.join(str(tunable) for tunable, _ in found)}. Choose with --library, --impl and --dtype"
        )
    [(tunable, parameter)] = found
    for value in sweep.values:
        if not parameter.minimum <= value <= parameter.maximum:
            raise OnnxLightError(
                f"{parameter.name}: {value} is outside {parameter.minimum} to {parameter.maximum}"
            )
    return tunable, parameter.name


def _calibratable(names: Sequence[str], selection: Selection, active: ActiveValues) -> list[Tunable]:
    if len(names) != 1:
        found = f"{len(names)}: {', '.join(names)}" if names else "none"
        raise OnnxLightError(f"--tune needs exactly one kernel, and the selection has {found}")
    owners = dict.fromkeys(t.owner(selection.kernels) for t in selection.tunables(names[0], active))
    if not owners:
        raise OnnxLightError(f"{names[0]} has no tunable parameters for this selection")
    if not any(owner.calibratable for owner in owners):
        raise OnnxLightError(f"{names[0]} has no workload to calibrate on; try `onnx-light tune MODEL`")
    return [owner for owner in owners if owner.calibratable]


def _tune(arguments: argparse.Namespace, selection: Selection, threads: int) -> report.Data:
    from .._tools.tune.calibrate import Budget, Calibrator

    path, machine = cache_path(arguments.cache), this_machine(threads)
    names = selection.resolve(arguments.kernel)
    cache.update(path, machine, {})
    active = ActiveValues(threads, path)
    tunables = _calibratable(names, selection, active)
    [sweep] = arguments.parameter or [None]
    if sweep:
        tunable, parameter = _swept(tunables, sweep)
        tunables = [tunable]
    limits = Budget(
        arguments.maximum_duration_ms or _DEFAULT_MILLISECONDS,
        arguments.maximum_memory_mb or _DEFAULT_MEBIBYTES,
    )
    calibrations = []
    for tunable in tunables:
        with tuning_progress(str(tunable), arguments.verbose) as progress:
            values = active(tunable.kernel, tunable.dtype)
            calibrator = Calibrator(tunable, threads, limits, progress)
            if sweep:
                result = calibrator.compare(values, parameter, sweep.values)
            else:
                result = calibrator.calibrate(values)
            del calibrator  # Its tensors would count against the next one's budget.
            status = "skipped"
            if result.selected_values:
                changed = cache.update(path, machine, {tunable.key: result.selected_values})
                status = "updated" if changed else "unchanged"
            update = {"status": status, "path": str(path)}
            calibrations.append({**tunable.key._asdict(), **asdict(result), "cache_update": update})
    if not any(calibration["selected_values"] for calibration in calibrations):
        raise OnnxLightError(f"cannot tune {tunables[0]}: {'; '.join(calibrations[0]['notes'])}")
    return {
        "selection": selection.describe(),
        "tuning_options": {
            "maximum_duration_ms": limits.milliseconds,
            "maximum_memory_mb": limits.mebibytes,
            "parameter": sweep and sweep.text,
        },
        "before": [report.kernel_item(names[0], selection, active)],
        "calibrations": calibrations,
        "after": [report.kernel_item(names[0], selection, ActiveValues(threads, path))],
    }


def _say_all(lines: Iterable[str], indent: str = "") -> None:
    for line in lines:
        display.say(indent + line, hanging=_HANGING_INDENT)


def _print_tuning(data: report.Data, threads: int) -> None:
    options = data["tuning_options"]
    duration, memory = options["maximum_duration_ms"], options["maximum_memory_mb"]
    _say_all(
        [f"budgets: {duration} ms and {memory} MiB for each tuning schema; threads: {threads}", "before:"]
    )
    _say_all(report.kernel_lines(data["before"][0]), "  ")
    print("calibrations:\n")
    display.show(block for each in data["calibrations"] for block in report.calibration_blocks(each))
    print("\nafter:")
    _say_all(report.kernel_lines(data["after"][0]), "  ")


def _list(arguments: argparse.Namespace, selection: Selection) -> None:
    names = selection.identifiers()
    native, python = (selection.identifiers(native=is_native) for is_native in (True, False))
    if arguments.json:
        display.print_sorted_json({"kernels": names, "native": native, "python": python})
    elif not names:
        display.note(_NO_MATCH)
    elif arguments.verbose or sys.stdout.isatty():
        kinds = ("native", set(native)), ("Python", set(python))
        rows = ((Name(name), ", ".join(kind for kind, members in kinds if name in members)) for name in names)
        display.show([Table("", ["Kernel", "Implementations"], rows)])
    else:  # A script gets the bare identifiers.
        display.note(
            f"{len(native)} native and {len(names) - len(native)} only in Python; --verbose says which"
        )
        print("\n".join(names))


def _inspect(arguments: argparse.Namespace, selection: Selection, threads: int) -> None:
    active = ActiveValues(threads, arguments.cache)
    items = [report.kernel_item(name, selection, active) for name in selection.resolve(arguments.kernel)]
    if arguments.json:
        display.print_sorted_json({"selection": selection.describe(), "kernels": items})
    elif items:
        _say_all(line for item in items for line in report.kernel_lines(item))
    else:
        display.note(_NO_MATCH)


def main(arguments: argparse.Namespace) -> None:
    refuse = arguments.parser.error
    if arguments.tune and arguments.list:
        refuse("--tune needs --kernel, not --list")
    if arguments.parameter and not arguments.tune:
        refuse("--parameter needs --tune")
    if len(arguments.parameter or ()) > 1:
        refuse("--parameter compares one parameter at a time")
    try:
        selection = Selection.parse(arguments.library, arguments.device, arguments.dtype, arguments.impl)
    except InputError as error:
        refuse(str(error))
    threads = min(arguments.threads or default_threads(), _MOST_THREADS)

    if arguments.tune:
        data = _tune(arguments, selection, threads)
        if arguments.json:
            display.print_sorted_json(data)
        else:
            _print_tuning(data, threads)
    elif arguments.list:
        _list(arguments, selection)
    else:
        _inspect(arguments, selection, threads)
