"""A process imports only what its model uses."""

import json
import subprocess
import sys
import zipfile

import onnx
import platformdirs
import pytest
from small_models import model, perceptron, save

from onnx_light._builtin import operators
from onnx_light._choose.tuning_path import VARIABLE, cache_path
from onnx_light._graph import definitions
from onnx_light._plugins.entry_points import packages_with_plugins


def printed(code, *arguments):
    command = [
        sys.executable,
        "-c",
        f"import json, sys, numpy as np, onnx_light\n{code}",
        *map(str, arguments),
    ]
    return json.loads(subprocess.check_output(command))


def modules_after_a_run(path, cache=""):
    code = """
onnx_light.InferenceSession(sys.argv[1], plan_cache=sys.argv[2]).run(None, {"x": np.ones((1, 16), "f")})
print(json.dumps(list(sys.modules)))"""
    return set(printed(code, path, cache))


def test_a_build_imports_neither_onnx_nor_other_operators(tmp_path):
    modules = modules_after_a_run(save(perceptron(), tmp_path))
    families = f"{operators.__name__}."
    assert f"{families}arithmetic.linear_algebra" in modules
    assert not modules & {
        "onnx",
        "ml_dtypes",
        "importlib.metadata",
        f"{families}microsoft",
        f"{families}vision",
    }


def test_a_cached_plan_imports_nothing_that_builds_one(tmp_path):
    path = save(perceptron(), tmp_path)
    building = {"google.protobuf", "onnx_light._infer", "onnx_light._rewrite", "onnx_light._plan.build"}
    assert building <= modules_after_a_run(path, tmp_path / "plans")
    assert not building & modules_after_a_run(path, tmp_path / "plans")


def test_onnx_may_be_imported_later_and_rare_types_still_come_out(tmp_path):
    path = save(model("g (float[1] x) => (y) { y = Cast<to = 16>(x) }"), tmp_path)
    code = """
first = onnx_light.InferenceSession(sys.argv[1]).run(None, {"x": np.ones(1, "f")})[0]
import onnx
onnx.checker.check_node(onnx.load(sys.argv[1]).graph.node[0])
second = onnx_light.InferenceSession(onnx.load(sys.argv[1])).run(None, {"x": np.ones(1, "f")})[0]
print(json.dumps([first.dtype.name, second.dtype.name]))"""
    assert printed(code, path) == ["bfloat16"] * 2


def test_the_table_of_definitions_agrees_with_the_installed_onnx():
    known = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain in definitions.WRITTEN_FOR]
    assert len(known) > 500
    for schema in known:
        if schema.since_version <= definitions.WRITTEN_FOR[schema.domain]:
            listed = definitions.definition(schema.domain, schema.name, schema.since_version)
            assert listed == definitions.from_schema(schema), schema.name


def test_the_index_leads_to_every_kernel():
    for family in operators.all_families():
        for operator, kernels in operators.kernels_in(family).items():
            assert set(kernels) <= set(operators.kernels_of(operator)), "run python ci/operator_table.py"


@pytest.mark.parametrize("home", [None, "/elsewhere"])
def test_the_tuning_cache_is_where_platformdirs_puts_it(home, monkeypatch):
    monkeypatch.delenv(VARIABLE)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if home:
        monkeypatch.setenv("XDG_CACHE_HOME", home)
    assert (
        cache_path()
        == (platformdirs.user_cache_path("onnx-light", appauthor=False) / "tuning.json").resolve()
    )


def test_a_plugin_in_a_zip_file_is_found(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("My_Ops-1.dist-info/METADATA", "Name: My_Ops\n")
        archive.writestr(
            "My_Ops-1.dist-info/entry_points.txt", "[onnx_light.kernels]\nmine = a.b:c [extra]\n"
        )
    monkeypatch.syspath_prepend(tmp_path / "app.zip")
    package = next(packages_with_plugins())
    (point,) = package.entry_points()
    assert (package.name, point.name, point.module) == ("my-ops", "mine", "a.b")
