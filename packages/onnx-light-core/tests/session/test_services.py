"""Threads, processes and exit."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from text_models import batch, run_script, two_layers

from onnx_light import InferenceSession
from onnx_light._base import cores

ROWS = (1, 7, 64, 500, 33)
linux_only = pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="it reads /proc")


def bits(outputs):
    return [(output.shape, output.tobytes()) for output in outputs]


def test_eight_threads_get_the_serial_bits():
    """Two of them also ask for inner values, so that plans are built while others run."""
    names = [None] * 6 + [["d"], ["b", "y"]]
    serial = InferenceSession(two_layers(), threads=2)
    expected = [[bits(serial.run(wanted, batch(rows))) for rows in ROWS] for wanted in names]
    session, start = InferenceSession(two_layers(), threads=2), threading.Barrier(len(names))

    def work(wanted):
        start.wait()
        return [bits(session.run(wanted, batch(rows))) for rows in ROWS * 10]

    with ThreadPoolExecutor(len(names)) as pool:
        assert list(pool.map(work, names)) == [results * 10 for results in expected]


def test_the_bits_do_not_depend_on_where_the_input_lies_or_on_earlier_runs():
    session, x = InferenceSession(two_layers(), threads=3), batch(500)["x"]
    expected = bits(session.run(None, {"x": x}))
    for shift in range(1, 17):
        session.run(None, {"x": np.full((490 + shift, 96), np.nan, np.float32)})
        moved = np.empty(x.size + shift, np.float32)[shift:].reshape(x.shape)
        moved[:] = x
        assert bits(session.run(None, {"x": moved})) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_fork_while_other_threads_run_and_build():
    run_script("""
        import gc, os, signal, threading, warnings
        from onnx.reference.op_run import OpRun
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        parent, inside, done = os.getpid(), threading.Semaphore(0), threading.Event()

        def stall():
            if os.getpid() == parent and threading.current_thread().name == "stalling":
                inside.release()
                done.wait()

        class Asinh(OpRun):
            def __init__(self, *arguments):
                stall()
                super().__init__(*arguments)

            def _run(self, x):
                stall()
                return (np.arcsinh(x),)

        session = onnx_light.InferenceSession(two_layers(), threads=2, kernels=[Asinh])
        busy = onnx_light.InferenceSession(two_layers(), threads=2)
        feeds = batch(500)
        expected = session.run(None, feeds)

        def keep_running():
            while not done.is_set():
                busy.run(None, feeds)

        for names in (None, ["d", "z"]):
            threading.Thread(target=session.run, args=(names, feeds), name="stalling").start()
            inside.acquire()
        threading.Thread(target=keep_running).start()
        for _ in range(5):
            if not (child := os.fork()):
                signal.alarm(20)
                same = all(map(np.array_equal, session.run(None, feeds), expected))
                same &= np.allclose(session.run(["d", "z"], feeds)[1], expected[1], atol=1e-5)
                same &= np.allclose(busy.run(None, feeds)[0], expected[0], atol=1e-5)
                os._exit(0 if same and gc.isenabled() else 1)
            if status := os.waitpid(child, 0)[1]:
                break
        done.set()
        assert status == 0, status
    """)


def test_spawn():
    run_script("""
        import multiprocessing
        session = onnx_light.InferenceSession(two_layers(), threads=2)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results = pool.apply(session.run, (None, batch(64)))
        for got, expected in zip(results, session.run(None, batch(64)), strict=True):
            assert_same(got, expected)
    """)


def test_exit_with_daemon_threads_inside_runs():
    """They come back from native steps, enter Python ones, and loop, while the interpreter goes down."""
    assert "finalized" in run_script("""
        import os, threading, time, types
        native = onnx_light.InferenceSession(model("g (float[n, 96] x) => (y) { y = Softmax(x) }"), threads=2)
        mixed = onnx_light.InferenceSession(two_layers(), threads=2, memory_limit=10**9)
        endless = onnx_light.InferenceSession(model(ENDLESS))

        def serve(session, feeds):
            started.release()
            while True:
                session.run(None, feeds)

        started = threading.Semaphore(0)
        for job in [(native, batch(500)), (mixed, batch(500)), (endless, {"go": True, "x": f32(1, 2)})] * 2:
            threading.Thread(target=serve, args=job, daemon=True).start()
            started.acquire()

        class SlowExit:
            def __del__(self, sleep=time.sleep, write=os.write):
                sleep(0.3)
                write(1, b"finalized")

        sys.modules["holder"] = types.ModuleType("holder")
        sys.modules["holder"].slow = SlowExit()
    """)


@linux_only
def test_idle_workers_sleep_and_nothing_opens_a_socket():
    run_script("""
        import os, time
        sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event, file=sys.stderr))
        others = set(os.listdir("/proc/self/task"))
        session = onnx_light.InferenceSession(two_layers(), threads=3)
        session.run(None, batch(500))
        workers = set(os.listdir("/proc/self/task")) - others
        assert workers

        def activity():
            lines = (line for task in workers for line in open(f"/proc/self/task/{task}/status"))
            return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

        while sum("sleeping" in line for line in activity()) < len(workers):
            time.sleep(0.01)
        before = activity()
        time.sleep(0.2)
        assert activity() == before
        assert not any("socket" in os.path.realpath(f"/proc/self/fd/{fd}") for fd in range(3, 100))
    """)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, float("inf")),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "400000 100000"}, 2.5),
        ("0::/outside/the/container", {"cpu.max": "50000 100000"}, 0.5),
        (
            "4:cpu,cpuacct:/x\n3:cpuset:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300\n", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, float("inf")),
        ("junk", {}, float("inf")),
    ],
)
def test_cgroup_quotas(membership, files, expected, tmp_path):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cgroup_cores(tmp_path / "membership", tmp_path) == expected


@pytest.mark.parametrize(
    ("logical", "physical", "quota", "threads"),
    [(3, 3, float("inf"), 3), (8, 4, float("inf"), 4), (8, 4, 6, 4), (8, 8, 2.5, 2), (8, 8, 0.5, 1)],
)
def test_default_threads_take_the_tighter_of_cores_and_quota(logical, physical, quota, threads, monkeypatch):
    monkeypatch.setattr(cores, "count_processors", lambda: logical)
    monkeypatch.setattr(cores, "count_physical_cores", lambda: physical)
    monkeypatch.setattr(cores, "cgroup_cores", lambda: quota)
    assert InferenceSession(two_layers()).engine.threads == threads


@linux_only
@pytest.mark.parametrize(("quota", "threads", "most"), [(2, 2, 1), (1, 3, 2)])
def test_concurrent_runs_add_no_workers_past_the_quota_or_their_threads(quota, threads, most):
    run_script(f"""
        import os, threading
        from onnx_light._base import cores
        cores.count_processors, cores.cgroup_cores = lambda: 64, lambda: {quota}
        others = set(os.listdir("/proc/self/task"))
        graph = model("g (float[n] x) => (y) {{ y = Add(x, x) }}")
        session, feeds = onnx_light.InferenceSession(graph, threads={threads}), {{"x": np.ones(2**20, "f")}}

        def serve():
            others.add(str(threading.get_native_id()))
            for _ in range(20):
                session.run(None, feeds)

        callers = [threading.Thread(target=serve) for _ in range(6)]
        [caller.start() for caller in callers], [caller.join() for caller in callers]
        assert len(set(os.listdir("/proc/self/task")) - others) == {most}
    """)


def test_a_profile_that_is_never_ended_is_written_once(tmp_path):
    run_script(f"""
        import os
        os.chdir({str(tmp_path)!r})

        def profiled(prefix):
            options = onnx_light.SessionOptions(enable_profiling=True, profile_file_prefix=prefix)
            session = onnx_light.InferenceSession(two_layers(), options)
            session.run(None, batch(1))
            return session

        profiled("dropped")
        assert len(os.listdir()) == 1
        kept, ended = profiled("kept"), profiled("ended")
        ended.end_profiling()
        os.chdir("..")
    """)
    files = sorted(tmp_path.iterdir())
    assert [file.name.partition("_")[0] for file in files] == ["dropped", "ended", "kept"]
    assert all(json.loads(file.read_text())[0]["name"] == "model_run" for file in files)
