"""The checker that watches all tests does notice a false claim."""

import numpy as np
import pytest
from model_builder import normal, parse
from plugin_support import Plugin

import onnx_light
from onnx_light import Schema

DIRECT = "y = my.Twice (x)"
IN_A_BRANCH = """go = Constant <value = bool {1}> ()
    y = If (go) <then_branch = yes () => (t) { t = my.Twice (x) },
        else_branch = no () => (u) { u = Neg (x) }>"""


@pytest.mark.parametrize("body", [DIRECT, IN_A_BRANCH], ids=["direct", "in a branch"])
@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        (lambda n, width: (2 * n, width), True),
        (lambda n, width: (None, width), True),
        (lambda n, width: (n, width), False),
        (lambda n, width: (n + 1, width), False),
        (lambda n, width: (2 * n, 1), False),
        (lambda n, width: (2 * n,), False),
    ],
)
def test_a_schema_is_held_to_its_kernel(false_claims, body, rule, holds):
    twice = onnx_light.kernel("Twice", "my")(lambda x: np.concatenate([x, x]))
    schema = Schema("Twice", "my", lambda node: [(node.input(0).dtype, rule(*node.input(0).shape))])
    model = parse(f"g (float[n, 3] x) => (y) {{ {body} }}", {"": 21, "my": 1})
    session = onnx_light.InferenceSession(model, plugins=[Plugin(twice, schemas=[schema])], optimize=False)
    session.run(None, {"x": normal(2, 3)})
    assert ["my:Twice" in claim for claim in false_claims] == ([] if holds else [True])
    false_claims.clear()
