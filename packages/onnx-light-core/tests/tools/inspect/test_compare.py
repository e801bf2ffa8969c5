import json
import math

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from small_models import classifier, command, model, normal, perceptron, save

import onnx_light
from onnx_light import OnnxLightError, kernel, tools

X = {"x": normal(3, 16)}
SLOPPY_TANH = kernel("Tanh")(lambda x: np.tanh(x) * np.float32(1.01))


def statuses(result):
    return {step.name: step.status for step in result.steps}


@pytest.mark.parametrize("against", ["reference", "onnxruntime", "onnx_light"])
def test_a_wrong_step_is_told_from_those_that_inherit_its_error(against):
    assert tools.compare(perceptron(), X, against=against).agrees
    result = tools.compare(perceptron(), X, against=against, kernels=[SLOPPY_TANH])
    assert not result.agrees and result.first.nodes == ("tanh_c",)
    assert result.first.own_error == pytest.approx(0.01, rel=0.01) and result.first.inherited_error < 1e-5
    later = result.steps[result.first.index + 1 :]
    assert later and all(
        s.status == "agrees" and s.own_error < 1e-5 < 1e-3 < s.inherited_error for s in later
    )
    assert result.outputs[0].total_error == later[-1].total_error > 1e-3
    assert tools.compare(perceptron(), X, against=against, kernels=[SLOPPY_TANH], tolerance=0.02).agrees


class Transposing:
    """Runs a chain of Sin on the transposed tensor, so that no value inside it is one of the model's."""

    def __init__(self, wrong_step, scale=1):
        self.wrong_step, self.scale = wrong_step, np.float32(scale)

    @onnx_light.hookimpl
    def onnx_light_kernels(self):
        def turned_sin(x, *, number):
            return np.sin(x / self.scale) * self.scale + np.float32(0.1 * (number == self.wrong_step))

        return [
            kernel("Turn", "my.domain")(lambda x: x.T * self.scale),
            kernel("TurnedSin", "my.domain")(turned_sin),
            kernel("TurnBack", "my.domain")(lambda x: x.T / self.scale),
        ]

    @onnx_light.hookimpl
    def onnx_light_rewrites(self):
        def turn(editor):
            for number, node in enumerate(n for n in editor.nodes() if n.op_type == "Sin"):
                before = node.inputs[0].producer
                turned = before.inputs[0] if before else editor.op("Turn", node.inputs[0], domain="my.domain")
                result = editor.op("TurnedSin", turned, domain="my.domain", number=number)
                back = editor.op("TurnBack", result, domain="my.domain")
                editor.replace(node.outputs[0], back)
                result.producer.sources, back.producer.sources = (node.name,), ()

        return [onnx_light.Rewrite("turn", turn)]


CHAIN = "g (float[4, 4] x) => (float[4, 4] y) { a = Sin(x)\n b = Sin(a)\n c = Sin(b)\n y = Sin(c) }"


@pytest.mark.parametrize("wrong", [None, 0, 2, 3])
def test_a_wrong_step_is_found_among_tensors_in_another_layout(wrong):
    result = tools.compare(model(CHAIN), plugins=[Transposing(wrong)], libraries=["onnx_light"])
    assert [step.op_type for step in result.steps] == ["Turn", *["TurnedSin"] * 4, "TurnBack"]
    if wrong is None:
        assert result.agrees and set(statuses(result).values()) == {"agrees"}
    else:
        assert result.first.nodes == (f"sin_{'abcy'[wrong]}",)
        assert [step.status for step in result.steps].count("differs") == 1


def test_tensors_that_are_no_values_of_the_model_raise_no_alarm():
    result = tools.compare(model(CHAIN), plugins=[Transposing(None, scale=2)], libraries=["onnx_light"])
    assert result.agrees and result.steps[2].note == "checked through step 5"


