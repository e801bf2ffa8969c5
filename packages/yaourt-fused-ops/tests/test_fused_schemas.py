"""What the schemas tell other plugins: output types, and expansions that may replace the kernels."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnx_light
from onnx_light import DType
from yaourt._formulas import FORMULAS
from yaourt._operators import DOMAIN, OPERATORS
from yaourt.reference import ExtendedReferenceEvaluator


def parse(inputs, body, outputs="y"):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "{DOMAIN}": 1, "test": 1]>
        g ({inputs}) => ({outputs}) {{ {body} }}"""
    )


@pytest.mark.parametrize(
    ("inputs", "call", "dtype", "shape"),
    [
        ("double[n,1,1] a, double[m,1] b, double[5] c", "y = .AddMul(a, b, c)", DType.DOUBLE, ["n", "m", 5]),
        ("float[n,n] a, float[m,3] b", "y = .MulMulSigmoid(a, b)", DType.FLOAT, [None, 3]),
        ("float[2,3,4,5] a", "y = .MulAdd<transposeMiddle=1>(a, a, a)", DType.FLOAT, [2, 4, 3, 5]),
        ("float[3] a, float[2,3] b, float[4,1] c", "z, y = .AddSharedInput(a, b, c)", DType.FLOAT, [4, 3]),
        ("float[n,3] a", "y = .Transpose2DCastFP16(a)", DType.FLOAT16, [3, "n"]),
        ("float[n,4] a", "y = .Rotary(a)", DType.FLOAT, ["n", 4]),
        ("double[3] a", "s = Constant<value_ints=[2,5]>() y = .TriMatrix(s, a)", DType.DOUBLE, [2, 5]),
        ("int64[2] s, int64[n,2] i, float[n] u", "y = .ScatterNDOfShape(s, i, u)", DType.FLOAT, [None, None]),
    ],
)
def test_inferred_types(inputs, call, dtype, shape):
    seen = []

    @onnx_light.kernel("Watch", "test")
    class Watch:
        def __init__(self, node):
            seen.append((node.inputs[0].dtype, node.inputs[0].shape))

        def __call__(self, x):
            return x

    model = parse(inputs, call.replace(" .", f" {DOMAIN}.") + " w = test.Watch(y)", "w")
    onnx_light.InferenceSession(model, kernels=[Watch])
    found, dims = seen[-1]
    named = [dim if isinstance(dim, int) else {"n": "n", "m": "m"}.get(str(dim)) for dim in dims]
    assert (found, named) == (dtype, shape)


class Expander:
    @onnx_light.hookimpl
    def onnx_light_rewrites(self):
        @onnx_light.pattern(*(f"{DOMAIN}:{name}" for name in OPERATORS))
        def expand(editor, node):
            if outputs := editor.expand(node):
                editor.replace(node.outputs, outputs)

        return [expand]


def check_expansions():
    onnx_light.register_plugin(Expander(), "expander")
    feeds = dict(
        zip("abcd", np.random.default_rng(0).integers(-2, 3, (4, 2, 3, 3, 2)).astype(np.float32), strict=True)
    )
    inputs = ", ".join(f"float[2,3,3,2] {name}" for name in feeds)
    for name in [*FORMULAS, "ReplaceZero<by=2.5>", "AddMul<transposeMiddle=1>", "MulSub<negative=1>"]:
        operator = OPERATORS[name.partition("<")[0]]
        outputs = ", ".join("yz"[: operator.outputs])
        model = parse(inputs, f"{outputs} = {DOMAIN}.{name}({', '.join('abcd'[: operator.inputs])})", outputs)
        session = onnx_light.InferenceSession(model)
        assert "yaourt" not in {step.library for step in session.explain()}, name
        expected = ExtendedReferenceEvaluator(model).run(None, feeds)
        np.testing.assert_allclose(session.run(None, feeds), expected, rtol=1e-5, strict=True, err_msg=name)
    with pytest.raises(onnx_light.OnnxLightError, match="unknown attribute 'typo'"):
        onnx_light.InferenceSession(parse(inputs, f"y = {DOMAIN}.AddAdd<typo=1>(a, b, c)"))


def test_another_plugin_may_expand_every_elementwise_operator():
    subprocess.run([sys.executable, __file__], check=True)  # a plugin stays registered for the whole process


if __name__ == "__main__":
    check_expansions()
