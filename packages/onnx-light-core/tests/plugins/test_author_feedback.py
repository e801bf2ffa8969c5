"""An author learns whether their kernel, pattern and schema ran, and why not."""

import warnings

import numpy as np
import pytest
from plugin_support import Plugin, X, fresh_registry, marker, parse, run, unary  # noqa: F401

import onnx_light
from onnx_light import Decline, InferenceSession, OnnxLightWarning, Schema, kernel, pattern, tools
from onnx_light._tools.check.runner import check


@kernel("Neg")
class Picky:
    def __init__(self, node):
        raise Decline("it is not Tuesday")


@pattern("Acosh")
def silent(editor, node):
    pass


@pattern("Neg")
def to_abs(editor, node):
    editor.replace(node.outputs[0], editor.op("Abs", node.input(0)))


@pattern("Neg")
def to_nothing(editor, node):
    editor.replace(node.outputs[0], editor.op("Missing", node.input(0), domain="my"))


def test_a_kernel_that_declines_everywhere_is_named_with_its_reason():
    with pytest.warns(OnnxLightWarning, match="ai.onnx:Neg runs no step. It declined 1 .* not Tuesday"):
        assert run(InferenceSession(unary("Neg"), kernels=[Picky])) == [2, 1, -3]


def test_explain_lists_what_a_plugins_kernel_declined():
    (declined,) = tools.explain(unary("Neg"), plugins=[Plugin(Picky)]).declined
    assert (list(declined.nodes), list(declined.reasons)) == (["only"], ["it is not Tuesday"])


def test_a_kernel_for_other_opsets_says_so():
    with pytest.warns(OnnxLightWarning, match="for opsets 1 to 12, and the node has 18"):
        InferenceSession(unary("Neg"), kernels=[marker(7, until=12)])


def test_a_kernel_that_gets_its_node_from_a_rewrite_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        session = InferenceSession(
            unary("Neg"), kernels=[marker(7, "Abs")], plugins=[Plugin(rewrites=[to_abs])]
        )
    assert run(session) == [7, 7, 7]


def test_explain_counts_firings_and_refusals():
    plugin = Plugin(rewrites=[silent, to_nothing, to_abs])
    counts = {item.name: item for item in tools.explain(unary("Neg"), plugins=[plugin]).rewrites}
    assert [counts[name].fired for name in ("silent", "to_nothing", "to_abs")] == [0, 0, 1]
    assert counts["to_nothing"].refused == {"no kernel takes the new my:Missing": 1}


def test_check_counts_firings():
    @pattern("Neg")
    def to_product(editor, node):
        if node.input(0).dtype == onnx_light.DType.FLOAT:
            editor.replace(node.outputs[0], editor.op("Mul", node.input(0), np.float32(-1)))

    (report,) = check(Plugin(rewrites=[silent, to_product]))
    assert report.firings["silent"] == 0 < report.firings["to_product"]


def test_a_mistake_in_a_schema_gives_a_warning_with_the_exception():
    schema = Schema("Mine", "my", lambda node: [(node.inputs[3].dtype, None)])
    with pytest.warns(OnnxLightWarning, match="schema of .* failed on .*only.*IndexError"):
        session = InferenceSession(
            unary("my.Mine"), plugins=[Plugin(marker(7, "Mine", "my"), schemas=[schema])]
        )
    assert run(session) == [7, 7, 7]


def test_a_kernel_for_a_device_runs_only_in_sessions_that_ask_for_it():
    on_gpu = marker(7, device="GPU0")
    model = parse("g (float[N] x) => (float[N] y) { t = Neg(x) y = Add(t, x) }")
    assert run(InferenceSession(model, kernels=[on_gpu], device="gpu0")) == (X + 7).tolist()
    with pytest.warns(OnnxLightWarning, match="only in a session with device='GPU0'"):
        assert run(InferenceSession(model, kernels=[on_gpu])) == [0, 0, 0]
    with pytest.raises(onnx_light.InputError, match="no kernel for the device GPU1"):
        InferenceSession(model, kernels=[on_gpu], device="GPU1")
    with pytest.raises(onnx_light.OnnxLightError, match="needs device='GPU0'"):
        InferenceSession(unary("my.Mine"), plugins=[Plugin(marker(7, "Mine", "my", device=0))])
