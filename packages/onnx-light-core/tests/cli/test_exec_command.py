"""onnx-light exec"""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from small_models import command, normal, perceptron, save

from onnx_light import InferenceSession

EXEC = [sys.executable, "-m", "onnx_light", "exec", "--"]
PATIENCE = 120  # It only turns a hang into a failure.
posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals and inherited sockets")


def under_exec(*arguments, **options):
    return subprocess.run([*EXEC, *arguments], capture_output=True, text=True, timeout=PATIENCE, **options)


def test_a_grandchild_runs_onnx_light_and_the_parent_imports_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized', flush=True)")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    child = "import onnxruntime; print(onnxruntime.InferenceSession.__module__)"
    parent = f"""import subprocess, sys
subprocess.run([sys.executable, "-c", {child!r}], check=True)
print([name for name in sys.modules if name.startswith(("onnx", "numpy"))])"""
    done = under_exec(sys.executable, "-c", parent, env={**os.environ, "PYTHONPATH": path})
    assert done.stdout.splitlines() == ["customized"] * 3 + ["onnx_light", "[]"]


def test_arguments_input_and_status_pass_unchanged():
    arguments = ["--help", "--", "a b", "$HOME; `id`", ""]
    program = "import sys; print(sys.argv[1:], input()); sys.exit(37)"
    done = under_exec(sys.executable, "-c", program, *arguments, input="typed\n")
    assert (done.returncode, done.stdout) == (37, f"{arguments} typed\n")


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGPIPE"])
def test_a_signal_reaches_the_command(name):
    with subprocess.Popen(
        [*EXEC, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(b"ready\n")
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.Signals[name])
        assert process.wait(PATIENCE) == -signal.Signals[name]


@posix
def test_a_command_that_cannot_run(tmp_path, capsys):
    for program, status in (tmp_path / "absent", 127), (tmp_path, 126):
        done = under_exec(program)
        assert done.returncode == status
        assert done.stderr.startswith(f"onnx-light: error: cannot run '{program}'")
    assert command(capsys, "exec", "--")[0] == 2


APPLICATION = """
import json, os, pathlib, time
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")


async def app(scope, receive, send):
    # This worker accepts nothing more until the other has a request too, so each gets one.
    pathlib.Path(f"{os.getpid()}.busy").touch()
    while len(list(pathlib.Path().glob("*.busy"))) < 2:
        time.sleep(0.01)
    (y,) = session.run(None, {"x": np.load("x.npy")})
    answer = {"pid": os.getpid(), "runtime": type(session).__module__, "y": y.tolist()}
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(answer).encode()})
"""


@posix
def test_both_workers_of_uvicorn_run_onnx_light(tmp_path):
    x = normal(3, 16)
    np.save(tmp_path / "x.npy", x)
    expected = InferenceSession(save(perceptron(), tmp_path)).run(None, {"x": x})[0].tolist()
    (tmp_path / "service.py").write_text(APPLICATION)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = (
            f"--fd {listener.fileno()} --workers 2 --lifespan off --timeout-worker-healthcheck {PATIENCE}"
        )
        server = subprocess.Popen(
            [*EXEC, sys.executable, "-m", "uvicorn", "service:app", *options.split()],
            cwd=tmp_path,
            pass_fds=[listener.fileno()],
        )
        first, second = (http.client.HTTPConnection(*listener.getsockname(), PATIENCE) for _ in range(2))
        try:
            first.request("GET", "/")
            deadline = time.monotonic() + PATIENCE
            while not list(tmp_path.glob("*.busy")):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            second.request("GET", "/")
            answers = [json.load(connection.getresponse()) for connection in (first, second)]
        finally:
            (tmp_path / "release.busy").touch()
            first.close()
            second.close()
            server.terminate()
            server.wait(PATIENCE)
    assert len({answer["pid"] for answer in answers} - {server.pid}) == 2
    assert [(answer["runtime"], answer["y"]) for answer in answers] == [("onnx_light", expected)] * 2
