import errno
import json
import os
import pickle
import shutil
import stat
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from plugin_support import Plugin, fresh_registry, install  # noqa: F401
from small_models import classifier, command, model, normal, perceptron, save

import onnx_light
from onnx_light._cache import entry, key
from onnx_light._choose import tuning_path
from onnx_light._choose.tuning_keys import Key, this_machine
from onnx_light._plan import build
from onnx_light._plugins import discovery

X = {"x": normal(5, 16)}
WIDE = {"x": normal(2, 600)}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "plans"


def wide(seed=0):
    """Its weights are large enough to be mapped from their file, and to be stored only in packed form."""
    return model(
        "g (float[N, 600] x) => (y) { a = MatMul(x, w)\n y = Tanh(a) }", w=normal(600, 600, seed=seed) / 25
    )


def status(session):
    return onnx_light.tools.explain(session).plan_cache


def opened(source, cache, expected, **options):
    session = onnx_light.InferenceSession(source, plan_cache=cache, **options)
    assert status(session).startswith(expected), status(session)
    return session


def assert_same(session, source, feeds, **options):
    plain = onnx_light.InferenceSession(source, **options)
    np.testing.assert_equal(session.run(None, feeds), plain.run(None, feeds))
    assert session.explain() == plain.explain()
    for describe in "get_inputs", "get_outputs", "get_overridable_initializers", "get_modelmeta":
        assert getattr(session, describe)() == getattr(plain, describe)()


LOOP = """g (float[N, 16] x) => (y, rows) {
    three = Constant<value_int = 3>()
    y, rows = Loop(three, "", x) <body = b (int64 i, bool c, v) => (c, next, next) {
        a = MatMul(v, w)
        next = Add(a, x)
    }>
}"""
MODELS = {
    "perceptron": (perceptron, X),
    "wide": (wide, WIDE),
    "python steps": (classifier, {"x": normal(3, 2)}),
    "loop": (lambda: model(LOOP, w=normal(16, 16)), X),
    "seed": (lambda: model("g (float[N, 16] x) => (y) { y = RandomNormalLike<seed = 3.0>(x) }"), X),
    "bfloat16": (lambda: model("g (float[N, 16] x) => (y) { y = Cast<to = 16>(x) }"), X),
    "nan": (lambda: model("g (float[N, 16] x) => (y) { y = LeakyRelu<alpha = nan>(x) }"), X),
    "strings": (
        lambda: model("g (int64[N] i) => (y) { y = Gather(t, i) }", t=np.array(["é", "\n"], object)),
        {"i": np.array([1, 0])},
    ),
}


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"libraries": ["onnx_light"]}])
@pytest.mark.parametrize("name", MODELS)
def test_a_stored_plan_is_the_built_one(name, options, cache, monkeypatch):
    make, feeds = MODELS[name]
    assert_same(opened(make(), cache, "stored in", **options), make(), feeds, **options)
    with monkeypatch.context() as patch:
        patch.delattr(build, "prepare")
        session = opened(make(), cache, "loaded from", **options)
    assert_same(session, make(), feeds, **options)


def test_a_further_plan_is_stored_without_the_weights_again(cache):
    expected = onnx_light.InferenceSession(wide()).run(["a"], WIDE)
    for found in "stored in", "loaded from":
        np.testing.assert_equal(opened(wide(), cache, found).run(["a"], WIDE), expected)
    small, large = sorted(path.stat().st_size for path in cache.iterdir())
    assert small < large / 100


def test_it_is_off_by_default_and_follows_the_environment(cache, monkeypatch):
    assert status(onnx_light.InferenceSession(perceptron())) is None
    monkeypatch.setenv("ONNX_LIGHT_PLAN_CACHE", str(cache))
    assert status(onnx_light.InferenceSession(perceptron(), plan_cache="")) is None
    opened(perceptron(), None, "stored in")
    with pytest.raises(onnx_light.InputError, match="path of a folder"):
        onnx_light.InferenceSession(perceptron(), plan_cache=True)


