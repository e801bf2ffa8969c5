"""Entry points, hooks, and the `plugins` command."""

# ruff: noqa: F811 (the fixtures are imported)
import importlib
import json
import os
import subprocess
import sys
import warnings

import onnx
import pytest
from plugin_support import Plugin, X, fresh_registry, install, marker, marker_source, run, unary  # noqa: F401

import onnx_light
from onnx_light import InferenceSession, OnnxLightError, OnnxLightWarning, hookimpl
from onnx_light._cli import main

HOOK = "import onnx_light\n@onnx_light.hookimpl\n"
BROKEN = {
    "import no_such_dependency": "ModuleNotFoundError.*no_such_dependency",
    "def (": "SyntaxError",
    "raise SystemExit(3)": "SystemExit: 3",
    "": "implements no hook",
    "def onnx_light_kernels(): return []": "onnx_light_kernels is not marked",
    HOOK
    + "def onnx_light_kernel(): return []": "no hook 'onnx_light_kernel'. Did you mean 'onnx_light_kernels'",
    HOOK + "def onnx_light_kernels(registry): return []": "registry",
    HOOK + "def onnx_light_kernels(): return 1 / 0": "ZeroDivisionError",
    HOOK + "def onnx_light_kernels(): return [print]": "is not a kernel",
    HOOK + "def onnx_light_kernels(): return onnx_light.kernel('Neg')(abs)": "must return a list",
    HOOK + "def onnx_light_schemas(): return [1]": "no onnx_light.Schema",
    HOOK + "def onnx_light_priority(): return 'high'": "must return an integer",
    HOOK + "def onnx_light_kernels(): return onnx_light.native_kernels(None)": "native kernels|capsule",
}


def negate(**options):
    return run(InferenceSession(unary("Neg"), **options))[0]


def test_an_entry_point_is_found_at_import_and_loaded_at_first_use(install):
    folder = install("mine", marker_source(7))
    script = """if True:
        import sys, onnx_light
        print("mine_module" in sys.modules, onnx_light.registered_kernels()[0].name)
    """
    path = os.pathsep.join([str(folder), *sys.path[1:]])
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path})
    assert output.split() == [b"False", b"mine:CPU:ai.onnx:Neg"]


@pytest.mark.parametrize("source", BROKEN)
def test_a_broken_plugin_gives_one_warning_and_the_rest_work(install, source):
    install("broken", source)
    install("working", marker_source(7))
    with pytest.warns(OnnxLightWarning, match=f"'broken' did not load.*({BROKEN[source]})") as caught:
        assert [negate(), negate()] == [7, 7]
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(OnnxLightError, match=f"'broken' did not load.*({BROKEN[source]})"):
        negate(libraries=["broken"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "bad", "entry": "no equals sign"}, "'bad' did not load.*cannot be read"),
        ({"name": "bad", "entry": "bad = not a module!"}, "'bad' did not load"),
        ({"name": "working", "package": "zealous"}, "zealous gives it a name that working has taken"),
        ({"name": "session"}, "'session' is reserved"),
    ],
)
def test_bad_metadata_is_one_warning_too(install, options, message):
    install(source=marker_source(8), **options)
    install("working", marker_source(7))
    with pytest.warns(OnnxLightWarning, match=message) as caught:
        assert [negate(), negate()] == [7, 7]
    assert len(caught) == 1


def test_a_hook_of_a_later_release_may_be_optional(install):
    install(
        "mine",
        marker_source(7)
        + "\n        @onnx_light.hookimpl(optionalhook=True)\n        def onnx_light_new(): ...",
    )
    assert negate() == 7


@pytest.mark.parametrize("imported_first", [True, False])
def test_a_plugin_may_use_the_registry_while_it_is_imported(install, imported_first):
    install("eager", "\n        import onnx_light; onnx_light.registered_kernels()" + marker_source(7))
    with warnings.catch_warnings(action="error"):
        if imported_first:
            importlib.import_module("eager_module")
        assert negate() == 7


