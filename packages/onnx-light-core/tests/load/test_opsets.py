"""Old opsets keep their old meanings, and no meaning is guessed for a future one."""

import numpy as np
import onnx
import pytest
from model_builder import assemble, f32, normal, one_node, parse, tensor_type

from onnx_light import InferenceSession, OnnxLightError, kernel
from onnx_light._base.errors import ModelError
from onnx_light._choose import meanings

NEWEST = onnx.defs.onnx_opset_version()
SETTINGS = [{}, {"optimize": False}, {"libraries": ["onnx_light"]}]
CUBE = normal(3, 3, 3)
VECTOR = f32(0.5, 2, 3)


def results(op_type, opset, *inputs, outputs=1, **attributes):
    """Yields the outputs under each setting, with declared shapes, with unknown ranks and from constants."""
    node, feeds = one_node(op_type, inputs, range(outputs), attributes)
    unranked = {name: tensor_type(x.dtype, None) for name, x in feeds.items()}
    for declared, constants in ((feeds, {}), (unranked, {}), ({}, feeds)):
        model = assemble([node], declared, dict.fromkeys(node.output), {"": opset}, constants)
        for options in SETTINGS:
            session = InferenceSession(model, **options)
            assert all(step.library != "onnx_reference" for step in session.explain())
            yield session.run(None, {name: feeds[name] for name in declared})


def check(expected, *call, **attributes):
    for got, *_ in results(*call, **attributes):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Less": np.less,
    "Greater": np.greater,
    "Equal": np.equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}


@pytest.mark.parametrize("op_type", BINARY)
@pytest.mark.parametrize(("axis", "shape"), [(0, (3, 1, 1)), (1, (3, 1)), (-2, (3, 1)), (None, (3,))])
def test_the_second_operand_lines_up_at_the_axis(op_type, axis, shape):
    a, b = np.abs(CUBE) * 2, VECTOR
    if op_type in ("And", "Or", "Xor"):
        a, b = a > 1, b > 1
    elif op_type == "Equal":
        a, b = a.astype(np.int32), b.astype(np.int32)
    check(BINARY[op_type](a, b.reshape(shape)), op_type, 6, a, b, broadcast=1, axis=axis)


@pytest.mark.parametrize("axis", [3, -(2**40)])
def test_an_axis_out_of_range_is_refused(axis):
    with pytest.raises(ModelError, match=f"Add.*axis {axis} is out of range"):
        next(results("Add", 6, CUBE, VECTOR, broadcast=1, axis=axis))