def test_the_first_nan_is_found_even_if_the_other_runtime_makes_it_too(tmp_path, capsys):
    proto = model("g (float[2] x) => (float[2] y) { a = Neg(x)\n b = Sqrt(a)\n y = Cos(b) }")
    result = tools.compare(proto, {"x": [-1.0, 1.0]}, optimize=False)
    assert [step.makes_nan for step in result.steps] == [False, True, False]
    assert (result.agrees, result.first.name, result.first.status) == (False, "sqrt_b", "agrees")
    assert tools.compare(proto, {"x": [-1.0, math.nan]}).agrees
    status, shown, _ = command(capsys, "compare", save(proto, tmp_path), "--no-optimize")
    assert status == 1 and "The first to make NaN is step 1, sqrt_b" in shown


def test_the_cause_of_a_failed_run_is_found():
    text = "g (float[3] x) => (float[1, N] y) { i = NonZero(x)\n y = Gather(x, i) }"
    result = tools.compare(model(text), kernels=[kernel("NonZero")(lambda x: np.array([[7]]))])
    assert "gather_y" in result.failure and result.first.name == "nonzero_i"
    assert result.first.note == "'i' is int64[1, 1], and int64[1, 3] is expected"


def test_what_the_other_runtime_cannot_run_is_unchecked_and_the_rest_goes_on():
    text = """g (float[9] x) => (float[9] y) {
        a = my.domain.Mine(x)\n b = RandomNormalLike(a)\n c = Add(a, b)\n y = Tanh(c) }"""
    mine = kernel("Mine", "my.domain")(lambda x: x + 1)
    result = tools.compare(model(text), against="onnxruntime", kernels=[mine, SLOPPY_TANH])
    assert [step.status for step in result.steps] == ["unchecked", "unchecked", "agrees", "differs"]
    assert "onnxruntime cannot run it" in result.steps[0].note and "random" in result.steps[1].note
    with pytest.raises(OnnxLightError, match="no step could be checked"):
        tools.compare(model("g (float[9] x) => (float[9] y) { y = my.domain.Mine(x) }"), kernels=[mine])


def test_a_kernel_that_is_wrong_only_when_unobserved_shows_in_the_outputs():
    calls = iter([0, 1])
    fickle = kernel("Softmax")(lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True) + next(calls))
    result = tools.compare(perceptron(), X, kernels=[fickle])
    assert (result.first, result.agrees, result.outputs[0].agrees) == (None, False, False)


def test_functions_bodies_and_unnamed_nodes():
    proto = model(
        """g (float[3] x, bool c) => (float[3] y) {
        a = Cos(x)
        b = my.domain.Twice(a)
        d = If<then_branch = t () => (float[3] p) { p = Add(a, b) },
               else_branch = e () => (float[3] q) { q = Identity(w) }>(c)
        y = Tanh(d)
    }
    <domain: "my.domain", opset_import: ["": 21]>
    Twice (u) => (v) { a = Sin(u)\n b = Exp(a)\n v = Neg(b) }""",
        w=normal(3),
    )
    proto.graph.node[-1].name = ""
    result = tools.compare(proto, against="onnxruntime")
    assert result.agrees and set(statuses(result).values()) == {"agrees"}
    assert tools.compare(proto, against="onnxruntime", kernels=[SLOPPY_TANH]).first.op_type == "Tanh"
    first = tools.compare(proto, against="onnxruntime", kernels=[kernel("Exp")(lambda x: x)]).first
    assert first.name.startswith("twice_b/") and first.note == "the error may also come from step 1, 2"


@pytest.mark.parametrize(("level", "agrees"), [(0, False), (4, True)])
def test_a_node_that_allows_rounding_gets_a_wider_tolerance(level, agrees):
    text = f"g (float[9] x) => (float[9] y) {{ y = my.domain.Product<accuracy_level = {level}>(x) }}"
    onnx_text = (
        text + '<domain: "my.domain", opset_import: ["": 21]> Product<accuracy_level>(u) => (v) {v = Abs(u)}'
    )
    rounding = kernel("Product", "my.domain")(lambda x, *, accuracy_level: np.abs(x) * np.float32(1.005))
    assert tools.compare(model(onnx_text), against="onnxruntime", kernels=[rounding]).agrees == agrees


