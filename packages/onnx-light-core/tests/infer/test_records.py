"""Every operator has a record, and its rules tell what they can and no more."""

import itertools

import numpy as np
import onnx
import pytest
from model_builder import normal, parse
from operator_helpers import BUILT_IN, assert_same, call
from operator_samples import SAMPLES

import onnx_light
from onnx_light import Trait
from onnx_light._builtin.operators import all_kernels, all_schemas
from onnx_light._plan.builder import Variant

KERNELS, SCHEMAS = all_kernels(), all_schemas()
RECORDS = {(schema.domain, schema.op_type): schema for schema in SCHEMAS}
ELEMENT_WISE = {schema.op_type for schema in SCHEMAS if Trait.ELEMENT_WISE in schema.traits}
# The loader turns a Constant into a value, and Gradient has no kernel.
NEVER_A_STEP = {("", "Constant"), ("ai.onnx.preview.training", "Gradient")}


def inferred(model):
    """Returns the outputs as inference leaves them, before any rewrite."""
    session = onnx_light.InferenceSession(model, optimize=False, **BUILT_IN)
    return session.engine.builder.prepare(Variant())[0].graph.outputs


def test_every_operator_has_exactly_one_record():
    defined = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history()}
    served = {(kernel.domain, kernel.op_type) for kernel in KERNELS}
    assert (defined | served) - NEVER_A_STEP - RECORDS.keys() == set()
    assert len(RECORDS) == len(SCHEMAS)


@pytest.mark.parametrize("op_type", SAMPLES)
def test_every_sample_has_a_known_type_and_rank(op_type):
    for sample in SAMPLES[op_type]:
        model, feeds = sample.model(sample.until)
        del model.graph.input[:]
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in feeds.items())
        for value, y in zip(inferred(model), sample.run(), strict=True):
            if isinstance(y, np.ndarray):
                assert (value.dtype.numpy, value.rank) == (y.dtype, y.ndim), sample.attributes


@pytest.mark.parametrize("op_type", [name for name in SAMPLES if name in ELEMENT_WISE])
def test_element_wise_operators_commute_with_a_transposition(op_type):
    for sample in SAMPLES[op_type]:
        (y,) = sample.run()
        turned = [x if x is None or not x.ndim else np.broadcast_to(x, y.shape).T for x in sample.inputs]
        assert_same(sample._replace(inputs=turned).run(), [y.T])


@pytest.mark.parametrize(
    ("inputs", "body", "shape"),
    [
        ("float[n, 2, 9] x, float[4, 2, 3] w", "y = Conv <strides = [2]> (x, w)", "(n, 4, 4)"),
        ("float[1, 2, n] x, float[4, 2, 3] w", "y = Conv <pads = [2, 1]> (x, w)", "(1, 4, 1+n)"),
        ("float[1, 2, n] x, float[2, 3, 4] w", "y = ConvTranspose <strides = [2]> (x, w)", "(1, 3, 2+2*n)"),
        ("float[n, 1, 2] x", "y = MaxPool <kernel_shape = [3], strides = [3]> (x)", "(n, 1, 1)"),
        ("float[n, 3, 4] a, float[4, m] b", 'y = Einsum <equation = "...j,jk"> (a, b)', "(n, 3, m)"),
        ("float[n, 3] a, float[m, 3] b", "y = Concat <axis = 0> (a, b)", "(m+n, 3)"),
        ("float[n, 8, h, 2] x", "y = DepthToSpace <blocksize = 2> (x)", "(n, 2, 2*h, 4)"),
        ("float[t, n, 3] x, float[1, 8, 3] w, float[1, 8, 2] r", "y = LSTM (x, w, r)", "(t, 1, n, 2)"),
        ("float[3, n] x, int64 i", "s = SplitToSequence <keepdims = 0> (x)  y = SequenceAt (s, i)", "(n,)"),
    ],
)
def test_symbolic_sizes_are_followed(inputs, body, shape):
    (y,) = inferred(parse(f"g ({inputs}) => (y) {{ {body} }}", {"": 21}))
    assert str(y.shape) == shape