def test_a_product_does_not_take_an_aligned_operand_for_its_bias():
    text = "g (float[3, 3] x) => (y) { t = MatMul(x, w)\n y = Add <broadcast = 1, axis = 0> (t, b) }"
    session = InferenceSession(parse(text, {"": 6}, {"w": CUBE[0], "b": VECTOR}))
    (y,) = session.run(None, {"x": CUBE[1]})
    np.testing.assert_allclose(y, CUBE[1] @ CUBE[0] + VECTOR[:, None], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("slope", [VECTOR, VECTOR[:, None], VECTOR[:1]])
def test_the_slope_of_prelu_goes_by_channel(slope):
    check(np.where(CUBE < 0, CUBE * slope.reshape(-1, 1), CUBE), "PRelu", 6, CUBE, slope)


@pytest.mark.parametrize("opset", [1, 6])
@pytest.mark.parametrize("is_test", [0, 1])
def test_batch_normalization_goes_by_is_test(opset, is_test):
    column = VECTOR[:, None]
    mean = column if is_test else CUBE.mean((0, 2), keepdims=True)
    variance = column if is_test else CUBE.var((0, 2), keepdims=True)
    expected = (CUBE - mean) / np.sqrt(variance + 1e-5) * column + column
    consumed = [0, 0, 0, 1, 1] if opset == 1 else None
    check(
        expected, "BatchNormalization", opset, CUBE, *[VECTOR] * 4, is_test=is_test, consumed_inputs=consumed
    )


def test_dropout_goes_by_is_test():
    x = np.ones(400, np.float32)
    check(x, "Dropout", 6, x, is_test=1, ratio=0.75)
    for y, mask in results("Dropout", 6, x, outputs=2, ratio=0.75):
        np.testing.assert_array_equal(y, 4 * mask, strict=True)
        assert 0 < mask.mean() < 0.5


MATRIX, IMAGE = CUBE[0], CUBE[None]
OLD_FORMS = [
    (np.maximum(CUBE, 0), ("Relu", 1, CUBE), {"consumed_inputs": [0]}),
    (np.maximum(CUBE, 0.5), ("Clip", 1, CUBE), {"consumed_inputs": [0], "min": 0.5}),
    (CUBE.reshape(9, 3), ("Reshape", 1, CUBE), {"consumed_inputs": [0], "shape": [-1, 3]}),
    (MATRIX @ MATRIX.T + VECTOR, ("Gemm", 6, MATRIX, MATRIX, VECTOR), {"broadcast": 1, "transB": 1}),
    (CUBE.astype(np.int32), ("Cast", 1, CUBE), {"to": "INT32"}),
    (np.hstack([CUBE, CUBE]), ("Concat", 1, CUBE, CUBE), {}),
    (CUBE[:1], ("Split", 1, CUBE, f32(1, 2)), {"outputs": 2}),
    (
        np.pad(MATRIX, [(1, 0), (2, 3)], constant_values=7),
        ("Pad", 1, MATRIX),
        {"paddings": [1, 2, 0, 3], "value": 7.0},
    ),
    (np.tile(CUBE, (1, 2, 1)), ("Tile", 1, CUBE, f32(2), f32(1)), {}),
    (IMAGE.repeat(2, 2).repeat(3, 3), ("Upsample", 1, IMAGE), {"height_scale": 2.0, "width_scale": 3.0}),
    (f32(1050.7, -1.6732 * 1.0507), ("Selu", 1, f32(1000, -50)), {}),
    (np.abs(IMAGE).sum((2, 3), keepdims=True), ("GlobalLpPool", 1, IMAGE), {"p": 1.0}),
    (np.sqrt(np.square(IMAGE).sum((2, 3), keepdims=True)), ("LpPool", 1, IMAGE), {"kernel_shape": [3, 3]}),
]


@pytest.mark.parametrize(
    ("expected", "call", "attributes"), OLD_FORMS, ids=[form[1][0] for form in OLD_FORMS]
)
def test_old_forms(expected, call, attributes):
    check(expected, *call, **attributes)


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_old_recurrent_layers(op_type, gates):
    inputs = CUBE, normal(1, 2 * gates, 3), normal(1, 2 * gates, 2)
    (expected,) = next(results(op_type, 7, *inputs, hidden_size=2, clip=0.5))
    check(expected, op_type, 1, *inputs, hidden_size=2, clip=0.5, output_sequence=1)


def test_a_kernel_for_an_old_opset_gets_the_node_as_it_is():
    own = kernel("Add", until=6)(lambda a, b, *, broadcast, axis: a + np.float32(broadcast + axis))
    model = parse("g (float[3] x) => (y) { y = Add <broadcast = 1, axis = 4> (x, x) }", {"": 6})
    assert InferenceSession(model, kernels=[own]).run(None, {"x": VECTOR})[0].tolist() == [5.5, 7, 8]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("RNN", [CUBE, normal(1, 2, 3), normal(1, 2, 2)], {"clip": 0.5}, "ignores the attribute 'clip'"),
        ("RandomNormalLike", [CUBE], {"seed": 1.0}, "the same values in every call"),
    ],
)
def test_onnx_reference_gets_no_attribute_that_it_ignores(op_type, inputs, attributes, message):
    node, feeds = one_node(op_type, inputs, [0], attributes)
    with pytest.raises(OnnxLightError, match=message):
        InferenceSession(assemble([node], feeds, {"y0": None}, {"": 21}), libraries=["onnx_reference"])


def of_matrix(nodes, opsets):
    return parse(f"g (float[3, 3] x) => (y) {{ {nodes} }}", opsets)


