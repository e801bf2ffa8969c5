"""If, Loop, Scan and a model's own functions."""

import numpy as np
import pytest
from onnx import helper
from text_models import check, f32, model

from onnx_light import InferenceSession, OnnxLightError


@pytest.mark.parametrize(("condition", "expected"), [(True, f32(9, 18)), (False, f32(1, 2))])
def test_branches_read_outer_values(condition, expected):
    graph = """g (bool c, float[n] x) => (y) {
        y = If(c) <then_branch = a () => (r) { r = Add(t, w) }, else_branch = b () => (x) {}>
        t = Neg(x)
    }"""
    check(model(graph, w=f32(10, 20)), {"c": condition, "x": f32(1, 2)}, expected)


def test_values_from_two_levels_up_stay_alive_and_unchanged():
    graph = """g (int64 n, float[m] x) => (y, all) {
        t = Neg(x)
        u = Abs(t)
        y, all = Loop(n, "", u) <body = b (int64 i, bool c, v) => (c, next, next) {
            first = Less(i, one)
            next = If(first) <then_branch = p () => (r) { r = Mul(v, t) },
                              else_branch = q () => (r) { a = Add(t, t)\n r = Add(v, a) }>
        }>
    }"""
    rows = np.tile(f32([-4], [-8], [-12]), 1000)
    check(model(graph, one=np.array(1)), {"n": 3, "x": np.full(1000, 2, np.float32)}, rows[-1], rows)


def test_an_inner_name_hides_an_outer_one():
    graph = """g (int64 n, float[1] x, float[1] z) => (y) {
        y = Loop(n, "", z) <body = b (int64 i, bool c, float[1] x) => (c, r) { r = Add(x, x) }>
    }"""
    check(model(graph), {"n": 2, "x": f32(100), "z": f32(1)}, f32(4))


COUNTING = """g (int64 n, bool go, float[2] x) => (y, seen, numbers) {
    y, seen, numbers = Loop(n, go, x) <body = b (int64 i, bool c, float[2] v) => (d, w, float[2] v, i) {
        w = Add(v, v)
        d = Less(i, last)
    }>
}"""


@pytest.mark.parametrize(("limit", "go", "trips"), [(9, True, 5), (2, True, 2), (0, True, 0), (9, False, 0)])
def test_a_loop_ends_by_count_or_condition(limit, go, trips):
    seen = f32(1, 3) * 2 ** np.arange(trips, dtype=np.float32)[:, None]
    feeds = {"n": limit, "go": go, "x": f32(1, 3)}
    check(model(COUNTING, last=np.array(4)), feeds, f32(1, 3) * 2**trips, seen, np.arange(trips))


def test_a_carried_value_may_grow_and_a_scanned_one_may_not():
    graph = """g (int64 n, float[1] x) => (y) {{
        y{} = Loop(n, "", x) <body = b (int64 i, bool c, float[1] v) => (c, w{}) {{
            w = Concat <axis = 0> (v, x)
        }}>
    }}"""
    feeds = {"n": 2, "x": f32(7)}
    check(model(graph.format("", "")), feeds, f32(7, 7, 7))
    with pytest.raises(OnnxLightError, match=r"was \[2\], and is \[3\] in iteration 1"):
        InferenceSession(model(graph.format(", s", ", w")), optimize=False).run(None, feeds)


def test_a_carried_value_may_not_change_its_type():
    graph = """g (int64 n, float[64] x) => (y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, v) => (c, w) { a = Relu(v)\n w = Cast <to = 2> (a) }>
    }"""
    with pytest.raises(OnnxLightError, match="input 'v': expected float32, got uint8"):
        InferenceSession(model(graph)).run(None, {"n": 2, "x": np.ones(64, np.float32)})


