"""What a person sees: narrow terminals, notebooks and the picture of a plan."""

import re
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import command, failure, model, normal, perceptron, save

import onnx_light
from onnx_light import tools
from onnx_light._cli import COMMANDS
from onnx_light._plan.listing import repeats
from onnx_light._show.blocks import Column, Name, Table, number
from onnx_light._show.text import as_text

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = '<script>alert("x")</script>&amp;\x1b[31m$a$'
QUICK = {"profile": ["--runs", 1], "bench": ["--seconds", 0], "compare": [], "run": [], "explain": []}


def layers(count):
    lines = (
        f"a{i} = MatMul(x{i}, w) b{i} = Softmax(a{i}) x{i + 1} = CumSum(b{i}, axis)" for i in range(count)
    )
    text = f"g (float[batch, 8] x0) => (float[batch, 8] x{count}) {{ {' '.join(lines)} }}"
    proto = model(text, w=normal(8, 8), axis=np.array(1))
    for index, node in enumerate(proto.graph.node):
        node.name = f"/model/encoder/blocks/layer.{index // 3}/feed_forward/projection/{node.op_type}"
    return proto


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_the_command_alone_lists_the_commands(capsys, narrow):
    status, output, _ = command(capsys)
    assert status == 0
    assert all(f"  {name:12}{summary}\n" in output for name, summary in COMMANDS.items())


@pytest.mark.parametrize(
    "arguments",
    [
        *([name, "MODEL", *options] for name, options in QUICK.items()),
        ["optimize", "MODEL", "--output", "simple.onnx"],
        ["plugins"],
        ["kernel", "--list", "--verbose"],
        ["kernel", "--kernel", "Gemm", "--kernel", "Add"],
        ["check", "--library", "onnx_light", "--operator", "Abs"],
        *([name, "--help"] for name in COMMANDS),
    ],
    ids=lambda arguments: " ".join(map(str, arguments)),
)
def test_every_line_fits_80_columns(arguments, capsys, narrow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for stream in sys.stdout, sys.stderr:
        monkeypatch.setattr(stream, "isatty", lambda: True)
    path = save(layers(3), tmp_path)
    status, output, errors = command(capsys, *(path if each == "MODEL" else each for each in arguments))
    assert status == 0
    lines = re.sub(r"\x1b\[[?\d;]*\w", "", output + errors).splitlines()  # A progress bar has control codes.
    assert [line for line in lines if len(line) > 80] == []


@pytest.mark.parametrize("name", ["explain", "profile", "compare"])
def test_steps_deep_inside_branches_fit_80_columns(name, capsys, narrow, tmp_path):
    nodes = "y0 = Softmax(x)"
    for i in range(9):
        nodes = f"""y{i + 1} = If(c) <then_branch = t{i} () => (y{i}) {{ {nodes} }},
            else_branch = e{i} () => (z{i}) {{ z{i} = Neg(x) }}>"""
    path = save(model(f"g (bool c, float[2] x) => (float[2] y9) {{ {nodes} }}"), tmp_path)
    status, output, _ = command(capsys, name, path)
    assert status == 0 and "0.t.0" in output
    assert [line for line in output.splitlines() if len(line) > 80] == []


def test_an_unknown_command_gets_the_nearest_one(capsys):
    status, _, errors = command(capsys, "explian")
    assert status == 2 and "Did you mean 'explain'?" in errors


def test_explain_starts_with_its_summary_and_lists_a_layer_once(capsys, narrow, tmp_path):
    path = save(layers(12), tmp_path)
    _, folded, _ = command(capsys, "explain", path)
    _, whole, _ = command(capsys, "explain", path, "--all")
    assert folded.startswith("36 steps, 0 in Python.")
    assert re.findall(r"^ *(\d+) +12 .*/(\w+)$", folded, re.MULTILINE) == [
        ("0", "MatMul"),
        ("1", "Softmax"),
        ("2", "CumSum"),
    ]
    assert len(re.findall(r"/Softmax$", whole, re.MULTILINE)) == 12


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text("abc", max_size=4), st.integers(1, 6)), max_size=5))
def test_folding_loses_no_step(pieces):
    items = "".join(piece * times for piece, times in pieces)
    assert "".join(items[run.start : run.start + run.length] * run.times for run in repeats(items)) == items


