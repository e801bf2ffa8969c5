"""The examples in the guides for kernel authors print what the guides say."""

import re
from pathlib import Path

import pytest

from onnx_light._cli import main

DOCS = Path(__file__).parents[1] / "docs"
pytestmark = pytest.mark.filterwarnings("error::onnx_light.OnnxLightWarning")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def run_examples(page, capsys):
    names, found = {"__name__": "guide"}, blocks(page)
    examples = [(code, found[i + 1]) for i, (language, code) in enumerate(found) if language == "python"]
    assert examples
    for code, output in examples:
        exec(compile(code, page, "exec"), names)
        assert ("text", capsys.readouterr().out) == output


@pytest.mark.parametrize("page", ["kernels.md", "plugins.md", "guides/fusing.md"])
def test_the_python_examples(page, capsys):
    run_examples(page, capsys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "module"), [("numba.md", "numba"), ("another-engine.md", "openvino_plugin")]
)
def test_the_guides_that_need_a_large_package(page, module, capsys):
    pytest.importorskip(module, reason="`tox -e exporters` installs it")
    run_examples(f"guides/{page}", capsys)


def test_the_cpp_examples_are_those_of_the_generated_package(tmp_path):
    """The core's tests build and run that package."""
    assert main(["new-plugin", "my-kernels", "--cpp", "--output", str(tmp_path)]) == 0
    source = (tmp_path / "src/my_kernels/kernels.cpp").read_text()
    examples = [code for language, code in blocks("kernels.md") if language == "cpp"]
    assert examples
    assert all(code in source for code in examples)


def test_the_simd_guide_shows_the_generated_package(tmp_path):
    """ci/packaging.sh runs the commands of this guide and of the one on crashes."""
    assert main(["new-plugin", "my-gelu", "--simd", "--output", str(tmp_path)]) == 0
    sources = [path.read_text() for path in sorted(tmp_path.glob("src/my_gelu/*.cpp"))]
    assert [code for language, code in blocks("guides/simd.md") if language == "cpp"] == sources
    assert len("".join(sources).splitlines()) < 40
