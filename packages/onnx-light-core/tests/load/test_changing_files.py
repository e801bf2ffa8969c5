"""A model's files are overwritten, truncated, moved and replaced, during a load and after it."""

import ctypes
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import onnx
import pytest
from model_builder import f32, parse
from text_models import run_script

import onnx_light
from onnx_light import InferenceSession, OnnxLightError
from onnx_light._base import snapshot

pytestmark = pytest.mark.skipif(os.name != "posix", reason="only there are files mapped")

GRAPH = """g (int64[1] i) => (y) {
    row = Gather(table, i)
    product = MatMul(row, matrix)
    y = Add(product, bias)
}"""
FEEDS = {"i": [1]}
CHANGED = "has changed since the session was made"


def save(folder, value, external=True):
    """Returns the model's path and that of its weights. Its result is `result_of(value)`."""
    sizes = {"table": (600, 512), "matrix": (512, 600), "bias": (600,)}
    model = parse(GRAPH, {"": 21}, {name: np.full(shape, value, np.float32) for name, shape in sizes.items()})
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=external, location="m.data")
    return folder / "m.onnx", folder / ("m.data" if external else "m.onnx")


def result_of(value):
    return {512 * value * value + value}


def result(session, names=None):
    return set(session.run(names, FEEDS)[0].flat)


def overwrite(path, new):
    shutil.copyfile(new, path)


def truncate(path, new):
    os.truncate(path, 0)


def overwrite_and_keep_the_time(path, new):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(new.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def move_and_overwrite(path, new):
    overwrite(path.rename(path.with_name("moved")), new)


def overwrite_and_remove(path, new):
    overwrite(path, new)
    path.unlink()


HARMFUL = [overwrite, truncate, overwrite_and_keep_the_time, move_and_overwrite, overwrite_and_remove]


@pytest.fixture(params=["just written", "quiet"])
def age(request, monkeypatch):
    """A file that has been quiet for a while is hashed only once, on a thread."""
    if request.param == "quiet":
        monkeypatch.setattr(snapshot, "_RECENT_NS", 0)
        monkeypatch.setattr(snapshot, "_THREAD_FROM", 0)


@pytest.mark.parametrize("external", [True, False])
@pytest.mark.parametrize("change", HARMFUL)
def test_runs_go_on_and_further_plans_are_refused(change, external, age, tmp_path):
    (path, weights), (_, new) = save(tmp_path / "live", 1, external), save(tmp_path / "new", 2, external)
    sessions = [InferenceSession(path), InferenceSession(path, libraries=["onnx_light"], optimize=False)]
    change(weights, new)
    for session in sessions:
        assert result(session) == result_of(1)
        with pytest.raises(OnnxLightError, match=CHANGED):
            session.run(["y", "row"], FEEDS)
        assert result(session) == result_of(1)


@pytest.mark.parametrize("external", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda path, new: new.replace(path),
        lambda path, new: path.unlink(),
        lambda path, new: path.touch(),
        lambda path, new: path.write_bytes(path.read_bytes()),
    ],
)
def test_a_change_that_keeps_the_contents_stops_nothing(change, external, age, tmp_path):
    (path, weights), (_, new) = save(tmp_path / "live", 1, external), save(tmp_path / "new", 2, external)
    session = InferenceSession(path)
    change(weights, new)
    assert result(session, ["y", "row"]) == result_of(1)


def during_the_load(action):
    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_rewrites(self):
            return [onnx_light.Rewrite("meddle", lambda _: action())]

    return Plugin()


@pytest.mark.parametrize("external", [True, False])
@pytest.mark.parametrize("change", HARMFUL)
def test_a_load_in_progress_is_refused(change, external, tmp_path):
    (path, weights), (_, new) = save(tmp_path / "live", 1, external), save(tmp_path / "new", 2, external)
    with pytest.raises(OnnxLightError, match=CHANGED):
        InferenceSession(path, threads=2, plugins=[during_the_load(lambda: change(weights, new))])


def test_a_load_in_progress_outlives_a_rename(age, tmp_path):
    (path, weights), (_, new) = save(tmp_path / "live", 1), save(tmp_path / "new", 2)
    session = InferenceSession(path, plugins=[during_the_load(lambda: new.replace(weights))])
    assert result(session) == result_of(1)


def test_a_bus_error_of_somebody_else_still_ends_the_process(tmp_path):
    path, _ = save(tmp_path / "live", 1)
    run_script(f"""
        import faulthandler, mmap, os, resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not (child := os.fork()):
            signal.alarm(20)
            first = onnx_light.InferenceSession({str(path)!r})
            faulthandler.enable(open(os.devnull, "w"))
            second = onnx_light.InferenceSession({str(path)!r})
            with open({str(tmp_path / "other")!r}, "w+b") as file:
                file.truncate(8192)
                theirs = mmap.mmap(file.fileno(), 0)
                file.truncate(0)
            os._exit(theirs[0])
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGBUS
    """)


