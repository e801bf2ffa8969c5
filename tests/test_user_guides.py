"""The examples in the guides for users run, and print what the guides say."""

import re
import shlex
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from small_models import command, normal, perceptron, save

import onnx_light
from onnx_light._cli import COMMANDS

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def without_onnxruntime(monkeypatch):
    for name in "path", "meta_path":  # `replace_onnxruntime` changes both.
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))

    def take():
        return {
            name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "onnxruntime"
        }

    imported = take()
    yield
    take()
    sys.modules.update(imported)


@pytest.mark.filterwarnings("error::onnx_light.OnnxLightWarning")
@pytest.mark.parametrize(
    "page",
    [
        "index.md",
        "sessions.md",
        "plan-cache.md",
        "onnxruntime.md",
        "inspecting.md",
        "optimizing.md",
        "batch.md",
    ],
)
def test_the_examples(page, tmp_path, monkeypatch, capsys, request):
    if page == "onnxruntime.md":
        request.getfixturevalue("without_onnxruntime")
    monkeypatch.chdir(tmp_path)
    save(perceptron(), tmp_path)
    names = {"__name__": "guide", "x": normal(100, 16)}
    pq.write_table(pa.table({"id": range(100), "x": list(names["x"])}), "rows.parquet")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert "python" in dict(blocks)
    for language, text in blocks:
        if language == "text":
            assert capsys.readouterr().out == text
        elif language == "python":
            capsys.readouterr()
            exec(compile(text, page, "exec"), names)
        elif language == "sh":
            for program, *arguments in map(shlex.split, text.splitlines()):
                status, _, errors = command(capsys, *arguments)
                assert (program, status) == ("onnx-light", 0)
                assert errors in ("", "onnx-light: these inputs were generated, not given: 'x'\n")


def test_every_command_and_public_name_is_in_an_index():
    commands, names = ((DOCS / page).read_text() for page in ("index.md", "api.md"))
    assert [name for name in COMMANDS if f"`{name}`" not in commands] == []
    public = [*onnx_light.__all__, *onnx_light.tools.__all__, *onnx_light.batch.__all__]
    assert [name for name in public if f"`{name}`" not in names] == []
