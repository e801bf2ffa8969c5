"""Which kernel gets a node."""

# ruff: noqa: F811 (the fixtures are imported)
import subprocess
import sys
import warnings

import numpy as np
import pytest
from plugin_support import (  # noqa: F401
    Plugin,
    X,
    fresh_registry,
    install,
    marker,
    marker_source,
    parse,
    run,
    unary,
)

import onnx_light
from onnx_light import InferenceSession, OnnxLightError, OnnxLightWarning, Schema, kernel, pattern


def winner(**options):
    session = InferenceSession(unary("Neg"), **options)
    return session.explain()[0].library, run(session)[0]


def test_the_order_of_preference(install):
    install("chosen", marker_source(5), "session_kernels")
    onnx_light.register_plugin(Plugin(marker(1)), "b")
    assert winner() == ("b", 1)
    onnx_light.register_plugin(Plugin(marker(2)), "a")
    onnx_light.register_plugin(Plugin(marker(0)), "c")
    assert winner() == ("a", 2)
    onnx_light.register_plugin(Plugin(marker(3), priority=1), "z")
    assert winner() == ("z", 3)
    onnx_light.register_kernel(marker(4))
    assert winner() == ("user", 4)
    assert winner(plugins=["chosen"]) == ("chosen", 5)
    assert winner(plugins=["chosen"], kernels=[marker(6), marker(7, since=13)]) == ("session", 6)
    assert winner() == ("user", 4)


def test_libraries_are_the_only_ones_and_in_that_order():
    onnx_light.register_plugin(Plugin(marker(1)), "mine")
    onnx_light.register_kernel(marker(4))
    assert winner(libraries=["mine", "user"]) == ("mine", 1)
    assert winner(libraries=["onnx_light", "mine"]) == ("onnx_light", 2)
    assert winner(libraries=["onnx_kernels"]) == ("onnx_light", 2)
    assert winner(libraries=["onnx_reference", "mine"]) == ("onnx_reference", 2)
    assert winner(libraries=[], kernels=[marker(6)]) == ("session", 6)
    with pytest.raises(OnnxLightError, match="no kernel is registered for node 'only'"):
        InferenceSession(unary("Abs"), libraries=["mine"])
    with pytest.raises(OnnxLightError, match=r"no library 'mnie'\. Did you mean 'mine'"):
        winner(libraries=["mnie"])


def test_sessions_never_see_each_others_kernels():
    first, second = (InferenceSession(unary("Neg"), kernels=[marker(value)]) for value in (7, 8))
    third = InferenceSession(unary("Neg"), plugins=[Plugin(marker(9))])
    assert [run(s)[0] for s in (first, second, third, InferenceSession(unary("Neg")))] == [7, 8, 9, 2]


def test_register_kernel_reaches_later_sessions_until_it_is_undone():
    model = parse("g (float[N] x) => (float[N] y) { t = Neg(x) y = Identity(t) }")
    before, older, newer = InferenceSession(model), marker(7), marker(8)
    assert onnx_light.register_kernel(older) is older
    onnx_light.register_kernel(newer)
    during = InferenceSession(model)
    assert onnx_light.registered_kernels()[0].name == "user:CPU:ai.onnx:Neg"
    assert before.run(["t"], {"x": X})[0][0] == 2  # a plan that is built only now
    assert onnx_light.unregister_kernel(newer)
    assert not onnx_light.unregister_kernel(newer)
    assert winner() == ("user", 7)
    assert onnx_light.unregister_kernel(older)
    assert winner()[1] == 2
    assert during.run(["t"], {"x": X})[0][0] == run(during)[0] == 8


