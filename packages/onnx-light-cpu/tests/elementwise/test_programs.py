"""The table of operations, and the Elementwise kernel's comparisons, selections and casts."""

import numpy as np
import onnx
import pytest
from graph_builder import CPU, SPECIAL, Graph
from onnx import helper

import onnx_light
from onnx_light_cpu import _cpu

STANDARD = {name: found for name, found in _cpu.operations().items() if found["standard"]}
COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
# These pairs of shapes give long rows, short rows that a block spans, and single values.
SHAPES = [((3, 700), (3, 1)), ((3, 700), (700,)), ((300, 3), (300, 1)), ((300, 3), (3,)), ((1100,), ())]


def run(instructions, inputs, to=np.float32):
    """Runs instructions, each a name and its operands' numbers, as one Elementwise node."""
    g = Graph()
    y = g(
        "Elementwise",
        *map(g.input, inputs),
        domain=CPU,
        operations=[name for name, *_ in instructions],
        operands=[number for _, *operands in instructions for number in [*operands, 0, 0][:3]],
        parameters=[0.0] * 2 * len(instructions),
        to=helper.np_dtype_to_tensor_dtype(np.dtype(to)),
    )
    model = g.model(y)
    model.opset_import.append(helper.make_opsetid(CPU, 1))
    return onnx_light.InferenceSession(model, threads=2, optimize=False).run(None, g.feeds)[0]


def assert_same(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("name", STANDARD)
def test_the_table_agrees_with_onnx_and_gives_each_operator_a_kernel(name):
    if not onnx.defs.has(name):
        pytest.skip("this onnx lacks the operator")
    defaults = {key: a.default_value.f for key, a in onnx.defs.get_schema(name).attributes.items()}
    defaults.pop("approximate", None)
    assert STANDARD[name]["attributes"] == defaults
    g = Graph(24)
    inputs = [g.input(np.abs(g.normal(37)) + 0.5) for _ in range(STANDARD[name]["inputs"])]
    g.check(g(name, *inputs, **dict.fromkeys(defaults, 0.125)), steps=[name])


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons(name):
    a, b = SPECIAL[:, None], SPECIAL[None, :]
    assert_same(run([(name, 0, 1)], [a, b], bool), COMPARISONS[name](a, b))


def test_logic_takes_any_byte_but_zero_for_true():
    a, b = np.uint8([0, 0, 2, 255]), np.uint8([0, 1, 0, 4])
    flags = [a.view(bool), b.view(bool)]
    assert_same(run([("And", 0, 1)], flags, bool), np.logical_and(a, b))
    assert_same(run([("Or", 0, 1)], flags, bool), np.logical_or(a, b))
    assert_same(run([("Xor", 0, 1), ("Not", 2)], flags), (~np.logical_xor(a, b)).astype(np.float32))


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("order", [(0, 0, 1), (0, 1, 0), (1, 0, 1), (1, 1, 0)])
def test_where_takes_nothing_from_the_other_branch(shapes, order):
    random = np.random.default_rng(0)
    condition = np.asarray(random.random(shapes[order[0]]) < 0.5)
    yes, no = (np.asarray(random.choice(SPECIAL, shapes[i])) for i in order[1:])
    assert_same(run([("Where", 0, 1, 2)], [condition, yes, no]), np.where(condition, yes, no))


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("dtype", [np.float16, bool, np.uint8, np.int8, np.int32, np.int64])
def test_inputs_are_read_as_cast_gives_them(shapes, dtype):
    random = np.random.default_rng(0)
    a, b = (np.asarray(random.integers(-100, 100, shape)).astype(dtype) for shape in shapes)
    assert_same(run([("Sub", 0, 1)], [a, b]), a.astype(np.float32) - b.astype(np.float32))


def test_casts_round_and_test_for_zero():
    x = np.concatenate([SPECIAL, np.float32([0.1, 2049, 2051, 65519, 65520, 1e-7])])
    with np.errstate(over="ignore"):
        halves = x.astype(np.float16)
    assert_same(run([("Identity", 0)], [x], np.float16), halves)
    assert_same(run([("CastToFloat16", 0)], [x]), halves.astype(np.float32))
    assert_same(run([("Identity", 0)], [x], bool), x.astype(bool))
    assert_same(run([("CastToBool", 0)], [x]), x.astype(bool).astype(np.float32))


@pytest.mark.parametrize(
    ("instruction", "message"),
    [(("Where", 0, 0, 1), "operand 1, which does not exist"), (("Cube", 0), "no element-wise operation")],
)
def test_a_malformed_program_is_refused(instruction, message):
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        run([instruction], [SPECIAL])
