"""Fixtures for the tuning tests, among them a plugin whose kernels take scripted time."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper

import onnx_light
from onnx_light import Parameter, Tuning, Workload, _cli
from onnx_light._choose import tuning_cache as cache
from onnx_light._plugins import discovery as _plugins
from onnx_light._session.engine import Engine
from onnx_light._tools import timer

GEMM = ["--kernel", "Gemm", "--dtype", "FLOAT", "--impl", "portable"]
TASKS = "parallel.minimum_tasks"


@pytest.fixture(autouse=True)
def cache_file(tmp_path, monkeypatch):
    path = tmp_path / "cache" / "tuning.json"
    path.parent.mkdir()
    monkeypatch.setenv("ONNX_LIGHT_TUNING_CACHE", str(path))
    monkeypatch.setattr(cache, "_warned", set())
    return path


@pytest.fixture
def command(capsys):
    """Runs onnx-light in this process."""

    def run(*arguments, status=0):
        try:
            found = _cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if out.startswith("{") else None)

    return run


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def chain(*op_types, domain="demo", size=16):
    nodes = [
        helper.make_node(op_type, [f"v{i}"], [f"v{i + 1}"], domain=domain)
        for i, op_type in enumerate(op_types)
    ]
    ends = [helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [size]) for i in (0, len(nodes))]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("demo", 1)]
    return helper.make_model(helper.make_graph(nodes, "chain", ends[:1], ends[1:]), opset_imports=opsets)


class Demo:
    """A library of kernels that advance a clock of their own, so no test depends on real time."""

    def __init__(self):
        self.now = 0.0
        self.kernels = []
        self.calls = []

    @onnx_light.hookimpl
    def onnx_light_kernels(self):
        return self.kernels

    @onnx_light.hookimpl
    def onnx_light_schemas(self):
        def infer(node):
            return [(node.inputs[0].dtype, node.inputs[0].shape)]

        return [onnx_light.Schema(kernel.op_type, "demo", infer) for kernel in self.kernels]

    def add(self, op_type, cost, compute=None, sizes=(64,), names=("block",), dtypes=("FLOAT",), **tuning):
        """`cost(size, **values)` is in milliseconds, and `compute(x, **values)` gives the output."""
        parameters = [Parameter(name, 2, 1, 100, (1, 2, 4, 8)) for name in names]
        tuning = Tuning(parameters, [Workload([[size]]) for size in sizes], **tuning)
        library = self

        @onnx_light.kernel(op_type, "demo", dtypes=dtypes, tuning=tuning)
        class Scripted:
            def __init__(self, node):
                self.values = node.tuning

            def __call__(self, x):
                library.now += cost(x.size, **self.values) / 1000
                library.calls.append((op_type, x.size, self.values))
                return compute(x, **self.values) if compute else x + np.ones_like(x)

        self.kernels.append(Scripted)
        _plugins.discover()
        onnx_light.register_plugin(self, "demo")


@pytest.fixture
def demo(monkeypatch):
    library = Demo()
    monkeypatch.setattr(_plugins, "_plugins", _plugins.plugins())
    monkeypatch.setattr(timer, "clock", lambda: library.now)
    execute = Engine.execute

    def with_scripted_step_times(session, variant, feeds, times=None, **others):
        if times is None:
            return execute(session, variant, feeds, **others)
        start = library.now
        return execute(
            session,
            variant,
            feeds,
            on_step=lambda *_: times.append((times[-1][1] if times else start, library.now)),
        )

    monkeypatch.setattr(Engine, "execute", with_scripted_step_times)
    return library
