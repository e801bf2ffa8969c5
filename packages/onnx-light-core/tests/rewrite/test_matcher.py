"""Formulas, phases and the broadcast rule, as a plugin uses them."""

import pickle

import onnx.parser
import pytest

import onnx_light
from onnx_light import Phase, Rewrite, broadcast, pattern
from onnx_light.patterns import constant, op, product, scalar, value

X, Y = value("x"), value("y")


def apply(rewrites, body, outputs="float[2,4] z"):
    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_rewrites(self):
            return rewrites

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[2,4] a, float[2,4] b) => ({outputs})
        <float one = {{1}}, float near = {{1.0000001}}, float tenth = {{0.1}}, float[1,1] flat = {{1}},
         float[1,1,1] deep = {{1}}, float[4] row = {{1, 2, 3, 4}}>
        {{ {body} }}
    """)
    return onnx_light.InferenceSession(model, plugins=[Plugin()], libraries=["onnx_light"])


def found(formula, body, **options):
    """Returns each match as text, such as "z: x=a y=b"."""
    matches = []

    @pattern(formula, order=Phase.STORED)
    def record(editor, match):
        names = " ".join(f"{name}={bound.name}" for name, bound in sorted(match.values.items()))
        matches.append(f"{match.result.name}: {names}")

    apply([record], body, **options)
    return matches


@pytest.mark.parametrize(
    ("formula", "body", "expected"),
    [
        (X + Y, "z = Add(a, b)", ["z: x=a y=b", "z: x=b y=a"]),
        (X - Y, "z = Sub(a, b)", ["z: x=a y=b"]),
        (X * op("Sigmoid", X), "s = Sigmoid(a) z = Mul(s, a)", ["z: x=a"]),
        (X * op("Sigmoid", X), "s = Sigmoid(a) z = Mul(s, b)", []),
        ((X * X) | X**1, "z = Pow(a, one)", ["z: x=a"]),
        (1 - X, "z = Sub(one, a)", ["z: x=a"]),
        (1 - X, "z = Sub(near, a)", []),
        (scalar(1, 1e-6) - X, "z = Sub(near, a)", ["z: x=a"]),
        (X / 0.1, "z = Div(a, tenth)", ["z: x=a"]),
        (X / 1, "z = Div(a, flat)", ["z: x=a"]),
        (X / 1, "z = Div(a, deep)", []),
        (X / scalar("s"), "z = Div(a, row)", []),
        (X / constant("c", lambda array: array.ndim == 1), "z = Div(a, row)", ["z: c=row x=a"]),
        (X / constant("c"), "z = Div(a, b)", []),
        (op("Softmax", X, axis=-1), "z = Softmax(a)", ["z: x=a"]),
        (op("Softmax", X, axis=-1), "z = Softmax<axis=0>(a)", []),
        (op("Softmax", X, axis=lambda axis: axis < 1), "z = Softmax<axis=0>(a)", ["z: x=a"]),
        (op("Relu", X, where=lambda node: node.input(0).rank == 3), "z = Relu(a)", []),
        (op("Gelu", X), "z = com.microsoft.Gelu(a)", []),
        (op(["Gelu", "com.microsoft:Gelu"], X), "z = com.microsoft.Gelu(a)", ["z: x=a"]),
        (op("Clip", X), "z = Clip(a, one)", []),
        (op("Clip", X, ...), "z = Clip(a, one)", ["z: x=a"]),
        (op("Clip", X, Y, value("high") | None), "z = Clip(a, one)", ["z: x=a y=one"]),
        (op("Clip", X, None, Y), "z = Clip(a, tenth, one)", []),
        (-op("Split", X, output=1), "p, q = Split<num_outputs=2>(a) z = Neg(q)", ["z: x=a"]),
        (-op("Split", X, output=1), "p, q = Split<num_outputs=2>(a) z = Neg(p)", []),
        (product(0.1, X, -Y), "n = Neg(b) p = Mul(n, tenth) z = Mul(a, p)", ["z: x=a y=b"]),
        (product(0.1, X, -Y), "n = Neg(b) p = Mul(n, a) z = Mul(p, tenth)", ["z: x=a y=b"]),
        ((-X).optionally("Sub", Y), "n = Neg(a) z = Sub(n, b)", ["z: x=a y=b", "n: x=a"]),
    ],
)
def test_a_formula_matches_what_it_says(formula, body, expected):
    assert found(formula, body) == expected


def test_only_the_formula_may_read_an_intermediate():
    read_elsewhere = "n = Neg(a) e = Exp(n) z = Add(e, n)"
    assert found(op("Exp", -X), read_elsewhere) == []
    assert found(op("Exp", op("Neg", X, shared=True)), read_elsewhere) == ["e: x=a"]
    assert found(op("Exp", -X) + -X, read_elsewhere) == ["z: x=a"]
    assert found(op("Exp", -X) + Y, read_elsewhere) == []
    assert found(op("Exp", -X), "n = Neg(a) z = Exp(n)", outputs="float[2,4] z, float[2,4] n") == []


def test_the_longest_form_replaces_the_shorter_ones():
    calls = []

    @pattern((-X).optionally("Add", Y), order=Phase.STORED)
    def subtract(editor, match):
        calls.append([node.op_type for node in match.nodes])
        editor.replace(match.result, editor.op("Sub", match["y"], match["x"]))

    (step,) = apply([subtract], "[neg] n = Neg(a) [add] z = Add(b, n)").explain()
    assert (calls, step.nodes) == ([["Add", "Neg"]], ("neg", "add"))


def test_a_pickled_formula_names_only_public_paths():
    data = pickle.dumps(product(0.1, X | None, op("Neg", Y | constant("c"), ...).named("n")))
    assert b"_rewrite" not in data
    assert found(pickle.loads(data), "n = Neg(b) p = Mul(n, a) z = Mul(p, tenth)") == ["z: n=n x=a y=b"]


def test_known_names_restrict_a_match():
    names = []

    @pattern("Add", order=Phase.STORED)
    def record(editor, node):
        names.append((X + Y).match(node.outputs[0], x=node.input(1))["y"].name)

    apply([record], "z = Add(a, b)")
    assert names == ["a"]


def test_rewrites_run_by_phase_and_then_as_listed():
    ran = []
    orders = {"z": Phase.LINEAR, "a": 400, "between": 250, "first": Phase.CANONICAL}
    apply([Rewrite(n, lambda editor, n=n: ran.append(n), order) for n, order in orders.items()], "z = Neg(a)")
    assert ran == ["first", "between", "z", "a"]


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([], ()),
        ([(), [2, 3]], (2, 3)),
        ([(0, 1), (1, 3)], (0, 3)),
        ([(None, None), (1, 3)], (None, 3)),
        ([(2,), (3,)], (None,)),
        ([(2,), None], None),
    ],
)
def test_broadcast(shapes, expected):
    assert broadcast(*shapes) == expected
