"""The `onnx-light` command. Each module named in COMMANDS has `configure(parser)` and `main(arguments)`."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from .._base.errors import OnnxLightError, suggest
from . import display

COMMANDS = {
    "run": "run a model and print its outputs",
    "generate": "answer a prompt or hold a conversation with a language model",
    "explain": "show the kernel of each step of a model, and why",
    "profile": "time each step of a model",
    "bench": "measure a model's latency, load time and memory",
    "compare": "find the first step that disagrees with another runtime",
    "optimize": "write a model folded and simplified, as standard ONNX",
    "exec": "run a command in which `import onnxruntime` gives this runtime",
    "batch": "score a dataset",
    "kernel": "list, inspect and tune kernels",
    "tune": "tune the kernels that a model uses, on its own shapes",
    "plan-cache": "show or clear a folder of stored plans",
    "plugins": "list the plugins, and why any did not load",
    "new-plugin": "write a new kernel package",
    "check": "test a library's kernels against the reference",
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    from .. import __version__

    listed = (f"  {name:12}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "onnx-light",
        description="\n".join(["An ONNX runtime whose kernels are pip packages.", "", "commands:", *listed]),
        epilog="`onnx-light COMMAND --help` describes a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"onnx-light {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True, help="one of the above")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, description=summary[0].upper() + summary[1:] + ".")
        if name in argv[:1]:  # Only the command that runs pays for its imports.
            module = importlib.import_module(f".{name.replace('-', '_')}", __name__)
            module.configure(command)
            command.set_defaults(main=module.main, parser=command)
            if name == "generate":  # Its prompt is optional, and may still follow the options.
                return command.parse_intermixed_args(argv[1:])
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        hint = suggest(argv[0], COMMANDS) or " `onnx-light` alone lists them."
        parser.error(f"there is no command {argv[0]!r}.{hint}")
    return parser.parse_args(argv or ["--help"])


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 2 for bad arguments, and with 1 and one line on any other error."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: display.note(f"warning: {message}")
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        try:
            status = arguments.main(arguments) or 0
            sys.stdout.flush()
            return status
        except OnnxLightError as error:
            display.note(f"error: {' '.join(str(error).splitlines())}")
            return 1
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
