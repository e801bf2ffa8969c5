"""The hooks that configure a plugin, choose kernels, claim subgraphs and watch runs."""

import pickle
import random

import numpy as np
import onnx
import pytest
from plugin_support import Plugin, X, fresh_registry, install, marker, parse, run, unary  # noqa: F401

import onnx_light
from onnx_light import InferenceSession, InputError, hookimpl
from onnx_light._cli import main
from onnx_light.onnx.reference import ReferenceEvaluator

CONFIGURABLE = """
    import numpy as np, onnx_light

    class Filler:
        def __init__(self, value):
            self.value = float(value)

        @onnx_light.hookimpl
        def onnx_light_kernels(self):
            return [onnx_light.kernel("Neg")(lambda x: np.full_like(x, self.value))]

    @onnx_light.hookimpl
    def onnx_light_configure(options):
        return Filler(**options)
"""


class Engine:
    """Runs the regions that it gets in sessions of their own."""

    def __init__(self, wanted):
        self.wanted, self.models = wanted, []

    @hookimpl
    def onnx_light_claims(self, node):
        return self.wanted(node)

    @hookimpl
    def onnx_light_compile(self, model):
        onnx.checker.check_model(model, full_check=True)
        self.models.append(model)
        session, names = InferenceSession(model), [value.name for value in model.graph.input]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def test_each_session_gives_a_plugin_its_own_options(install, tmp_path, capsys):  # noqa: F811
    install("filler", CONFIGURABLE, group="session_kernels")
    first, second = (InferenceSession(unary("Neg"), plugins=[("filler", {"value": v})]) for v in (4, 5))
    assert [run(first), run(second), run(pickle.loads(pickle.dumps(second)))] == [[4] * 3, [5] * 3, [5] * 3]
    with pytest.raises(InputError, match=r"cannot configure the plugin 'filler'.*valeu"):
        InferenceSession(unary("Neg"), plugins=[("filler", {"valeu": 1})])
    with pytest.raises(InputError, match="takes no options"):
        InferenceSession(unary("Neg"), plugins=[(Plugin(), {"value": 1})])

    onnx.save(unary("Neg"), tmp_path / "model.onnx")
    assert main(["run", str(tmp_path / "model.onnx"), "--plugin", "filler:value=4321"]) == 0
    assert "4321" in capsys.readouterr().out


def test_the_reference_evaluator_takes_plugins_and_threads():
    evaluator = ReferenceEvaluator(unary("Neg"), plugins=[Plugin(marker(7))], threads=1)
    assert evaluator.run(None, {"x": X})[0].tolist() == [7, 7, 7]


def test_a_hook_chooses_a_kernel_for_each_node():
    class Chooser(Plugin):
        @hookimpl
        def onnx_light_choose_kernel(self, node, kernels):
            return next(k for k in kernels if k.library == "onnx_light") if node.name == "second" else None

    model = parse("g (float[N] x) => (float[N] y) { [first] t = Neg(x) [second] y = Neg(t) }")
    assert run(InferenceSession(model, plugins=[Chooser(marker(7))])) == [-7, -7, -7]


def test_hooks_see_each_step_and_a_failed_run():
    seen = []

    class Watcher:
        @hookimpl
        def onnx_light_after_step(self, step, inputs, outputs):
            seen.append((step.nodes, inputs[0].tolist(), outputs[0].tolist()))

        @hookimpl
        def onnx_light_run_failed(self, feeds, error):
            seen.append((feeds["i"].item(), error))

    model = parse("g (float[N] x, int64 i) => (float y) { [a] t = Neg(x) [b] y = Gather(t, i) }")
    session = InferenceSession(model, plugins=[Watcher()], optimize=False)
    session.run(None, {"x": X, "i": np.array(2)})
    assert seen == [(("a",), [-2, -1, 3], [2, 1, -3]), (("b",), [2, 1, -3], -3)]
    with pytest.raises(onnx_light.OnnxLightError) as caught:
        session.run(None, {"x": X, "i": np.array(9)})
    assert seen[-1] == (9, caught.value)


def test_claimed_nodes_are_split_where_a_path_leaves_them_and_comes_back():
    model = parse("""g (float[N] x) => (float[N] y) <float two = {2}> {
        a = Mul(x, two)  b = Neg(a)  c = Abs(b)  y = Add(b, c)
    }""")
    engine = Engine(lambda node: node.op_type != "Abs")
    session = InferenceSession(model, plugins=[engine])
    assert run(session) == [8, 4, 0]
    assert sorted([node.op_type for node in part.graph.node] for part in engine.models) == [
        ["Add"],
        ["Mul", "Neg"],
    ]
    assert sum(step.kernel.endswith(":Subgraph") for step in session.explain()) == 2


@pytest.mark.parametrize("seed", range(30))
def test_any_claims_leave_the_results_as_they_were(seed):
    chance, names, lines = random.Random(seed), ["x", "two"], []
    for index in range(12):
        op_type = chance.choice(["Add", "Sub", "Min", "Max"])
        lines.append(
            f"[n{index}] v{index} = {op_type}({chance.choice(names)}, {chance.choice(['x', *names[2:]])})"
        )
        names.append(f"v{index}")
    outputs = ", ".join(f"float[N] {name}" for name in chance.sample(names[2:], 3))
    model = parse(f"g (float[N] x) => ({outputs}) <float two = {{2}}> {{ {' '.join(lines)} }}")
    claimed = {f"n{index}" for index in range(12) if chance.random() < 0.6}
    session = InferenceSession(model, plugins=[Engine(lambda node: node.name in claimed)])
    np.testing.assert_array_equal(session.run(None, {"x": X}), InferenceSession(model).run(None, {"x": X}))


def test_a_claim_leaves_a_users_kernel_its_node():
    engine = Engine(lambda node: True)
    assert run(InferenceSession(unary("Neg"), kernels=[marker(7)], plugins=[engine])) == [7, 7, 7]
    assert not engine.models
