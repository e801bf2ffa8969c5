"""onnx.reference's interface and ONNX's backend interface on this runtime."""

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import helper
from onnx.reference.op_run import OpRun
from plugin_support import X, marker, parse, unary

from onnx_light import OnnxLightError, backend
from onnx_light.onnx.reference import ReferenceEvaluator

MODEL = parse("""g (float[3] x, float[1] w) => (float[3] y) <float[1] w = {10}> {
    a = Neg(x) b = Add(a, w) y = Relu(b)
}""")
FUNCTION = onnx.parser.parse_function("""<domain: "local", opset_import: ["": 18]>
    Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""")

pytestmark = pytest.mark.filterwarnings("error")


def first(evaluator, x=X, **options):
    return evaluator.run(None, {"x": x}, **options)[0].tolist()


@pytest.mark.parametrize("form", ["model", "graph", "bytes", "path", "text"])
def test_it_takes_a_model_in_any_form(form, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(MODEL, path)
    forms = {
        "model": MODEL,
        "graph": MODEL.graph,
        "bytes": path.read_bytes(),
        "path": path,
        "text": str(path),
    }
    evaluator = ReferenceEvaluator(forms[form])
    assert (evaluator.input_names, evaluator.output_names) == (["x"], ["y"])
    assert evaluator.opsets[""] == (onnx.defs.onnx_opset_version() if form == "graph" else 18)
    assert evaluator.used_kernels() == ["ai.onnx:Neg", "ai.onnx:Add", "ai.onnx:Relu"]
    assert first(evaluator) == [12, 11, 7]


def test_it_runs_a_node_and_a_function_with_its_attributes():
    assert first(ReferenceEvaluator(helper.make_node("Mul", ["x", "x"], ["y"]))) == [4, 1, 9]
    evaluator = ReferenceEvaluator(FUNCTION)
    assert first(evaluator) == [-1, -0.5, 3]
    assert first(evaluator, attributes={"slope": 2}) == [-4, -2, 3]
    assert first(evaluator, X.astype(np.float64)) == [-1, -0.5, 3]
    with pytest.raises(OnnxLightError, match="does not suit the attribute 'alpha'"):
        first(evaluator, attributes={"slope": "steep"})


@pytest.mark.parametrize("wrap", [lambda f: f, ReferenceEvaluator, onnx.reference.ReferenceEvaluator])
def test_a_graph_calls_the_functions_it_is_given(wrap):
    graph = unary("local.Leak<slope = 2.0>").graph
    evaluator = ReferenceEvaluator(graph, opsets={"": 18, "local": 1}, functions=[wrap(FUNCTION)])
    assert first(evaluator) == [-4, -2, 3]


def test_inner_values_initializers_and_spare_feeds():
    evaluator = ReferenceEvaluator(MODEL)
    values = evaluator.run(None, {"x": X, "spare": X}, intermediate=True)
    expected = onnx.reference.ReferenceEvaluator(MODEL).run(None, {"x": X}, intermediate=True)
    assert {k: v.tolist() for k, v in values.items()} == {k: v.tolist() for k, v in expected.items() if k}
    assert evaluator.run(["a"], {"x": X})[0].tolist() == [2, 1, -3]
    assert evaluator.run(None, {"x": X, "w": np.zeros(1, np.float32)})[0].tolist() == [2, 1, 0]
    with pytest.raises(OnnxLightError, match="'x'"):
        evaluator.run(None, {})


def test_feeds_need_not_have_the_declared_type_or_shape():
    (y,) = ReferenceEvaluator(unary("Neg")).run(None, {"x": np.ones((2, 2), np.int64)})
    assert (y.dtype, y.tolist()) == (np.int64, [[-1, -1], [-1, -1]])


def test_a_custom_kernel_applies_to_this_evaluator_from_its_next_run():
    evaluator, other, nodes = ReferenceEvaluator(MODEL), ReferenceEvaluator(MODEL), []
    assert first(evaluator) == [12, 11, 7]
    evaluator.register_custom_kernel("", "Neg", lambda node, x: nodes.append(node) or x)
    assert (first(evaluator), first(other)) == ([8, 9, 13], [12, 11, 7])
    assert (nodes[0].op_type, list(nodes[0].input), list(nodes[0].output)) == ("Neg", ["x"], ["a"])
    evaluator.register_custom_kernel("ai.onnx", "Neg", lambda node, x: [x * 0])
    assert first(evaluator) == [10, 10, 10]
    assert evaluator.unregister_custom_kernel("", "Neg") is True
    assert evaluator.unregister_custom_kernel("ai.onnx", "Neg") is False
    assert first(evaluator) == [12, 11, 7]
    with pytest.raises(OnnxLightError, match="must be callable"):
        evaluator.register_custom_kernel("", "Neg", None)


def test_an_unknown_operator_may_get_its_kernel_after_the_evaluator_is_made():
    evaluator = ReferenceEvaluator(unary("my.Scale<by = 3>"))
    with pytest.raises(OnnxLightError, match="my:Scale"):
        first(evaluator)
    evaluator.register_custom_kernel("my", "Scale", lambda node, x: x * node.attribute[0].i)
    assert first(evaluator) == [-6, -3, 9]
    assert evaluator.used_kernels() == ["my:Scale"]


def test_a_custom_kernel_follows_the_type_of_the_feeds():
    evaluator = ReferenceEvaluator(unary("my.Twice"))
    evaluator.register_custom_kernel("my", "Twice", lambda node, x: x + x)
    assert evaluator.run(None, {"x": X.astype(np.float64)})[0].dtype == np.float64


def test_new_ops_win_and_need_not_be_used():
    class Neg(OpRun):
        def _run(self, x):
            return (x,)

    evaluator = ReferenceEvaluator(MODEL, new_ops=[Neg, marker(7, "Unused", "my")])
    assert first(evaluator) == [8, 9, 13]
    evaluator.register_custom_kernel("", "Neg", lambda node, x: x * 0)
    assert first(evaluator) == [10, 10, 10]


@pytest.mark.parametrize(("verbose", "lines"), [(0, 0), (1, 0), (2, 3), (3, 6)])
def test_verbose_prints_nodes_and_then_values(verbose, lines, capsys):
    assert first(ReferenceEvaluator(MODEL, verbose=verbose)) == [12, 11, 7]
    output = capsys.readouterr().out.splitlines()
    assert len(output) == lines
    assert ("Add(a, w) -> b" in output) == bool(lines)


def test_the_backend_takes_inputs_in_order_by_name_or_alone():
    prepared = backend.prepare(MODEL, rtol=1e-3)
    for inputs in ([X], (X,), {"x": X}, X):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["y"].tolist() == [12, 11, 7]
    with pytest.raises(OnnxLightError, match=r"expected 1 inputs \['x'\], got 2"):
        prepared.run([X, X])


def test_the_backend_passes_options_on_and_runs_on_the_cpu_only():
    assert backend.run_model(MODEL, [X], kernels=[marker(7)])[0].tolist() == [17, 17, 17]
    with pytest.raises(OnnxLightError, match="precision"):
        backend.prepare(MODEL, precision="float3")
    assert [backend.supports_device(device) for device in ("CPU", "CPU:0", "CUDA")] == [True, True, False]
    with pytest.raises(OnnxLightError, match="CPU only"):
        backend.prepare(MODEL, "CUDA")


def test_the_backend_runs_a_node_at_an_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert backend.run_node(node, [x])[0].flat[0] == 0.5
    assert backend.run_node(node, x, opset_version=11)[0].flat[0] == 0.25
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(clip, [X, np.float32(0)])[0].tolist() == [-2, -1, 0]
