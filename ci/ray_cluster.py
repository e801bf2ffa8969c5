"""Checks `batch` on a Ray cluster of two nodes on loopback, and on the one that `--ray` starts by itself.

pip install 'ray[data]' pandas
python ci/ray_cluster.py
"""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
import pyarrow.parquet as pq

import onnx_light
from onnx_light.batch import Predictor, score

ROWS, BATCH = 4000, 50
MODEL = """<ir_version: 10, opset_import: ["": 21]>
g (float[N, 8] x) => (float[N, 4] y) { a = MatMul(x, w)\n y = Tanh(a) }"""
# Not 127.0.0.1, which `ray start` replaces with the machine's outward address.
NODES = {"head": "127.0.0.2", "second": "127.0.0.3"}
# The `ray` command needs this setting on to join a cluster. With it on, its children look for a route out.
RAY_COMMAND = """import os
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
from ray.scripts.scripts import main
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
main()"""
# As sitecustomize, this makes every Python process refuse and record what it tries to reach beyond loopback.
WATCHMAN = """import os, sys
def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith("ray_bootstrap_config.yaml") and arguments[1] == "r":
        line = "asked where it runs"
    elif event == "socket.getaddrinfo":
        line = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        line = arguments[1][0]
    else:
        return
    if line not in (None, "localhost", "127.0.0.1", "::1", os.uname().nodename):
        with open(os.environ["WATCH_LOG"], "a") as log:
            print(line, file=log)
        if event != "open":
            raise ConnectionRefusedError(line)
sys.addaudithook(watch)"""
OWN_RAY = """import os, ray
from onnx_light.batch import score
before, addresses = dict(os.environ), set()
note = lambda share: addresses.update(node["NodeManagerAddress"] for node in ray.nodes())
for _ in range(2):  # The second Ray must get on with what this process remembers of the first.
    score("model.onnx", "rows.parquet", "own", batch_size=50, overwrite=True, ray="local", progress=note)
assert addresses == {"127.0.0.1"}, addresses
assert os.environ["HOME"] == before["HOME"]"""


def leave_the_network() -> None:
    """Starts this script again in a network that has only loopback: Ray listens on every interface."""
    private = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if sys.argv[1:] == ["--inside"]:
        return
    if shutil.which("unshare") and subprocess.run([*private, "true"], capture_output=True).returncode == 0:
        os.execvp("unshare", [*private, sys.executable, __file__, "--inside"])
    sys.exit(
        "cannot make a private network with unshare and ip; if this one is private already, add --inside"
    )


def isolate(folder: Path) -> None:
    """Keeps Ray on this machine. Call it before Ray is imported."""
    # Even with usage reporting off, a head without this file asks the clouds' metadata services where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(
        PYTHONUSERBASE=site.getuserbase(),
        HOME=str(folder),
        RAY_TMPDIR=str(folder),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system: nodes take the loopback address
    )


@contextlib.contextmanager
def node(folder: Path, name: str, *arguments: str) -> Iterator[None]:
    """`ray stop` would end every Ray process of the machine, so the node gets a process group to signal."""
    command = [sys.executable, "-c", RAY_COMMAND, "start", "--block", "--disable-usage-stats", *arguments]
    command += [f"--node-ip-address={NODES[name]}", "--num-cpus=1", "--object-store-memory=100000000"]
    command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
    log = folder / f"{name}.log"
    with log.open("w") as file:
        environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(command, stdout=file, stderr=file, env=environment, start_new_session=True)
    try:
        deadline = time.monotonic() + 180
        while "Ray runtime started" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the {name} node did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def free_port() -> int:
    with socket.create_server((NODES["head"], 0)) as server:
        return server.getsockname()[1]