def test_its_files_are_private(cache):
    opened(perceptron(), cache, "stored in")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache, *cache.iterdir())] == [0o700, 0o600]


def test_a_pickle_keeps_the_folder(cache, tmp_path):
    session = opened(save(wide(), tmp_path, external=True), cache, "stored in")
    assert status(pickle.loads(pickle.dumps(session))).startswith("loaded from")


@pytest.mark.parametrize("external", [False, True])
def test_other_weights_of_the_same_size_and_time_are_noticed(external, cache, tmp_path):
    path = save(wide(), tmp_path, external)
    opened(path, cache, "stored in")
    holder = tmp_path / "weights.bin" if external else path
    before = holder.stat()
    with holder.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(64))
    os.utime(holder, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same(opened(path, cache, "stored in"), path, WIDE)


def test_models_that_differ_in_external_data_alone_keep_an_entry_each(cache, tmp_path):
    for expected in "stored in", "loaded from":
        for seed in range(2):
            folder = tmp_path / str(seed)
            if not folder.exists():
                folder.mkdir()
                save(wide(seed), folder, external=True)
            assert_same(opened(folder, cache, expected), wide(seed), WIDE)


def test_missing_external_data_is_still_an_error(cache, tmp_path):
    path = save(wide(), tmp_path, external=True)
    opened(path, cache, "stored in")
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(onnx_light.ModelError, match="is missing"):
        onnx_light.InferenceSession(path, plan_cache=cache)


def session_options(change):
    options = onnx_light.SessionOptions()
    change(options)
    return {"sess_options": options}


OTHER_BIAS = onnx_light.OrtValue.ortvalue_from_numpy(normal(32, seed=9))
OPTIONS = {
    "threads": {"threads": 3},
    "optimize": {"optimize": False},
    "precision": {"precision": "bfloat16"},
    "libraries": {"libraries": ["onnx_light"]},
    "limits": {"limits": onnx_light.Limits(folded_bytes=0)},
    "dimension": session_options(lambda options: options.add_free_dimension_override_by_name("N", 5)),
    "initializer": session_options(lambda options: options.add_initializer("b1", OTHER_BIAS)),
    "denormals": session_options(lambda o: o.add_session_config_entry("session.set_denormal_as_zero", "1")),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_has_an_entry_of_its_own(name, cache):
    opened(perceptron(), cache, "stored in", threads=1)
    options = {"threads": 1, **OPTIONS[name]}
    assert_same(opened(perceptron(), cache, "stored in", **options), perceptron(), X, **options)
    opened(perceptron(), cache, "loaded from", threads=1)


def test_tuned_values_the_processor_and_the_environment_count(cache, tmp_path, monkeypatch):
    def tune():
        fields = this_machine(1)._asdict() | Key("any", "ai.onnx:Gemm", "any", 1, -1, 1)._asdict()
        path = tmp_path / "tuning.json"
        path.write_text(json.dumps({"version": 1, "entries": [fields | {"values": {"block": 2}}]}))
        monkeypatch.setenv(tuning_path.VARIABLE, str(path))

    changes = [
        tune,
        lambda: monkeypatch.setattr(key, "this_machine", lambda threads: ("another", "avx2", threads)),
        lambda: monkeypatch.setattr(key, "processor_features", lambda: ["flags: fewer"]),
        lambda: monkeypatch.setenv("ONNX_LIGHT_MY_PLUGIN_MODE", "exact"),
    ]
    opened(perceptron(), cache, "stored in", threads=1)
    for change in changes:
        change()
        opened(perceptron(), cache, "stored in", threads=1)
        opened(perceptron(), cache, "loaded from", threads=1)


FOLDING_PLUGIN = """
    import numpy as np, onnx_light

    @onnx_light.pattern("Tanh", order=onnx_light.Phase.STORED)
    def scale(editor, node):
        editor.replace(node.outputs[0], editor.op("Mul", node.input(0), np.float32({factor})))

    @onnx_light.hookimpl
    def onnx_light_rewrites():
        return [scale]
"""


def test_a_plugins_code_counts(cache, install):  # noqa: F811
    tanh = model("g (float[N, 16] x) => (y) { y = Tanh(x) }")
    opened(tanh, cache, "stored in")
    folder = install("scaling", FOLDING_PLUGIN.format(factor=2))
    for expected in "stored in", "loaded from":
        np.testing.assert_equal(opened(tanh, cache, expected).run(None, X), [X["x"] * 2])

    time.sleep(0.05)  # A file's times are coarser than the clock.
    source = folder / "scaling_module.py"
    source.write_text(source.read_text().replace("float32(2)", "float32(30)"))
    opened(tanh, cache, "not stored, because the files of 'scaling' have changed since this process started")
    del sys.modules["scaling_module"]
    discovery.discover()
    np.testing.assert_equal(opened(tanh, cache, "stored in").run(None, X), [X["x"] * 30])


def test_an_attribute_that_cannot_be_stored_is_named(cache, install):  # noqa: F811
    install(
        "odd",
        """
        import onnx_light

        @onnx_light.pattern("Tanh", order=onnx_light.Phase.STORED)
        def mark(editor, node):
            editor.replace(node.outputs[0], editor.op("Apply", node.input(0), domain="odd", function=abs))

        @onnx_light.hookimpl
        def onnx_light_rewrites():
            return [mark]

        @onnx_light.hookimpl
        def onnx_light_kernels():
            return [onnx_light.kernel("Apply", "odd")(lambda x, *, function: function(x))]
        """,
    )
    tanh = model("g (float[N, 16] x) => (y) { y = Tanh(x) }")
    session = opened(tanh, cache, "not stored, because the attribute 'function'")
    np.testing.assert_equal(session.run(None, X), [abs(X["x"])])
    assert list(cache.iterdir()) == []


def test_code_that_is_not_installed_is_never_cached(cache):
    double = onnx_light.kernel("Tanh")(lambda x: x * 2)
    opened(perceptron(), cache, "stored in")
    session = opened(perceptron(), cache, "not stored, because the code of a kernel", kernels=[double])
    assert_same(session, perceptron(), X, kernels=[double])
    opened(perceptron(), cache, "not stored, because the plugin 'Plugin'", plugins=[Plugin(double)])


def flip(path, share):
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 1
    path.write_bytes(data)


def of_another_model(path):
    other = path.parent.parent / "other"
    opened(wide(1), other, "stored in")
    shutil.copy(next(other.iterdir()), path)


def as_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    **{f"a bit at {share}": lambda path, share=share: flip(path, share) for share in (0, 0.5, 0.9999, 1)},
    "empty": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 1),
    "longer": lambda path: os.truncate(path, path.stat().st_size + 4096),
    "a pickle": lambda path: path.write_bytes(pickle.dumps([print] * 100)),
    "another model's": of_another_model,
    "writable by all": lambda path: path.chmod(0o666),
    "a pipe": as_pipe,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_rebuilt(kind, cache):
    opened(wide(), cache, "stored in")
    DAMAGE[kind](*cache.iterdir())
    assert_same(opened(wide(), cache, "stored in"), wide(), WIDE)
    opened(wide(), cache, "loaded from")


def test_another_users_entry_is_not_trusted(cache, monkeypatch):
    opened(wide(), cache, "stored in")
    monkeypatch.setattr(os, "geteuid", lambda: next(cache.glob("*.plan"), cache).stat().st_uid + 1)
    assert_same(opened(wide(), cache, "not stored, because another user"), wide(), WIDE)


def test_a_live_session_outlasts_clearing_and_reports_truncation(cache, capsys):
    session = opened(wide(), cache, "stored in")
    assert command(capsys, "plan-cache", cache, "--clear")[0] == 0
    assert_same(session, wide(), WIDE)
    session = opened(wide(), cache, "stored in")
    os.truncate(*cache.iterdir(), 100)
    with pytest.raises(onnx_light.OnnxLightError, match="plan cache has been truncated"):
        session.run(None, WIDE)


def test_a_full_disk_and_a_folder_that_cannot_be_made_do_no_harm(cache, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    assert_same(opened(wide(), tmp_path / "file" / "plans", "not stored, because of the error"), wide(), WIDE)

    def refuse(self, manifest):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(entry.EntryWriter, "finish", refuse)
    assert_same(opened(wide(), cache, "not stored, because of the error 'No space"), wide(), WIDE)
    assert list(cache.iterdir()) == []


def test_a_read_only_folder_serves_what_it_has(cache, monkeypatch):
    opened(wide(), cache, "stored in")
    real_open = os.open

    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(
        os,
        "open",
        lambda path, flags, *rest: refuse() if flags & os.O_CREAT else real_open(path, flags, *rest),
    )
    opened(wide(), cache, "loaded from")
    assert_same(opened(wide(1), cache, "not stored, because of the error 'Read-only"), wide(1), WIDE)


def test_the_least_recently_used_entries_and_abandoned_drafts_go(cache, monkeypatch):
    monkeypatch.setenv("ONNX_LIGHT_PLAN_CACHE_MB", "3.2")  # This is room for two.
    for seed in 0, 1:
        opened(wide(seed), cache, "stored in")
    draft, mine = cache / f"{'0' * 32}.plan.{'0' * 16}.part", cache / "notes.plan"
    for path in draft, mine:
        path.write_text("x")
    for path in cache.iterdir():
        os.utime(path, (1, 1))
    opened(wide(0), cache, "loaded from")
    opened(wide(2), cache, "stored in")
    assert (draft.exists(), mine.exists()) == (False, True)
    opened(wide(0), cache, "loaded from")
    opened(wide(1), cache, "stored in")
    monkeypatch.setenv("ONNX_LIGHT_PLAN_CACHE_MB", "1")
    opened(wide(3), cache, "not stored, because it is larger than the folder's limit")
    monkeypatch.setenv("ONNX_LIGHT_PLAN_CACHE_MB", "2 GB")
    with pytest.raises(onnx_light.InputError, match="number of megabytes"):
        onnx_light.InferenceSession(wide(), plan_cache=cache)


def test_the_commands(cache, tmp_path, capsys):
    path = save(perceptron(), tmp_path)
    assert "Plan cache: stored in" in command(capsys, "explain", path, "--plan-cache", cache)[1]
    (cache / "mine.txt").write_text("stays")
    (listed,) = json.loads(command(capsys, "plan-cache", cache, "--json")[1])["entries"]
    assert (listed["model"], listed["bytes"]) == (str(path), (cache / listed["file"]).stat().st_size)
    assert "1 file" in command(capsys, "plan-cache", cache)[1]
    assert "Removed 1 file" in command(capsys, "plan-cache", cache, "--clear")[1]
    assert [path.name for path in cache.iterdir()] == ["mine.txt"]
    assert command(capsys, "plan-cache")[0] == 2


WORKER = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
total = session.run(None, {"x": np.ones((1, 600), np.float32)})[0].sum()
print(total, *{line.split()[4] for line in open("/proc/self/maps") if ".plan" in line})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_workers_that_start_together_under_exec_map_one_file(cache, tmp_path):
    onnx.save(wide(), tmp_path / "wide.onnx")
    start = [
        sys.executable,
        "-m",
        "onnx_light",
        "exec",
        "--plan-cache",
        cache,
        "--",
        sys.executable,
        "-c",
        WORKER,
    ]
    workers = [subprocess.Popen([*start, tmp_path / "wide.onnx"], stdout=subprocess.PIPE) for _ in range(4)]
    (answer,) = {worker.communicate()[0] for worker in workers}
    (path,) = cache.iterdir()
    assert int(answer.split()[1]) == path.stat().st_ino
