"""Small models, and plugins that are installed for the length of one test."""

import sys
import textwrap

import model_builder
import numpy as np
import pytest

from onnx_light import hookimpl, kernel
from onnx_light._plugins import discovery as _plugins
from onnx_light._plugins import registry as _registry

X = np.array([-2, -1, 3], np.float32)


def parse(text, opset=18, custom=1):
    return model_builder.parse(text, {"": opset, "my": custom, "local": 1})


def unary(op_type, element="float", **opsets):
    return parse(f"g ({element}[N] x) => ({element}[N] y) {{ [only] y = {op_type}(x) }}", **opsets)


def run(session, x=X):
    return session.run(None, {"x": x})[0].tolist()


def marker(value, op_type="Neg", domain="", **limits):
    """A kernel that shows that it ran by what it returns."""
    return kernel(op_type, domain, **limits)(lambda x: np.full_like(x, value))


class Plugin:
    def __init__(self, *kernels, priority=0, schemas=(), rewrites=()):
        self.kernels, self.priority, self.schemas, self.rewrites = kernels, priority, schemas, rewrites

    @hookimpl
    def onnx_light_kernels(self):
        return self.kernels

    @hookimpl
    def onnx_light_schemas(self):
        return self.schemas

    @hookimpl
    def onnx_light_rewrites(self):
        return self.rewrites

    @hookimpl
    def onnx_light_priority(self):
        return self.priority


def marker_source(value, priority=0):
    return f"""
        import numpy as np, onnx_light

        @onnx_light.hookimpl
        def onnx_light_kernels():
            return [onnx_light.kernel("Neg")(lambda x: np.full_like(x, {value}))]

        @onnx_light.hookimpl
        def onnx_light_priority():
            return {priority}
    """


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    monkeypatch.setattr(_plugins, "_plugins", None)
    monkeypatch.setattr(_registry, "_explicit", {})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a package out as pip would, in a folder on the path, and returns that folder."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def install(name, source, group="kernels", package=None, entry=None):
        module = f"{package or name}_module"
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{package or name}-1.2.3.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package or name}\nVersion: 1.2.3\n")
        (info / "entry_points.txt").write_text(f"[onnx_light.{group}]\n{entry or f'{name} = {module}'}\n")
        modules.append(module)
        monkeypatch.syspath_prepend(tmp_path)  # drops the import system's listings of the folder
        _plugins._plugins = None
        return tmp_path

    yield install
    for module in modules:
        sys.modules.pop(module, None)
