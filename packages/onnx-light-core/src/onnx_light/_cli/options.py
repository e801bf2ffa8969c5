"""The arguments of every command that opens a model."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

from .._session.session import InferenceSession
from .._session.settings import PRECISIONS
from .._tools.inputs import read_inputs


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def non_negative(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number from 0 up, got {text!r}")


def _named_file(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise argparse.ArgumentTypeError(f"expected NAME=FILE, got {text!r}")
    return name, path


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=N with a whole number N, got {text!r}")
    return name, int(size)


def _plugin(text: str) -> object:
    name, _, listed = text.partition(":")
    pairs = [item.partition("=") for item in listed.split(",") if item]
    if not all(key and equals for key, equals, _ in pairs):
        raise argparse.ArgumentTypeError(f"expected NAME or NAME:KEY=VALUE,..., got {text!r}")
    return (name, {key: value for key, _, value in pairs}) if pairs else name


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an ONNX file, a folder with one, or hf://OWNER/REPO/FILE"
    )


def add_session_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    group = parser.add_argument_group("session")
    group.add_argument(
        "--threads", type=positive, metavar="N", help="default: the physical cores this process may use"
    )
    group.add_argument(
        "--plugin",
        action="append",
        type=_plugin,
        metavar="NAME[:KEY=VALUE,...]",
        help="use this session plugin, with these options; repeatable",
    )
    group.add_argument(
        "--library",
        action="append",
        metavar="NAME",
        help="use only these libraries, in this order; repeatable",
    )
    group.add_argument("--device", default="CPU", help="such as GPU0, whose kernels then come first")
    group.add_argument("--precision", choices=PRECISIONS, default="float32", help="of matrix products")
    group.add_argument(
        "--skip-padding",
        action=argparse.BooleanOptionalAction,
        help="let an encoder give 0 at masked positions; by default it skips only what no output shows",
    )
    group.add_argument("--no-optimize", action="store_true", help="turn folding and fusion off")
    add_plan_cache_argument(group)


def add_plan_cache_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--plan-cache", metavar="FOLDER", help="keep plans and packed weights there, for a quicker start"
    )


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "inputs", "Those that are not given are generated from their declared shapes."
    )
    group.add_argument(
        "--input",
        type=_named_file,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a .npy or .pb file",
    )
    group.add_argument(
        "--inputs", metavar="PATH", help="a .npz file keyed by input name, or a folder of input_N.pb files"
    )
    group.add_argument(
        "--dim",
        type=named_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="a named dimension; default 1",
    )


def session_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "threads": arguments.threads,
        "plugins": arguments.plugin,
        "libraries": arguments.library,
        "precision": arguments.precision,
        "optimize": not arguments.no_optimize,
        "device": arguments.device,
        "skip_padding": arguments.skip_padding,
        "plan_cache": arguments.plan_cache,
    }


def open_session(arguments: argparse.Namespace) -> InferenceSession:
    return InferenceSession(arguments.model, **session_options(arguments))


def given_feeds(session: InferenceSession, arguments: argparse.Namespace) -> dict[str, Any]:
    return read_inputs(arguments.inputs, arguments.input, session.engine.interface.inputs)


def input_files(arguments: argparse.Namespace) -> list[Path]:
    """Returns the files that --input and --inputs name, which a command must not write over."""
    files = [Path(path) for _, path in arguments.input]
    if arguments.inputs is not None:
        files += [Path(arguments.inputs), *Path(arguments.inputs).glob("*.pb")]
    return files