def test_maps_strings_and_sequences():
    result = tools.compare(classifier(), {"x": normal(5, 2)}, against="onnxruntime")
    assert result.agrees and set(statuses(result).values()) == {"agrees"}
    proto = model(
        "g (float[4, 2] x) => (float[] y) { s = SplitToSequence(x)\n y = ConcatFromSequence<axis = 0>(s) }"
    )
    backwards = kernel("SplitToSequence")(lambda x: list(x[::-1, None]))
    result = tools.compare(proto, against="onnxruntime", kernels=[backwards])
    assert [step.status for step in result.steps] == ["differs", "agrees"]


def test_a_saved_step_stands_alone_and_shows_the_fault_again(tmp_path, capsys):
    weights = {"w": normal(16, 600), "v": normal(600, 2)}
    proto = model(
        "g (float[N, 16] x) => (float[N, 2] y) { a = Abs(x)\n b = MatMul(a, w)\n y = Gemm(b, v) }", **weights
    )
    wrong = onnx_light.register_kernel(kernel("MatMul")(lambda a, b: a @ b + np.float32(math.inf)))
    try:
        for external in False, True:
            folder, source = tmp_path / f"step{external}", tmp_path / f"model{external}"
            source.mkdir()
            path = save(onnx.ModelProto.FromString(proto.SerializeToString()), source, external)
            status, shown, _ = command(capsys, "compare", path, "--save", folder)
            assert status == 1 and "The first to disagree with reference is step 1, matmul_b" in shown
            piece, data = folder / "model.onnx", folder / "test_data_set_0"
            onnx.checker.check_model(piece, full_check=True)
            assert [node.name for node in onnx.load(piece).graph.node] == ["matmul_b"]
            a, b = (numpy_helper.to_array(onnx.load_tensor(data / f"{n}_0.pb")) for n in ("input", "output"))
            np.testing.assert_allclose(a @ weights["w"], b, atol=1e-5)
            status, shown, _ = command(capsys, "compare", piece, "--inputs", data, "--json")
            assert status == 1 and json.loads(shown)["first"]["own_error"] > 1e300
            assert "exists" in command(capsys, "compare", path, "--save", folder)[2]
    finally:
        onnx_light.unregister_kernel(wrong)


@pytest.mark.slow
@pytest.mark.parametrize("op_type", ["Softmax", "Erf", "MatMul"])
def test_one_wrong_node_in_the_middle_of_minilm_is_named(op_type):
    """Also the one test that fetches from the real hub."""
    pytest.importorskip("huggingface_hub")
    culprit = {
        "Softmax": "/encoder/layer.3/attention/self/Softmax",
        "Erf": "/encoder/layer.2/intermediate/intermediate_act_fn/Erf",
        "MatMul": "/encoder/layer.3/output/dense/MatMul",
    }[op_type]

    class Wrong:
        def __init__(self, node):
            if node.name != culprit:
                raise onnx_light.Decline("another node")

        def __call__(self, x, weight=None):
            if op_type == "Softmax":
                return np.exp(x) / (np.exp(x).sum(-1, keepdims=True) + np.float32(0.01))
            return np.tanh(x * np.float32(1.2)) if op_type == "Erf" else x[..., 1:] @ weight[1:]

    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_kernels(self):
            return [kernel(op_type)(Wrong)]

    feeds = {"input_ids": np.random.default_rng(0).integers(1000, 20000, (1, 16))}
    name = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    result = tools.compare(name, feeds, against="onnxruntime", plugins=[Plugin()])
    assert [step.nodes for step in result.steps if step.status != "agrees"] == [(culprit,)]
    assert result.first.inherited_error < 1e-5 < result.steps[-1].inherited_error