def test_a_tensor_attribute_is_copied_too(tmp_path):
    @onnx_light.kernel("Last", "my")
    def last(*, values):
        return values[-1:]

    model = parse("g () => (float[1] y) { y = my.Last <values = float[1] {0}> () }", {"": 21, "my": 1})
    model.graph.node[0].attribute[0].t.CopyFrom(
        onnx.numpy_helper.from_array(np.ones(300_000, np.float32), "v")
    )
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", convert_attribute=True
    )
    session = InferenceSession(tmp_path / "m.onnx", kernels=[last], optimize=False)
    (tmp_path / "m.data").write_bytes(bytes(1_200_000))
    assert session.run(None, {})[0] == f32(1)


@pytest.mark.parametrize("change", [overwrite, lambda path, new: new.replace(path)])
def test_a_pickle_refuses_other_weights(change, tmp_path):
    (path, weights), (_, new) = save(tmp_path / "live", 1), save(tmp_path / "new", 2)
    session, original = InferenceSession(path), weights.read_bytes()
    before = pickle.dumps(session)
    change(weights, new)
    after = pickle.dumps(session)
    for data in before, after:
        with pytest.raises(OnnxLightError, match=r"'m\.data' holds other weights"):
            pickle.loads(data)
    weights.write_bytes(original)
    assert result(pickle.loads(after)) == result_of(1)


def test_a_model_file_that_is_written_over_is_not_pickled(tmp_path):
    (path, _), (new, _) = save(tmp_path / "live", 1, False), save(tmp_path / "new", 2, False)
    session = InferenceSession(path)
    overwrite(path, new)
    with pytest.raises(OnnxLightError, match=CHANGED):
        pickle.dumps(session)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_the_folder_of_the_weights_may_be_given(as_bytes, tmp_path, monkeypatch):
    (path, _), _ = save(tmp_path / "live", 1), save(tmp_path / "weights", 2)
    monkeypatch.chdir(tmp_path)
    options = onnx_light.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "weights")
    session = InferenceSession(path.read_bytes() if as_bytes else path, options)
    monkeypatch.chdir(path.parent)
    assert result(session) == result(pickle.loads(pickle.dumps(session))) == result_of(2)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="it reads /proc")
def test_a_session_holds_no_descriptor_and_little_address_space(tmp_path):
    path, _ = save(tmp_path / "live", 1)  # It has 2.5 MB of weights.
    run_script(f"""
        import os

        def usage():
            pages = int(Path("/proc/self/statm").read_text().split()[0])
            return np.array([len(os.listdir("/proc/self/fd")), pages * mmap.PAGESIZE])

        def used_session():
            session = onnx_light.InferenceSession({str(path)!r}, threads=1)
            session.run(None, {{"i": [1]}})
            return session

        first, before = used_session(), usage()
        sessions = [used_session() for _ in range(10)]
        descriptors, reserved = (usage() - before) / 10
        assert descriptors == 0 and reserved < 16e6, (descriptors, reserved)
    """)


RETAINING_KERNEL = """
#include <onnx_light/python.h>
namespace rt = onnx_light::core::runtime;

struct Last : rt::KernelBase {
  using KernelBase::KernelBase;
  void Pack(rt::KernelCall& call) override {
    weights = call.Input(0).Retained();
    call.ReleaseInput(0);
  }
  void Run(rt::KernelCall& call) const override {
    *call.Output(0, rt::kFloat, {1}).AsFloat() = weights.AsFloat()[weights.size() - 1];
  }
  rt::Tensor weights;
};

extern "C" PyObject* kernels() {
  auto* list = new rt::KernelList("retaining");
  list->Add<Last>("Last").Domain("my");
  return rt::ExportKernels(*list);
}
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="it compiles a kernel")
def test_a_native_kernel_that_retains_a_weight_gets_a_copy(tmp_path):
    includes = [f"-I{onnx_light.get_include()}", f"-I{sysconfig.get_path('include')}"]
    command = ["c++", "-std=c++17", "-shared", "-fPIC", *includes, "-xc++", "-", "-o", tmp_path / "k.so"]
    subprocess.run(command, input=RETAINING_KERNEL, text=True, check=True)
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object)(("kernels", ctypes.PyDLL(tmp_path / "k.so")))()
    model = parse("g () => (float[1] y) { y = my.Last(w) }", {"": 21, "my": 1}, {"w": np.ones(300_000, "f")})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    session = InferenceSession(tmp_path / "m.onnx", kernels=onnx_light.native_kernels(capsule))
    (tmp_path / "m.data").write_bytes(bytes(1_200_000))
    assert session.run(None, {})[0] == f32(1)
