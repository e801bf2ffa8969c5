"""The checker that watches all tests does notice a false claim."""

import numpy as np
import pytest
from model_builder import normal, parse
from plugin_support import Plugin

import onnx_light
from onnx_light import DType, Schema
from onnx_light._tools.check.inferred import Claim, first_false_claim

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
    ],
)
def test_a_schema_is_held_to_its_kernel(false_claims, body, rule, holds):
    twice = onnx_light.kernel("Twice", "my")(lambda x: np.concatenate([x, x]))
    schema = Schema("Twice", "my", lambda node: [(node.input(0).dtype, rule(*node.input(0).shape))])
    model = parse(f"g (float[n, 3] x) => (y) {{ {body} }}", {"": 21, "my": 1})
    session = onnx_light.InferenceSession(model, plugins=[Plugin(twice, schemas=[schema])], optimize=False)
    session.run(None, {"x": normal(2, 3)})
    assert any("my:Twice" in claim for claim in false_claims) != holds
    false_claims.clear()


@pytest.mark.parametrize("found", [(DType.DOUBLE, (2, 3)), (DType.FLOAT, (2, 1)), (DType.FLOAT, (2,))])
def test_types_ranks_and_fixed_sizes_are_compared(found):
    claims = [Claim("y", DType.FLOAT, (2, 3))]
    assert first_false_claim(claims, [(DType.FLOAT, (2, 3))]) is None
    assert "y is inferred as" in first_false_claim(claims, [found])