@pytest.mark.parametrize("options", [*SETTINGS, {"libraries": ["onnx_reference"]}])
@pytest.mark.parametrize(
    ("nodes", "opsets"),
    [
        ("y = Softmax(x)", {"": max(NEWEST, meanings.WRITTEN_FOR[""]) + 1}),
        ("y = Identity(x)", {"": 999}),
        ("y = ai.onnx.ml.Binarizer(x)", {"": 21, "ai.onnx.ml": 99}),
        ("y = com.microsoft.Gelu(x)", {"": 21, "com.microsoft": 2}),
    ],
)
def test_a_future_opset_is_refused_with_the_remedy(nodes, opsets, options):
    with pytest.raises(ModelError, match=r"has opset \d+, but .* upgrade onnx.* or export the model"):
        InferenceSession(of_matrix(nodes, opsets), **options)


def test_an_opset_below_the_first_has_no_kernel():
    with pytest.raises(OnnxLightError, match="the node has 0"):
        InferenceSession(of_matrix("y = Cast <to = 1> (x)", {"": 0}))


def test_a_future_opset_matters_only_to_its_own_nodes():
    InferenceSession(of_matrix("y = Neg(x)", {"": 21, "ai.onnx.ml": 99}))
    own = kernel("Neg")(lambda x: x[0])
    session = InferenceSession(of_matrix("y = Neg(x)", {"": 999}), kernels=[own])
    np.testing.assert_array_equal(session.run(None, {"x": MATRIX})[0], MATRIX[0])


def test_a_kernel_serves_a_newer_version_only_if_its_types_alone_changed(monkeypatch):
    # Between opsets 12 and 13, Neg only gained bfloat16, while ReduceSum's axes became an input.
    monkeypatch.setitem(meanings.WRITTEN_FOR, "", 12)
    session = InferenceSession(of_matrix("t = Neg(x)\n y = ReduceSum(t)", {"": 13}), optimize=False)
    assert [step.library == "onnx_reference" for step in session.explain()] == [False, True]
    with pytest.raises(OnnxLightError, match="knows this operator only up to opset 12"):
        InferenceSession(of_matrix("y = ReduceSum(x)", {"": 13}), libraries=["onnx_light"])


def test_a_changed_operator_is_computed_by_its_function(monkeypatch):
    monkeypatch.setitem(meanings.WRITTEN_FOR, "", 18)  # CastLike gained an attribute in opset 19.
    session = InferenceSession(of_matrix("s = Shape(x)\n y = CastLike(x, s)", {"": 19}), optimize=False)
    assert "CastLike" not in [step.op_type for step in session.explain()]
    np.testing.assert_array_equal(session.run(None, {"x": MATRIX})[0], MATRIX.astype(np.int64), strict=True)


def test_a_domain_that_is_not_imported_has_its_newest_opset():
    nodes = """t = ai.onnx.ml.LabelEncoder <keys_floats = [2.0], values_floats = [5.0]> (x)
               y = com.microsoft.FusedMatMul(t, x)"""
    x = np.diag(VECTOR)
    (y,) = InferenceSession(of_matrix(nodes, {"": 17})).run(None, {"x": x})
    np.testing.assert_array_equal(y, np.diag(f32(0, 10, 0)))
    flattening = parse("g (float[1, 2, 2] x) => (y) { y = Softmax(x) }", {"ai.onnx.ml": 1})
    (y,) = InferenceSession(flattening).run(None, {"x": np.ones((1, 2, 2), np.float32)})
    assert y.ravel().tolist() == [0.5] * 4


def test_the_last_constant_of_a_name_counts():
    text = """g (float[3] x) => (y) {
        c = Constant <value_float = 2.0> ()
        t = Mul(x, c)
        c = Constant <value_float = 4.0> ()
        y = Add(t, c)
    }"""
    (y,) = InferenceSession(parse(text, {"": 17}, {"c": f32(9)})).run(None, {"x": VECTOR})
    np.testing.assert_array_equal(y, VECTOR * 4 + 4)
    with pytest.raises(ModelError, match="'x' is defined twice"):
        InferenceSession(of_matrix("x = Constant <value_float = 2.0> ()\n y = Neg(x)", {"": 17}))
