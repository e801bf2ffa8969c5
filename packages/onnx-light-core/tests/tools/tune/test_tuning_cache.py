"""The tuning cache: who reads what, and what it survives."""

# ruff: noqa: F811  (fixtures are imported)
import json
import os
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from tuning_helpers import GEMM, TASKS, cache_file, chain, command, demo, python  # noqa: F401

import onnx_light
from onnx_light._choose import tuning_cache as cache
from onnx_light._choose import tuning_keys as keys
from onnx_light._choose.tuning_path import cache_path

VERSION_1 = Path(__file__).parents[2] / "data" / "tuning-cache-v1.json"
EXAMPLE = keys.Machine("Example CPU #00000000", "avx2", 2)


def key(op_type, library="onnx_light", implementation="portable"):
    return keys.Key(library, op_type if ":" in op_type else f"ai.onnx:{op_type}", implementation, 1, -1, 1)


@pytest.fixture
def version_1(cache_file, monkeypatch):
    """The fixture file, on the machine that it was written for."""
    monkeypatch.setattr(keys, "_processor", lambda: EXAMPLE[:2])
    shutil.copy(VERSION_1, cache_file)
    return cache_file


def active_tasks():
    """What a new session gives to Gemm."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> g (float[2, 2] x) => (float[2, 2] y) { y = Gemm(x, x) }'
    )
    session = onnx_light.InferenceSession(model, threads=2, libraries=["onnx_light"])
    assert session.run(None, {"x": np.ones((2, 2), np.float32)})[0].tolist() == [[2, 2], [2, 2]]
    return session.engine.plan.choices[0].tuning[TASKS]


def with_warnings(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(), [str(warning.message) for warning in caught]


def edit(path, **fields):
    document = json.loads(path.read_text())
    document["entries"][0].update(fields)
    path.write_text(json.dumps(document))


def test_version_1_is_read_and_written_alike(version_1):
    assert active_tasks() == 8
    assert cache.update(version_1, EXAMPLE, {key("Gemm"): {TASKS: 4}})
    assert active_tasks() == 4
    assert cache.update(version_1, EXAMPLE, {key("Gemm"): {TASKS: 8}})
    assert not cache.update(version_1, EXAMPLE, {key("Gemm"): {TASKS: 8}})
    assert version_1.read_text() == VERSION_1.read_text()


@pytest.mark.parametrize(
    "other",
    [
        {"processor": "Another CPU"},
        {"simd": "avx512"},
        {"threads": 4},
        {"library": "other"},
        {"implementation": "avx2"},
        {"element_type": 11},
        {"device": 0},
        {"tuning_abi": 2},
    ],
    ids=lambda other: next(iter(other)),
)
def test_an_entry_for_another_key_is_unused_and_kept(version_1, other):
    edit(version_1, **other)
    foreign = json.loads(version_1.read_text())["entries"][0]
    assert with_warnings(active_tasks) == (2, [])
    cache.update(version_1, EXAMPLE, {key("Gemm"): {TASKS: 16}})
    assert foreign in json.loads(version_1.read_text())["entries"] and active_tasks() == 16


def test_processors_of_one_name_are_told_apart():
    block = "model name\t: Virtual CPU\nmodel\t\t: {}\ncpu MHz\t\t: {}\nflags\t\t: sse2 avx {}\n".format
    name, simd = keys.describe_processor(block(1, 2400, "avx2"))
    assert name.startswith("Virtual CPU #") and simd == "avx2"
    assert keys.describe_processor(block(1, 3100, "avx2")) == (name, simd)
    assert keys.describe_processor(block(17, 2400, "avx2"))[0] != name
    assert keys.describe_processor(block(1, 2400, "avx2 avx512f"))[1] == "avx512"
    assert keys.describe_processor("Features\t: fp asimd\nCPU part\t: 0xd0c\n")[1] == "neon"


@pytest.mark.parametrize("value", [0, -1, 2**41, 2**70, 4.5, "4", True, None, [4]], ids=repr)
def test_a_bad_value_never_reaches_the_kernel(version_1, value):
    edit(version_1, values={TASKS: value, "unknown": 1})
    found, [message] = with_warnings(lambda: [active_tasks(), active_tasks()])
    assert found == [2, 2] and f"{TASKS}={value!r}" in message and "from 1 to" in message


DAMAGED = [
    b"{",
    VERSION_1.read_bytes()[:200],
    b'{"version": 1, "entries": [7]}',
    VERSION_1.read_bytes().replace(b'"threads": 2', b'"threads": [2]'),
]
FOREIGN = [b"\xff\xfe\x00garbage", b"\0" * 64, b"[]", b"[" * 100_000, b'{"version": "one", "entries": []}']


@pytest.mark.parametrize("content", DAMAGED + FOREIGN, ids=range(9))
def test_reading_warns_once_and_changes_nothing(version_1, content, command):
    version_1.write_bytes(content)
    found, [message] = with_warnings(lambda: [active_tasks(), active_tasks()])
    assert found == [2, 2] and "is ignored" in message
    command("kernel", *GEMM, "--cache", version_1)
    assert version_1.read_bytes() == content and os.listdir(version_1.parent) == [version_1.name]


@pytest.mark.parametrize("content", DAMAGED, ids=range(4))
def test_writing_sets_a_damaged_cache_aside(version_1, content):
    version_1.write_bytes(content)
    earlier = Path(f"{version_1}.damaged")
    earlier.write_text("earlier")
    _, [message] = with_warnings(lambda: cache.update(version_1, EXAMPLE, {key("Gemm"): {TASKS: 4}}))
    assert f"moved to {earlier}-1" in message and active_tasks() == 4
    assert Path(f"{earlier}-1").read_bytes() == content and earlier.read_text() == "earlier"


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        *(("", content) for content in FOREIGN),
        ("", b'{"version": 1, "entries": [], "mine": 1}'),
        (".lock", b"mine"),
        (".new", b"mine"),
    ],
    ids=range(8),
)
def test_writing_harms_no_file_that_is_no_cache(cache_file, command, suffix, content):
    path = Path(f"{cache_file}{suffix}")
    path.write_bytes(content)
    assert "cannot write the tuning cache" in command("kernel", *GEMM, "--tune", status=1).err
    assert path.read_bytes() == content and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_is_read(version_1, encoding):
    text = VERSION_1.read_text().replace(": 2,", ": 2.0,").replace(": 8", ": 8.0").replace("\n", "\r\n")
    version_1.write_bytes(text.encode(encoding))
    assert with_warnings(active_tasks) == (8, [])


def test_a_newer_format_is_left_alone(version_1, command):
    newer = VERSION_1.read_text().replace('"version": 1', '"version": 2')
    version_1.write_text(newer)
    found, [message] = with_warnings(active_tasks)
    assert found == 2 and "version 2" in message
    assert "version 2" in command("kernel", *GEMM, "--tune", status=1).err
    assert version_1.read_text() == newer and os.listdir(version_1.parent) == [version_1.name]


def test_places_that_hold_no_cache(monkeypatch, tmp_path, command):
    (tmp_path / "file").touch()
    for place, count in [
        (tmp_path, 1),
        (tmp_path / "file" / "below", 1),
        (tmp_path / "file", 0),
        (os.devnull, 0),
    ]:
        monkeypatch.setenv("ONNX_LIGHT_TUNING_CACHE", str(place))
        found, messages = with_warnings(active_tasks)
        assert (found, len(messages)) == (2, count)
    assert (
        "cannot write" in command("kernel", *GEMM, "--tune", "--cache", tmp_path / "file" / "x", status=1).err
    )


@pytest.mark.skipif(sys.platform != "linux", reason="XDG folders, links and modes")
def test_the_default_place_may_be_a_link(monkeypatch, tmp_path, version_1):
    monkeypatch.delenv("ONNX_LIGHT_TUNING_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    link = tmp_path / "onnx-light" / "tuning.json"
    link.parent.mkdir()
    link.symlink_to(version_1)
    version_1.chmod(0o640)
    cache.update(cache_path(), EXAMPLE, {key("Gemm"): {TASKS: 16}})
    assert link.is_symlink() and version_1.stat().st_mode & 0o777 == 0o640 and active_tasks() == 16


def test_a_python_kernel_runs_with_the_value_that_was_tuned(demo, command):
    demo.add("Step", lambda size, block: 1 / block)
    demo.add("Reader", lambda size, block: 1, compute=lambda x, block: x * block, shared_with="demo:Step")

    def factor():
        session = onnx_light.InferenceSession(chain("Reader"))
        return session.run(None, {"v0": np.ones(16, np.float32)})[0][0]

    assert factor() == 2
    assert "(shared with demo:Step)" in command("kernel", "--kernel", "Reader").out
    [calibration] = command("kernel", "--kernel", "Reader", "--tune", "--json").json["calibrations"]
    assert calibration["kernel"] == "demo:Step" and factor() == 8


WORKERS = """
import os, sys, numpy, onnx_light
session = onnx_light.InferenceSession(sys.argv[1], threads=2, libraries=["onnx_light"])
before = len(os.listdir("/proc/self/task"))
assert session.run(None, {"v0": numpy.full(4096, -3, numpy.float32)})[0].tolist() == [3] * 4096
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_native_kernel_in_a_new_process_obeys_the_tuned_value(tmp_path, command, monkeypatch):
    from onnx_light._tools.tune import workloads

    onnx.save(chain("Abs", domain="", size=4096), tmp_path / "abs.onnx")
    assert python("-c", WORKERS, tmp_path / "abs.onnx").stdout == "0\n"

    # The verdict is scripted: a value takes as many seconds as it says, so the smaller one wins.
    monkeypatch.setattr(workloads.Case, "checked", lambda case, values: values["parallel.minimum_elements"])
    monkeypatch.setattr(workloads.Case, "sample", lambda case, value: float(value))
    selection = ["--kernel", "Abs", "--dtype", "FLOAT", "--impl", "portable", "--threads", "2"]
    sweep = ["--parameter", "parallel.minimum_elements=default,1024"]
    command("kernel", *selection, "--tune", *sweep)

    assert "active=1024 (cache)" in python("-m", "onnx_light", "kernel", *selection).stdout
    assert python("-c", WORKERS, tmp_path / "abs.onnx").stdout == "1\n"