def test_a_narrow_table_cuts_names_at_their_parts_and_prose_between_words(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    columns = ["Name", Column("Extra", is_optional=True), number("N"), "Note"]
    rows = [
        [Name("/encoder/layer.0/attention/MatMul"), "x", 12, "one two three four five"],
        [Name("\u540d\u524d"), "y", None, ""],
    ]
    assert as_text([Table("Title", columns, rows)]).splitlines() == [
        "Title",
        "Name                N  Note",
        "-----------------  --  -----------------",
        ".../MatMul         12  one two three",
        "                       four five",
        "\u540d\u524d                -",
    ]


@pytest.mark.parametrize("name", ["run", "profile", "bench", "compare"])
def test_generated_inputs_are_named_with_their_shapes(name, capsys, tmp_path):
    path = save(perceptron(), tmp_path)
    np.savez(tmp_path / "given.npz", x=normal(2, 16))

    def said(*options):
        return "".join(command(capsys, name, path, *QUICK[name], *options)[1:])

    assert "'x' as float32[1, 16]. The size 1 was assumed for N; set another with --dim NAME=N." in said()
    assert "'x' as float32[5, 16].\n" in said("--dim", "N=5")
    assert "generated" not in said("--inputs", tmp_path / "given.npz")


@pytest.mark.parametrize("name", ["run", "profile", "bench", "tune"])
def test_an_error_from_generated_inputs_says_so(name, capsys, tmp_path):
    path = save(model("g (float[N] x, int64[1] i) => (y) { y = Gather(x, i) }"), tmp_path)
    assert "These inputs were generated, not given: 'x' as float32[1]; 'i' as int64[1]." in failure(
        capsys, name, path
    )
    np.savez(tmp_path / "given.npz", x=normal(1), i=np.array([1]))
    assert "generated" not in failure(capsys, name, path, "--inputs", tmp_path / "given.npz")


def with_markup():
    proto = perceptron()
    proto.graph.input[0].name = proto.graph.node[0].input[0] = MARKUP
    for node in proto.graph.node:
        node.name = MARKUP + node.name
    return proto


RESULTS = {
    "steps": lambda proto: onnx_light.InferenceSession(proto).explain(),
    "explain": tools.explain,
    "profile": lambda proto: tools.profile(proto, runs=1),
    "bench": lambda proto: tools.bench(proto, seconds=0),
    "compare": tools.compare,
    "tune": lambda proto: tools.tune(proto, maximum_duration_ms=1),
}


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_a_result_prints_as_tables_and_names_stay_text(make):
    result = make(with_markup())
    assert "-----" in str(result)
    assert "\x1b" not in str(result)
    page = ElementTree.fromstring(result._repr_html_())
    assert {element.tag for element in page.iter()} <= {
        "div",
        "p",
        "table",
        "caption",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert '<script>alert("x")</script>&amp;' in "".join(page.itertext())


def test_a_profile_has_a_bar_for_each_share():
    result = tools.profile(perceptron(), dims={"N": 3}, runs=1)
    bars = re.findall(r"transparent ([\d.]+%)", result._repr_html_())
    assert bars == [f"{each.share:.1%}" for each in (*result.operators, *result.steps)]


def test_the_graph_has_a_box_for_each_step_in_the_colour_of_its_library(capsys, tmp_path):
    @onnx_light.kernel("Tanh")
    def tanh(x):
        return np.tanh(x)

    explanation = tools.explain(with_markup(), kernels=[tanh])
    picture = ElementTree.fromstring(explanation.graph()._repr_svg_())
    source, *boxes, _result = picture.findall(f"{SVG}g")
    assert source.find(f"{SVG}title").text.startswith("<script>")
    assert not list(picture.iter(f"{SVG}script"))
    fills = [box.find(f"{SVG}rect").get("fill") for box in boxes]
    libraries = [step.library for step in explanation.steps]
    assert 1 < len(set(libraries)) == len(set(fills)) == len(set(zip(libraries, fills, strict=True)))
    assert len(picture.findall(f"{SVG}path")) == len(boxes) + 1

    path = save(perceptron(), tmp_path)
    assert command(capsys, "explain", path, "--graph", tmp_path / "plan.svg")[0] == 0
    assert (tmp_path / "plan.svg").read_text() == tools.explain(path).graph()
    assert command(capsys, "explain", path, "--graph", path)[0] == 2