NESTED = {
    "if": """g (float[N] x) => (float[N] y) {
        s = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(s)
        y = If(c) <then_branch = a () => (float[N] p) { p = Neg(x) },
                   else_branch = b () => (float[N] q) { q = Abs(x) }>
    }""",
    "loop": """g (float[N] x) => (float[N] y) <int64 n = {2}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w) {
            d = Identity(c) w = Neg(v)
        }>
    }""",
    "function": """g (float[N] x) => (float[N] y) { y = local.Outer(x) }
        <domain: "local", opset_import: ["local": 1]> Outer (a) => (b) { b = local.Inner(a) }
        <domain: "local", opset_import: ["": 18]> Inner (a) => (b) { b = Neg(a) }""",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("place", NESTED)
def test_kernels_apply_inside_subgraphs_and_functions(place, optimize):
    assert run(InferenceSession(parse(NESTED[place]), kernels=[marker(7)], optimize=optimize)) == [7, 7, 7]


def test_a_kernel_may_take_a_function_whole_or_leave_it_to_be_inlined():
    model = parse(NESTED["function"])
    assert run(InferenceSession(model, kernels=[marker(7, "Inner", "local")])) == [7, 7, 7]
    assert (
        run(InferenceSession(model, plugins=[Plugin(marker(7, "Inner", "local", dtypes=["int8"]))]))[0] == 2
    )


@pattern("Abs")
def abs_of_neg(editor, node):
    before = node.inputs[0].producer
    if before and before.op_type == "Neg":
        editor.replace(node.outputs[0], editor.op("AbsNeg", before.inputs[0], domain="my"))


FUSABLE = "g (float[N] x) => (float[N] y) { [neg] t = Neg(x) [abs] y = Abs(t) }"


def fuser(**limits):
    schema = Schema("AbsNeg", "my", lambda node: [(node.inputs[0].dtype, node.inputs[0].shape)])
    return Plugin(
        kernel("AbsNeg", "my", **limits)(lambda x: np.abs(x)), schemas=[schema], rewrites=[abs_of_neg]
    )


def test_a_plugin_fuses_nodes():
    onnx_light.register_plugin(fuser(), "fuser")
    session = InferenceSession(parse(FUSABLE))
    assert [(step.kernel, step.nodes) for step in session.explain()] == [
        ("fuser:CPU:my:AbsNeg", ("neg", "abs"))
    ]
    assert run(session) == [2, 1, 3]
    assert len(InferenceSession(parse(FUSABLE), optimize=False).explain()) == 2


def test_a_fusion_that_no_kernel_accepts_is_not_made():
    onnx_light.register_plugin(fuser(dtypes=["double"]), "fuser")
    session = InferenceSession(parse(FUSABLE), libraries=["fuser", "onnx_light"])
    assert [step.op_type for step in session.explain()] == ["Neg", "Abs"]


@pytest.mark.parametrize("way", ["session", "Plugin", "user", "other"])
def test_a_kernel_wins_over_a_fusion_and_explain_names_it(way):
    onnx_light.register_plugin(fuser(), "fuser")
    mine = marker(-7)
    if way == "user":
        onnx_light.register_kernel(mine)
    elif way == "other":
        onnx_light.register_plugin(Plugin(mine), way)
    options = {"session": {"kernels": [mine]}, "Plugin": {"plugins": [Plugin(mine)]}}.get(way, {})
    session = InferenceSession(parse(FUSABLE), **options)
    assert run(session) == [7, 7, 7]
    assert f"{way}:CPU:ai.onnx:Neg displaced the rewrite 'abs_of_neg' of fuser" in session.explain()[0].reason


@pytest.mark.filterwarnings("ignore:the kernel for .* runs no step")
def test_a_kernel_that_would_not_run_displaces_nothing():
    onnx_light.register_plugin(fuser(), "fuser")
    onnx_light.register_plugin(Plugin(marker(7)), "other")
    onnx_light.register_plugin(Plugin(marker(7), priority=-1), "modest")
    for options in (
        {"libraries": ["fuser", "onnx_light", "other"]},
        {"libraries": ["fuser", "modest", "onnx_light"]},
        {"libraries": ["fuser", "onnx_light"], "kernels": [marker(7, dtypes=["double"])]},
    ):
        assert [step.op_type for step in InferenceSession(parse(FUSABLE), **options).explain()] == ["AbsNeg"]


FOLDABLE = "g (float[N] x) => (float[N] y) <float[1] w = {10}> { t = Neg(w) y = Add(x, t) }"


def test_a_kernel_wins_over_constant_folding():
    assert "Neg" not in [step.op_type for step in InferenceSession(parse(FOLDABLE)).explain()]
    session = InferenceSession(parse(FOLDABLE), kernels=[marker(7)])
    assert run(session) == [5, 6, 10]
    assert "session:CPU:ai.onnx:Neg displaced constant folding" in session.explain()[0].reason


def test_a_kernel_wins_over_simplification_and_shape_arithmetic():
    assert run(InferenceSession(unary("Identity"), kernels=[marker(7, "Identity")])) == [7, 7, 7]
    model = parse("g (float[3] x) => (int64[1] y) { n = Shape(x) y = Add(n, n) }")
    assert run(InferenceSession(model, kernels=[kernel("Shape")(lambda x: np.array([21]))])) == [42]
    assert run(InferenceSession(model, kernels=[kernel("Add")(lambda a, b: a * b)])) == [9]


def test_a_failing_rewrite_is_named():
    broken = pattern("Neg")(lambda editor, node: 1 / 0)
    with pytest.raises(
        OnnxLightError, match=r"rewrite .* of Plugin failed at node 'only'.*ZeroDivisionError"
    ):
        InferenceSession(unary("Neg"), plugins=[Plugin(rewrites=[broken])])


@pytest.mark.parametrize(("op_type", "domain"), [("Nge", ""), ("neg", "ai.onnx"), ("Neg", "my.domain")])
def test_a_kernel_that_matches_no_node_gets_one_warning_with_the_nearest(op_type, domain):
    with pytest.warns(OnnxLightWarning, match=r"matches no node.*Did you mean 'ai.onnx:Neg'") as caught:
        InferenceSession(unary("Neg"), kernels=[marker(7, op_type, domain)])
    assert [warning.filename for warning in caught] == [__file__]


def test_the_empty_domain_and_ai_onnx_are_one():
    spelled = unary("Neg")
    spelled.graph.node[0].domain = "ai.onnx"
    with warnings.catch_warnings(action="error"):
        assert winner(kernels=[marker(7, "Neg", "ai.onnx")]) == ("session", 7)
        assert run(InferenceSession(spelled, kernels=[marker(7)])) == [7, 7, 7]


def test_the_last_resort_takes_what_the_others_decline_and_the_core_still_steers():
    session = InferenceSession(parse(NESTED["loop"]), libraries=["onnx_reference"], optimize=False)
    assert run(session) == X.tolist()
    (loop,) = session.explain()
    assert (loop.library, {step.library for step in loop.subgraphs["body"]}) == (
        "onnx_light",
        {"onnx_reference"},
    )


def test_the_last_resort_declines_what_it_is_known_to_get_wrong():
    model = parse("g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }", opset=11)
    session = InferenceSession(model, libraries=["onnx_reference", "onnx_light"], optimize=False)
    assert run(session, np.zeros((1, 2, 2), np.float32)) == [[[0.25, 0.25], [0.25, 0.25]]]
    assert "it applies the rule of opset 13" in session.explain()[0].reason


def test_onnx_reference_is_imported_only_when_a_node_needs_it():
    script = """if True:
        import sys, numpy as np, onnx.parser, onnx_light
        model = onnx.parser.parse_model(
            '<ir_version: 10, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Softsign(x) }'
        )
        def show():
            session = onnx_light.InferenceSession(model)
            (y,) = session.run(None, {"x": np.ones(1, np.float32)})
            print(y, "onnx.reference" in sys.modules, session.explain()[0].library)
        show()
        for found in onnx_light.registered_kernels():  # as if no library had float32 for it
            if found.op_type == "Softsign":
                object.__setattr__(found, "dtypes", (onnx_light.DType.DOUBLE,))
        show()
    """
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[0].startswith("[0.5] False")
    assert lines[1] == "[0.5] True onnx_reference"