def expect(condition: object, claim: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def batch_command(folder: Path, output: str, *arguments: str) -> Any:
    command = [sys.executable, "-m", "onnx_light", "batch", "model.onnx", "--data", "rows.parquet"]
    subprocess.run(
        [*command, "--output", output, f"--batch-size={BATCH}", *arguments], cwd=folder, check=True
    )
    return pq.read_table(folder / output)


def check_lost_worker(folder: Path, address: str, expected: Any) -> None:
    nodes, calls = folder / "nodes", [0]
    nodes.mkdir()

    @onnx_light.kernel("Tanh")
    def fatal_tanh(x: Any) -> Any:
        """Waits for both nodes to be at work. Then one worker dies, in the middle of its second shard."""
        import ray

        if ray.is_initialized():
            (nodes / ray.get_runtime_context().get_node_id()).touch()
            deadline = time.monotonic() + 120
            while len(list(nodes.iterdir())) < 2 and time.monotonic() < deadline:
                time.sleep(0.1)
            calls[0] += 1
            if calls[0] == 8:
                with contextlib.suppress(FileExistsError):
                    (folder / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
        return np.tanh(x)

    paths = folder / "model.onnx", folder / "rows.parquet", folder / "survived"
    score(*paths, batch_size=BATCH, ray=address, kernels=[fatal_tanh])
    result = pq.read_table(folder / "survived")
    expect(len(list(nodes.iterdir())) == 2, "both nodes ran the session's own kernel")
    expect((folder / "killed").exists(), "a worker was killed")
    expect(result["id"].equals(expected["id"]), "no row is lost, repeated or out of order")
    expect(np.allclose(result["y"].to_pylist(), expected["y"].to_pylist(), atol=1e-5), "the scores are right")


def check_map_batches(folder: Path, address: str, expected: Any) -> None:
    import ray.data

    class Counting(Predictor):
        def __call__(self, batch: Any) -> Any:
            return {
                **super().__call__(batch),
                "threads": np.full(len(batch["id"]), self.session.engine.threads),
            }

    ray.init(address, logging_level=logging.ERROR)
    try:
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        dataset = ray.data.read_parquet(str(folder / "rows.parquet")).map_batches(
            Counting,
            fn_constructor_args=[str(folder / "model.onnx")],
            batch_size=BATCH,
            num_cpus=1,
            compute=ray.data.ActorPoolStrategy(size=1),
        )
        rows = sorted(dataset.take_all(), key=lambda row: row["id"])
    finally:
        ray.shutdown()
    scores = [row["y"] for row in rows]
    expect(np.allclose(scores, expected["y"].to_pylist(), atol=1e-5), "map_batches takes the predictor")
    expect({row["threads"] for row in rows} == {1}, "its session has as many threads as its worker has CPUs")


def check_own_ray(folder: Path, expected: Any) -> None:
    """The program has none of the settings of `isolate`, and imports Ray before it asks for a local one."""
    home = folder / "home"
    home.mkdir()
    (home / "sitecustomize.py").write_text(WATCHMAN)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    search_path = os.pathsep.join([str(home), *sys.path])
    environment.update(HOME=str(home), RAY_TMPDIR=str(folder), PYTHONPATH=search_path)
    environment.update(WATCH_LOG=str(home / "log"))
    subprocess.run([sys.executable, "-c", OWN_RAY], cwd=folder, env=environment, check=True)
    expect(same_frames(folder / "own", expected), "a local Ray equals one process, and is on loopback")
    seen = set((home / "log").read_text().splitlines())
    expect(seen == {"asked where it runs"}, f"it tried to reach no other host: {seen}")


def same_frames(result: Path, expected: Any) -> bool:
    return pd.read_parquet(result).to_json() == expected.to_pandas().to_json()


def check_data_frame(folder: Path, expected: Any) -> None:
    frame = Predictor(folder / "model.onnx")(pq.read_table(folder / "rows.parquet").to_pandas()[100:150])
    same = np.array_equal(np.stack(frame["y"]), expected["y"][100:150].to_pylist())
    expect(same and list(frame) == list(expected.to_pandas()), "the predictor takes a data frame")


def check(folder: Path) -> None:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal((8, 4), "f"), "w"))
    onnx.save(model, folder / "model.onnx")
    columns = {
        "id": range(ROWS),
        "x": list(random.standard_normal((ROWS, 8))),
        "note": pd.Categorical([None, "b"] * (ROWS // 2), ["c", "b"]),
    }
    frame = pd.DataFrame(columns, pd.RangeIndex(7, 7 + ROWS, name="customer"))
    frame.to_parquet(folder / "rows.parquet", row_group_size=1500)
    expected = batch_command(folder, "local")
    check_data_frame(folder, expected)
    check_own_ray(folder, expected)

    port = free_port()
    address = f"{NODES['head']}:{port}"
    with (
        node(folder, "head", "--head", f"--port={port}", "--include-dashboard=false", "--no-monitor"),
        node(folder, "second", f"--address={address}"),
    ):
        batch_command(folder, "cluster", "--ray", address)
        expect(same_frames(folder / "cluster", expected), "two nodes equal one process")
        check_lost_worker(folder, address, expected)
        check_map_batches(folder, address, expected)


if __name__ == "__main__":
    leave_the_network()
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # short, for the paths of Ray's sockets
        isolate(Path(scratch))
        check(Path(scratch))