def test_scan_with_axes_directions_and_an_outer_value():
    graph = """g (float[2] start, float[2, n] x, float[1] k) => (total, steps) {
        scale = Neg(k)
        total, steps = Scan(start, x) <num_scan_inputs = 1,
            scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] sum, float[2] item) => (next, float[2] scaled) {
                next = Add(sum, item)
                scaled = Mul(next, scale)
            }>
    }"""
    feeds = {"start": f32(0, 0), "x": f32([1, 2, 3], [4, 5, 6]), "k": f32(2)}
    check(model(graph), feeds, f32(6, 15), f32([-12, -10, -6], [-30, -22, -12]))
    check(model(graph), {**feeds, "x": f32([], [])}, f32(0, 0), f32([], []))


def test_a_failure_inside_names_both_nodes():
    graph = """g (bool c, int64[1] i) => (y) {
        [outer] y = If(c) <then_branch = a () => (r) { [inner] r = Gather(w, i) },
                           else_branch = b () => (w) {}>
    }"""
    with pytest.raises(OnnxLightError, match=r"node 'outer'.*node 'inner'.*index 5"):
        InferenceSession(model(graph, w=f32(1))).run(None, {"c": True, "i": [5]})


SCALE = "Scale <k: float = 2.0> (a) => (b) { c = Constant <value_float: float = @k> ()\n b = Mul(a, c) }"
TWICE = """Twice <factor> (a) => (b) {
    t = local.Scale <k: float = @factor> (a)
    b = local.Scale <k: float = @factor> (t)
}"""


@pytest.mark.parametrize(
    ("call", "factor"),
    [("Scale", 2), ("Scale <k = 3.0>", 3), ("Twice <factor = 5.0>", 25), ("Twice", 4)],
)
def test_attribute_references_and_defaults(call, factor):
    graph = f"g (float[1] x) => (y) {{ t = Neg(x)\n y = local.{call} (t) }}"
    check(model(graph, TWICE, SCALE), {"x": f32(1)}, f32(-factor))


def test_omitted_inputs_and_outputs_and_one_that_is_passed_through():
    function = "F (a, low, high) => (b, c, a) { b = Neg(a)\n c = Clip(a, low, high) }"
    graph = """g (float[2] x) => (p, q, r) { unused, p, q = local.F(x, "", top)\n r = local.F(q) }"""
    made = model(graph, function, top=np.float32(2))
    made.graph.node[0].output[0] = ""
    check(made, {"x": f32(-5, 5)}, f32(-5, 2), f32(-5, 5), f32(5, -5))


def test_overloads():
    graph = "g (float[1] x) => (y, z) { y = local.F(x)\n z = local.F(x) }"
    made = model(graph, "F (a) => (b) { b = Neg(a) }", "F (a) => (b) { b = Add(a, a) }")
    made.functions[1].overload = made.graph.node[1].overload = "double"
    check(made, {"x": f32(3)}, f32(-3), f32(6))


def test_functions_inside_subgraphs_inside_functions():
    function = """Maybe <factor> (c, a) => (b) {
        b = If(c) <then_branch = p () => (r) { r = local.Scale <k: float = @factor> (a) },
                   else_branch = q () => (r) { r = Identity(a) }>
    }"""
    graph = "g (bool c, float[1] x) => (y) { t = local.Scale(x)\n y = local.Maybe <factor = 7.0> (c, t) }"
    for condition, expected in ((True, 14), (False, 2)):
        check(model(graph, function, SCALE), {"c": condition, "x": f32(1)}, f32(expected))


def test_a_graph_as_an_argument_reads_the_callers_values():
    graph = """g (bool c, float[1] x) => (y) {
        t = local.Scale(x)
        y = local.Choose <yes = p () => (r) { r = Neg(t) }> (c, x)
    }"""
    function = "Choose <yes> (c, t) => (b) { b = If(c) <else_branch = q () => (r) { r = Identity(t) }> }"
    made = model(graph, function, SCALE)
    reference = helper.make_attribute_ref("then_branch", 5)
    reference.ref_attr_name = "yes"
    made.functions[0].node[0].attribute.append(reference)
    for condition, expected in ((True, -6), (False, 3)):
        check(made, {"c": condition, "x": f32(3)}, f32(expected))
