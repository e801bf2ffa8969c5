import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference.op_run import OpRun

from onnx_light import OnnxLightError
from yaourt.reference import ExtendedReferenceEvaluator

DOMAIN = "yaourt.ortops.fused_kernel.cuda"
A, B, C = np.arange(1, 10, dtype=np.float32).reshape(3, 3)
MUL_MUL = f"y = {DOMAIN}.MulMul(a, b, c)"


def parse(body, functions="", version=1):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "{DOMAIN}": {version}, "local": 1]>
        g (float[3] a, float[3] b, float[3] c) => (float[3] y) {{ {body} }} {functions}"""
    )


def returning(name, value):
    return type(name, (OpRun,), {"op_domain": DOMAIN, "_run": lambda self, *inputs: (np.float32(value),)})


def test_inputs_by_name_or_in_order():
    evaluator = ExtendedReferenceEvaluator(parse(MUL_MUL))
    assert str(evaluator.run(None, {"a": A, "b": B, "c": C})[0]) == "[ 28.  80. 162.]"
    assert evaluator.run([A, B, C])[0].tolist() == [28, 80, 162]
    with pytest.raises(OnnxLightError, match="got 2"):
        evaluator.run([A, B])


def test_intermediate_values():
    evaluator = ExtendedReferenceEvaluator(parse(f"t = {DOMAIN}.NegXplus1(a) y = Neg(t)"))
    assert evaluator.run([A, B, C], intermediate=True)["t"].tolist() == [0, -1, -2]


@pytest.mark.parametrize(
    "body",
    [
        MUL_MUL,
        "y = local.f(a, b, c)",
        f"""yes = Constant<value=bool {{1}}>()
        y = If(yes) <then_branch = t () => (p) {{ p = {DOMAIN}.MulMul(a, b, c) }},
                     else_branch = e () => (q) {{ q = Neg(a) }}>""",
    ],
    ids=["graph", "function", "subgraph"],
)
def test_new_ops_win_everywhere_and_only_for_their_evaluator(body):
    model = parse(
        body, f'<domain: "local", opset_import: ["{DOMAIN}": 1]> f (a, b, c) => (y) {{ {MUL_MUL} }}'
    )
    assert ExtendedReferenceEvaluator(model, new_ops=[returning("MulMul", 5)]).run([A, B, C])[0] == 5
    assert ExtendedReferenceEvaluator(model).run([A, B, C])[0].tolist() == [28, 80, 162]


@pytest.mark.parametrize(("version", "expected"), [(1, 28), (2, 2), (9, 2), (10, 10), (11, 10)])
def test_the_newest_version_that_the_opset_allows(version, expected):
    new_ops = [returning("MulMul_10", 10), returning("MulMul_2", 2)]
    (y,) = ExtendedReferenceEvaluator(parse(MUL_MUL, version=version), new_ops=new_ops).run([A, B, C])
    assert y.flat[0] == expected


def test_the_manual(capsys):
    page = Path(__file__).parents[3] / "docs" / "fused-operators.md"
    if not page.exists():
        pytest.skip("the manual is not part of the package's sdist")
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)