# Each waits for the others before it starts, and dawdles between reading the file and replacing it.
EIGHT = """
import os, sys, time
import onnx_light._tools.tune.calibrate
from onnx_light._cli import main

fsync = os.fsync
os.fsync = lambda file: (time.sleep(0.1), fsync(file))
gate, opener = os.pipe()
children = []
for name in sys.argv[1:]:
    if (child := os.fork()) == 0:
        os.close(opener)
        os.read(gate, 1)
        sweep = ["--parameter", "parallel.minimum_elements=default,8192", "--maximum-duration-ms", "10"]
        selection = ["--kernel", name, "--dtype", "FLOAT", "--impl", "portable"]
        os._exit(main(["kernel", *selection, "--tune", *sweep]))
    children.append(child)
os.close(opener)
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_eight_tunings_at_once_lose_no_entry(cache_file):
    shutil.copy(VERSION_1, cache_file)
    earlier = cache.read(cache_file)
    names = ["Abs", "Add", "Sub", "Mul", "Div", "Min", "Max", "Softmax"]
    python("-c", EIGHT, *names)
    entries = cache.read(cache_file)
    assert {found for machine, found in entries if machine != EXAMPLE} == set(map(key, names))
    assert len(earlier) == 2 and all(entries[where] == values for where, values in earlier.items())


# The file size limit kills the writer in the middle of its write, with the lock held and no clean-up.
KILLED = """
import resource, signal, sys
from onnx_light._cli import main

sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_kill_during_a_write_loses_no_entry(cache_file, command):
    shutil.copy(VERSION_1, cache_file)
    tune = ["kernel", *GEMM, "--tune", "--parameter", f"{TASKS}=default,1", "--maximum-duration-ms", "10"]
    assert (
        subprocess.run([sys.executable, "-c", KILLED, *tune], capture_output=True).returncode
        == -signal.SIGXFSZ
    )
    assert Path(f"{cache_file}.new").stat().st_size == 300
    assert cache_file.read_bytes() == VERSION_1.read_bytes()
    assert not command(*tune).err
    assert len(cache.read(cache_file)) == 3 and not Path(f"{cache_file}.new").exists()