def test_registering_an_installed_plugin_changes_nothing(install):
    install("mine", marker_source(7))
    module = importlib.import_module("mine_module")
    for _ in range(2):
        onnx_light.register_plugin(module, "mine")
        assert [found.library for found in onnx_light.registered_kernels()].count("mine") == 1
    with pytest.raises(OnnxLightError, match="another plugin"):
        onnx_light.register_plugin(Plugin(), "mine")


def test_a_disabled_plugin_is_not_imported(install, monkeypatch):
    monkeypatch.setenv("ONNX_LIGHT_DISABLE_PLUGINS", "first, second")
    install("first", "raise SystemExit")
    install("second", "raise SystemExit", "session_kernels")
    with warnings.catch_warnings(action="error"):
        assert negate() == 2
    for options in ({"libraries": ["first"]}, {"plugins": ["second"]}):
        with pytest.raises(OnnxLightError, match="disabled by ONNX_LIGHT_DISABLE_PLUGINS"):
            negate(**options)


def test_a_session_plugin_is_used_only_where_it_is_named(install, tmp_path, capsys):
    install("extra", marker_source(7), "session_kernels")
    install("broken", "1 / 0", "session_kernels")
    assert negate() == 2
    assert "extra_module" not in sys.modules
    assert [negate(plugins=["extra"]), negate(plugins=["extra"], libraries=["extra"]), negate()] == [7, 7, 2]
    for options, message in [
        ({"plugins": ["extar"]}, "Did you mean 'extra'"),
        ({"plugins": ["broken"]}, "'broken' did not load: ZeroDivisionError"),
        ({"libraries": ["extra"]}, "ask for it with plugins="),
    ]:
        with pytest.raises(OnnxLightError, match=message):
            negate(**options)
    onnx.save(unary("Neg"), tmp_path / "model.onnx")
    assert main(["run", str(tmp_path / "model.onnx"), "--plugin", "extra"]) == 0
    assert "[7.0]" in capsys.readouterr().out


class Recorder:
    def __init__(self, name, events):
        self.name, self.events = name, events

    @hookimpl
    def onnx_light_session_built(self, session):
        self.events.append((self.name, "built", len(session.explain())))

    @hookimpl
    def onnx_light_before_run(self, feeds):
        self.events.append((self.name, "before", list(feeds)))

    @hookimpl
    def onnx_light_after_run(self, outputs):
        self.events.append((self.name, "after", outputs[0].tolist()))


def test_hooks_fire_once_around_the_build_and_each_run_in_the_order_of_preference():
    events = []
    earlier = InferenceSession(unary("Neg"))
    onnx_light.register_plugin(Recorder("global", events), "recorder")
    run(earlier)
    session = InferenceSession(unary("Neg"), plugins=[Recorder("own", events)])
    run(session)
    with pytest.raises(OnnxLightError):
        session.run(None, {"wrong": X})
    expected = [("built", 1), ("before", ["x"]), ("after", [2, 1, -3]), ("before", ["wrong"])]
    assert events == [(name, *event) for event in expected for name in ("own", "global")]


def test_the_plugins_command(install, monkeypatch, capsys):
    monkeypatch.setenv("ONNX_LIGHT_DISABLE_PLUGINS", "off")
    install("mine", marker_source(7, priority=5))
    install("extra", marker_source(7), "session_kernels")
    install("broken", "raise RuntimeError('[bold]no licence\\nfile')")
    install("off", "raise SystemExit")
    assert main(["plugins", "--json"]) == 0
    found = {entry["name"]: entry for entry in json.loads(capsys.readouterr().out)["plugins"]}
    assert next(iter(found)) == "mine"
    assert {
        name: [found[name][key] for key in ("version", "scope", "kernels", "status")] for name in found
    }.items() >= {
        "mine": ["1.2.3", "global", 1, "loaded"],
        "extra": ["1.2.3", "session", 1, "loaded"],
        "broken": ["1.2.3", "global", None, "failed"],
        "off": ["1.2.3", "global", None, "disabled"],
    }.items()
    assert found["onnx_light"]["version"] == onnx_light.__version__
    assert main(["plugins"]) == 0
    output = capsys.readouterr()
    assert "failed: RuntimeError: [bold]no licence file" in output.out
    assert not output.err
