"""A session's plans share packed weights where, and only where, the steps are the same."""

import onnx
import pytest
from graph_builder import Graph, assert_close

import onnx_light


def kernels(plan):
    return [c.prepared for c, node in zip(plan.choices, plan.nodes, strict=True) if node.op_type == "Linear"]


@pytest.mark.parametrize("form", ["proto", "file", "external"])
def test_a_second_plan_packs_only_the_steps_that_differ(form, tmp_path):
    g = Graph()
    x, weights = g.input((3, 512), ["rows", 512]), [g.normal(512, 512, scale=0.05) for _ in range(2)]
    inner = g("Add", g("MatMul", g("Relu", g("MatMul", x, weights[0])), weights[1]), g.normal(512))
    y = g("Relu", inner)
    expected = g.session(inner, y, optimize=False).run(None, g.feeds)
    model = g.model(y)
    if form != "proto":
        onnx.save(model, model := tmp_path / "model.onnx", save_as_external_data=form == "external")
    session = onnx_light.InferenceSession(model)

    for got, wanted in zip(session.run([inner, y], g.feeds), expected, strict=True):
        assert_close(got, wanted, 2e-5)
    (second,) = session.engine.further_plans.values()
    assert [a is b for a, b in zip(kernels(session.engine.plan), kernels(second), strict=True)] == [
        True,
        False,
    ]
    assert_close(session.run(None, g.feeds)[0], expected[1], 2e-5)


def test_steps_on_one_weight_differ_by_bias_and_attributes():
    g = Graph()
    weight, bias = g._name(g.normal(128, 128)), g.normal(128)
    forms = [(bias, {}), (bias, {}), (-bias, {}), (bias, {"transB": 1}), (bias, {"alpha": 2.0})]
    outputs = [g("Relu", g("Gemm", g.input((2, 128)), weight, b, **attributes)) for b, attributes in forms]
    g.check(*outputs, steps=["Linear"] * 5)
    assert len(set(kernels(g.session(*outputs).engine.plan))) == 4
