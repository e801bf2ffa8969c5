"""onnx-light exec"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys

from .._ort.alias import STAND_IN_FOLDER
from .._session.settings import PLAN_CACHE_VARIABLE, cache_folder
from .options import add_plan_cache_argument

_CANNOT_EXECUTE, _NOT_FOUND = 126, 127  # A shell exits with these.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--plan-cache FOLDER] -- COMMAND [ARGUMENT ...]"
    add_plan_cache_argument(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program, and then its arguments"
    )


def main(arguments: argparse.Namespace) -> int:
    """Becomes the command, so that its signals and its exit status need no passing on."""
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command or not command[0]:
        arguments.parser.error("expected a command, as in: onnx-light exec -- python app.py")
    path = os.pathsep.join(filter(None, [STAND_IN_FOLDER, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path}
    if arguments.plan_cache is not None:
        environment[PLAN_CACHE_VARIABLE] = cache_folder(arguments.plan_cache)
    try:
        if sys.platform == "win32":  # There, exec starts another process and does not wait for it.
            return subprocess.call(command, env=environment)
        for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:  # The command would inherit that.
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"onnx-light: error: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