def shapes_or_none(session, feeds):
    try:
        return [tuple(y) for y in session.run(None, feeds)]
    except onnx_light.OnnxLightError:
        return None


def check_all_small_sizes(text, names, feeds_for):
    """The graph's outputs are shapes. Optimized, it answers them from inference."""
    model = parse(text, {"": 21})
    plain, optimized = (onnx_light.InferenceSession(model, optimize=flag) for flag in (False, True))
    compared = 0
    for sizes in itertools.product(range(3), repeat=len(names)):
        feeds = feeds_for(*sizes)
        if (expected := shapes_or_none(plain, feeds)) is not None:
            assert shapes_or_none(optimized, feeds) == expected, (text, sizes)
            compared += 1
    return compared


SIZES = """a = Shape <end = 1> (x)  b = Shape <start = 1, end = 2> (x)  ab = Mul (a, b)
    three = Constant <value_ints = [3]> ()  rest = Constant <value_ints = [-1]> ()
    same = Constant <value_ints = [0]> ()"""


@pytest.mark.parametrize("source", ["Identity (x)", "Flatten <axis = 2> (x)", "Flatten (x)", "Transpose (x)"])
def test_no_reshape_is_assumed_at_sizes_0_and_1(source):
    compared = 0
    for rank in (2, 3):
        for target in itertools.permutations(["a", "b", "ab", "three", "rest", "same"], rank):
            text = f"""g (float[A, B, 3] x) => (sizes) {{ {SIZES}  v = {source}
                target = Concat <axis = 0> ({", ".join(target)})
                y = Reshape (v, target)  sizes = Shape (y) }}"""
            compared += check_all_small_sizes(text, "AB", lambda a, b: {"x": normal(a, b, 3)})
    assert compared > 200


def test_rows_are_restored_without_a_reshape_unless_the_batch_is_empty():
    text = """g (float[A, B, 3] x) => (y) {
        target = Shape (x)  flat = Flatten <axis = 2> (x)  r = Neg (flat)  y = Reshape (r, target) }"""
    model = parse(text, {"": 21})
    assert str(inferred(model)[0].shape) == "(A, B, 3)"
    session = onnx_light.InferenceSession(model)
    assert session.run(None, {"x": normal(0, 0, 3)})[0].shape == (0, 3, 3)
    assert session.run(None, {"x": normal(2, 1, 3)})[0].shape == (2, 1, 3)


@pytest.mark.parametrize("widths", [("C", "D"), ("2", "D"), ("C", "2"), ("1", "2")], ids=str)
def test_concat_takes_no_size_from_an_operand_that_may_be_skipped(widths):
    text = f"""g (float[A, {widths[0]}] x, float[B, {widths[1]}] z) => (sizes) {{
        y = Concat <axis = 0> (x, z)  sizes = Shape (y) }}"""
    assert check_all_small_sizes(text, "ABCD", lambda a, b, c, d: {"x": normal(a, c), "z": normal(b, d)})


def test_gemm_takes_only_matrices_before_opset_29():
    with pytest.raises(onnx_light.OnnxLightError, match="A must have rank 2"):
        call("Gemm", normal(2, 3, 4), normal(4, 5)).run(13)


def test_a_zero_point_of_one_element_does_not_change_the_rank():
    a = np.ones((2, 3), np.uint8)
    assert call("MatMulInteger", a, a.T, None, np.zeros((1, 1, 1), np.uint8)).run()[0].shape == (2, 2)


def test_shapes_are_inferred_without_the_built_in_kernels():
    model = parse("g (float[2, 3] x) => (y) { t = Transpose (x)  y = Shape (t) }", {"": 21})
    session = onnx_light.InferenceSession(model, libraries=["onnx_reference"])
    assert session.explain() == []
    assert session.run(None, {"x": normal(2, 3)})[0].tolist() == [3, 2]
