"""Every example in the README and the manual runs, and prints what its page says.

A `text` block that follows an example is its output, in which `...` stands for anything. An example that has
a name needs more than this test gives it, so another test or a script under ci/ runs it.
"""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from example import ROOT, blocks, example
from small_models import model, normal, perceptron, save

import onnx_light
from onnx_light._cli import COMMANDS, main

PATTERNS = "*.md", "docs/**/*.md", "packages/*/README.md"
PAGES = sorted(path.relative_to(ROOT).as_posix() for pattern in PATTERNS for path in ROOT.glob(pattern))
# `tox -e exporters` has the large ones of these packages.
NEEDS = {
    "docs/batch.md": "pyarrow",
    "docs/benchmarks.md": "torch",
    "docs/guides/another-engine.md": "openvino_plugin",
    "docs/guides/numba.md": "numba",
    "docs/inspecting.md": "onnxruntime",
    "docs/language-models.md": "tokenizers",
}
DECODER = """g (int64[batch, new] input_ids, float[batch, past] past_0)
    => (float[batch, new, 256] logits, float[batch, total] present_0) {
    numbers = Cast<to = 1>(input_ids)
    present_0 = Concat<axis = 1>(past_0, numbers)
    logits = Gather(table, input_ids)
}"""


def examples(page):
    return [block for block in blocks(page) if not block.name and block.language != "text"]


def write_decoder(folder):
    import tokenizers

    folder.mkdir()
    save(model(DECODER, table=normal(256, 256)), folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


def write_rows(x):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"id": range(len(x)), "x": list(x)}), "rows.parquet")


def run_python(code, page, names, capsys):
    capsys.readouterr()
    exec(compile(code, page, "exec"), names)
    return capsys.readouterr().out


def run_shell(commands):
    done = subprocess.run(["bash", "-e"], input=commands, capture_output=True, text=True, check=False)
    assert done.returncode == 0, commands + done.stdout + done.stderr
    return done.stdout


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


def as_case(page):
    downloads = any("hf://" in block.text for block in examples(page))
    return pytest.param(page, marks=[pytest.mark.slow] if downloads or NEEDS.get(page) == "torch" else [])


@pytest.mark.filterwarnings("error::onnx_light.OnnxLightWarning")
@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if examples(page)])
def test_the_examples(page, tmp_path, monkeypatch, capsys, request):
    if page in NEEDS:
        pytest.importorskip(NEEDS[page])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("ONNX_LIGHT_TUNING_CACHE", str(tmp_path / "tuning.json"))
    save(perceptron(), tmp_path)
    names = {"__name__": "manual", "x": normal(100, 16)}
    if page == "docs/onnxruntime.md":
        request.getfixturevalue("without_onnxruntime")
    elif page == "docs/language-models.md":
        write_decoder(tmp_path / "smollm2")
    elif page == "docs/batch.md":
        write_rows(names["x"])
    elif page == "docs/benchmarks.md":
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.chdir(ROOT)

    for name, language, text in blocks(page):
        if name:
            continue
        if language == "python":
            output = run_python(text, page, names, capsys)
        elif language == "sh":
            output = run_shell(text)
        else:
            assert language == "text", "an example in another language needs a name, and a test of its own"
            expected = ".*".join(re.escape(part) for part in re.split(r"^\.\.\.\n|\.\.\.", text, flags=re.M))
            assert re.fullmatch(expected, output, re.DOTALL), output


@pytest.mark.parametrize("page", PAGES)
def test_something_runs_each_example_that_has_a_name(page):
    sources = "".join(path.read_text("utf-8") for path in [*ROOT.glob("ci/*.sh"), *ROOT.glob("tests/*.py")])
    names = [block.name for block in blocks(page) if block.name]
    assert [name for name in names if not re.search(rf'{re.escape(page)}[", ]+{name}\b', sources)] == []


def generated(folder, name, *options):
    """Writes a package from a template, which other tests build and run."""
    assert main(["new-plugin", name, *options, "--output", str(folder)]) == 0
    return lambda path: (folder / path).read_text()


def test_the_cpp_kernel_and_the_entry_point_are_those_of_the_template(tmp_path):
    read = generated(tmp_path, "my-kernels", "--cpp")
    assert example("docs/kernels.md", "cpp-kernel") in read("src/my_kernels/kernels.cpp")
    assert example("docs/kernels.md", "cpp-registration") in read("src/my_kernels/kernels.cpp")
    assert example("docs/plugins.md", "entry-point") in read("pyproject.toml")


def test_the_simd_guide_shows_the_whole_template(tmp_path):
    read = generated(tmp_path, "my-gelu", "--simd")
    loop, kernel = read("src/my_gelu/gelu.simd.cpp"), read("src/my_gelu/kernels.cpp")
    assert example("docs/guides/simd.md", "inner-loop") == loop
    assert example("docs/guides/simd.md", "kernel") == kernel
    assert len((loop + kernel).splitlines()) < 40


def test_the_tuning_cache_is_read_once_it_names_this_machine(tmp_path, capsys):
    cache = tmp_path / "tuning.json"
    gemm = ["kernel", "--kernel", "Gemm", "--impl", "portable", "--dtype", "FLOAT", "--threads", "2"]
    gemm += ["--cache", str(cache)]
    assert main([*gemm, "--tune", "--parameter", "parallel.minimum_tasks=default,1"]) == 0
    (written,) = json.loads(cache.read_text())["entries"]

    shown = json.loads(example("docs/tuning-reference.md", "cache"))
    shown["entries"][0].update(processor=written["processor"], simd=written["simd"])
    cache.write_text(json.dumps(shown))
    capsys.readouterr()

    assert main(gemm) == 0
    assert "active=8 (cache)" in capsys.readouterr().out


def test_every_command_and_public_name_is_in_the_manual():
    index = (ROOT / "docs/index.md").read_text("utf-8")
    assert [name for name in COMMANDS if f"`{name}`" not in index] == []

    pytest.importorskip("pyarrow")
    lines = {line for page in ROOT.glob("docs/api*.md") for line in page.read_text("utf-8").splitlines()}
    modules = [
        importlib.import_module(f"onnx_light.{name}") for name in ("tools", "batch", "patterns", "testing")
    ]
    public = [f"{module.__name__}.{name}" for module in [onnx_light, *modules] for name in module.__all__]
    assert [name for name in public if f"::: {name}" not in lines] == []
