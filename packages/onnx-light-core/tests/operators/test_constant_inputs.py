"""Constants that must not be folded: replaced initializers, and a Loop's operands."""

import numpy as np
from model_builder import f32, i64, parse
from operator_helpers import assert_same, open_session


def test_initializer_that_is_an_input_can_be_replaced(settings):
    model = parse(
        """
        g (float[1, 2] x, float[2, 2] w, float[2] b) => (float[1, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {5, 6}>
        { p = MatMul (x, w)  n = Neg (b)  y = Add (p, n) }""",
        {"": 18},
    )
    session = open_session(model, settings)
    for fed, y in [
        ({}, [-1, 0]),
        ({"w": f32([1, 0], [0, 1])}, [-4, -5]),
        ({"b": f32(1, 1)}, [3, 5]),
        ({}, [-1, 0]),
    ]:
        assert_same(session.run(None, {"x": f32([1, 1]), **fed}), [f32(y)])


def test_loop_with_constant_inputs_reads_outer_values(check):
    body = """a, b, seen = Loop (trips, go, first, second)
        <body = step (int64 i, bool c, float[2] p, float[2] q)
        => (bool again, float[2] new_p, float[2] new_q, int64 count) {
            early = Less (i, two)
            term = If (early) <then_branch = yes () => (float[2] t) { t = Identity (x) },
                               else_branch = no () => (float[2] u) { u = Mul (x, q) }>
            again = Identity (c)  new_p = Identity (q)  new_q = Add (p, term)  count = Identity (i)
        }>"""
    x, p, q = f32(2, -3), f32(1, 0), f32(0, 1)
    constants = {"trips": np.int64(5), "go": np.True_, "first": p, "second": q, "two": np.int64(2)}
    for i in range(5):
        p, q = q, p + (x if i < 2 else x * q)
    check(body, {"x": x}, constants, a=p, b=q, seen=i64(0, 1, 2, 3, 4))
