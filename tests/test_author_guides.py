"""The examples in the guides for kernel authors print what the guides say."""

import re
from pathlib import Path

import pytest

from onnx_light._cli import main

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("error::onnx_light.OnnxLightWarning")
@pytest.mark.parametrize("page", ["kernels.md", "plugins.md"])
def test_the_python_examples(page, capsys):
    names, found = {"__name__": "guide"}, blocks(page)
    examples = [(code, found[i + 1]) for i, (language, code) in enumerate(found) if language == "python"]
    assert examples
    for code, output in examples:
        exec(compile(code, page, "exec"), names)
        assert ("text", capsys.readouterr().out) == output


def test_the_cpp_examples_are_those_of_the_generated_package(tmp_path):
    """The core's tests build and run that package."""
    assert main(["new-plugin", "my-kernels", "--cpp", "--output", str(tmp_path)]) == 0
    source = (tmp_path / "src/my_kernels/kernels.cpp").read_text()
    examples = [code for language, code in blocks("kernels.md") if language == "cpp"]
    assert examples
    assert all(code in source for code in examples)
