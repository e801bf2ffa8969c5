"""A graph that is written back to ONNX computes the same in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from text_models import f32, model

import onnx_light
from onnx_light._export.writer import write_model
from onnx_light._plan.builder import Variant
from onnx_light._session.settings import configure

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def assert_same_in_onnxruntime(written, original):
    onnx.checker.check_model(written)
    got, expected = (
        onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": X})
        for proto in (written, original)
    )
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6, strict=True)


def at_opset(opset, source):
    source.opset_import[0].version = opset
    return source


MODELS = {
    "outputs that are inputs, constants or each other": model(
        """g (float[2,3] x) => (float[2,3] a, float[2] b, float[2,3] c, float[2,3] d) {
            a = Identity(x) b = Add(w, w) c = Neg(x) d = Neg(x)
        }""",
        w=f32(1, 2),
    ),
    "captured values and names that repeat": model(
        """g (float[2,3] x) => (float[2,3] y, float[3,2,3] all) {
            t = local.twice(x) u = local.twice(t) trips = Constant<value_int=3>()
            y, all = Loop(trips, "", u) <body = b (int64 i, bool c, float[2,3] v)
                    => (bool d, float[2,3] r, float[2,3] s) {
                d = Identity(c) s = Identity(t) odd = Cast<to=9>(i)
                r = If(odd) <then_branch = p () => (float[2,3] z) { z = Add(v, t) },
                             else_branch = q () => (float[2,3] z) { m = local.twice(x) z = Mul(m, w) }>
            }>
        }""",
        "twice (x) => (y) { t = Neg(x) y = Sub(x, t) }",
        w=f32(1, 2, 3),
    ),
    "old nodes beside new ones": at_opset(
        11,
        model(
            """g (float[2,3] x) => (float[2,3] y, float[1,1,1,3] z, float[1,3] s) {
                y = Softmax<axis=0>(x) [mean] m = ReduceMean<axes=[0]>(x) s = ReduceSum<axes=[0]>(x)
                u = Unsqueeze<axes=[0]>(m) z = Unsqueeze<axes=[0]>(u)
            }"""
        ),
    ),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_sessions_graph(name, optimize):
    original = MODELS[name]
    original.doc_string = "It stays."
    builder, _ = configure(original, optimize=optimize, libraries=["onnx_light"])
    written = write_model(builder.prepare(Variant())[0].graph, original)
    assert_same_in_onnxruntime(written, original)
    assert written.doc_string == original.doc_string
    assert (written.graph.input, written.graph.output) == (original.graph.input, original.graph.output)


@pytest.mark.parametrize("name", MODELS)
def test_without_rewrites_a_model_stays_as_it_is(name):
    assert onnx_light.rewrite_model(MODELS[name], []) == MODELS[name]


def negation_as_product(opset):
    @onnx_light.pattern("Neg")
    def rewrite(editor, node):
        editor.replace(node.outputs[0], editor.op("Mul", node.input(0), np.float32(-1), opset=opset))

    return rewrite


@pytest.mark.parametrize(("ir_version", "opset", "expected"), [(10, None, 12), (10, 18, 18), (3, None, 12)])
def test_new_nodes_raise_the_opset_only_if_they_must(ir_version, opset, expected):
    original = model(
        """g (float[2,3] x) => (float[1,3] y) {
            [negate] n = Neg(x) [mean] m = ReduceMean<axes=[0]>(n) y = ReduceSum<axes=[0]>(m)
        }"""
    )
    at_opset(12, original).ir_version = ir_version
    for node in original.graph.node:
        node.doc_string = f"About {node.output[0]}."
    written = onnx_light.rewrite_model(original, [negation_as_product(opset)])
    assert_same_in_onnxruntime(written, original)
    assert written.opset_import[0].version == expected
    assert [(node.name, node.doc_string, node.output) for node in written.graph.node if node.doc_string] == [
        (node.name, node.doc_string, node.output) for node in original.graph.node
    ]


def test_a_rewrite_reaches_functions_and_may_drop_an_output_node():
    @onnx_light.pattern("Identity")
    def drop(editor, node):
        editor.replace(node.outputs[0], node.input(0))

    original = model(
        "g (float[2,3] x) => (float[2,3] y) { i = Identity(x) j = local.f(i) y = Identity(j) }",
        "f (x) => (y) { y = Neg(x) }",
    )
    written = onnx_light.rewrite_model(original, [drop, negation_as_product(None)])
    assert_same_in_onnxruntime(written, original)
    assert [node.op_type for node in written.functions[0].node] == ["Constant", "Mul"]
