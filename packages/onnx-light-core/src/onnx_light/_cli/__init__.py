"""The `onnx-light` command. Each module named in COMMANDS has `configure(parser)` and `main(arguments)`."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from .._base.errors import OnnxLightError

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

    parser = argparse.ArgumentParser(
        "onnx-light", description="An ONNX runtime whose kernels are pip packages."
    )
    parser.add_argument("--version", action="version", version=f"onnx-light {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        if name in argv[:1]:  # Only the command that runs pays for its imports.
            module = importlib.import_module(f".{name.replace('-', '_')}", __name__)
            module.configure(command)
            command.set_defaults(main=module.main, parser=command)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 2 for bad arguments, and with 1 and one line on any other error."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"onnx-light: warning: {message}", file=sys.stderr
        )
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        try:
            status = arguments.main(arguments) or 0
            sys.stdout.flush()
            return status
        except OnnxLightError as error:
            print(f"onnx-light: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
            return 1
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
