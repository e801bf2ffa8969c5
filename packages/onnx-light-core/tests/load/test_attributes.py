"""An attribute has one meaning for every reader, is dropped if it has none, or is refused by name."""

import numpy as np
import onnx
import pytest
from model_builder import f32, one_node, parse
from onnx import helper
from plugin_support import Plugin, fresh_registry  # noqa: F401

from onnx_light import InferenceSession, Node, Schema, kernel, register_plugin
from onnx_light._base.errors import ModelError
from onnx_light._choose.meanings import ALLOW_OTHER_ATTRIBUTES

OPSETS = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1}
SETTINGS = [{}, {"optimize": False}, {"libraries": ["onnx_light"]}, {"libraries": ["onnx_reference"]}]
X = f32([-1, 2], [3, -4])
IMAGE = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)


def model(nodes, *functions, opset=21, shape="2, 2", **added):
    """`added` are further attributes of the first node, which the text form cannot always spell."""
    text = f"g (float[{shape}] x) => (y) {{ {nodes} }}"
    constants = {"w": np.ones((1, 1, 2, 2), np.float32), "ones": f32(1, 1), "yes": np.array(True)}
    made = parse(text, OPSETS | {"": opset}, constants, functions)
    made.graph.node[0].attribute.extend(
        helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if value == [] else None)
        for name, value in added.items()
    )
    return made


def run(made, x=X, **options):
    return InferenceSession(made, **options).run(None, {"x": x})[0]


@pytest.mark.parametrize("options", SETTINGS)
@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = LeakyRelu <alpah = 0.5> (x)", "unknown attribute 'alpah'. Did you mean 'alpha'"),
        ("y = Relu <slope = 0.5> (x)", "unknown attribute 'slope'. The operator has none"),
        ("y = Identity <copy = 1> (x)", "'copy'"),
        ("t = Neg <fast = 1> (x)\n y = Shape(t)", "'fast'"),
        ("t = Neg <fast = 1> (ones)\n y = Add(x, t)", "'fast'"),
        ("t = MatMul(x, x)\n y = Add <axis = 0> (t, ones)", "'axis', which is for opsets 1 to 6"),
        ("y = MaxPool <kernel_shape = [1], stride = [2]> (x)", "Did you mean 'strides'"),
        ("y = local.F(x)", "'alpah'"),
        (
            """y = If(yes) <then_branch = a () => (r) { r = Relu(x) },
                            else_branch = b () => (r) { r = Elu <alpah = 0.5> (x) }>""",
            "'alpah'",
        ),
        ("y = com.microsoft.QuickGelu <alpah = 0.5> (x)", "Did you mean 'alpha'"),
        ("y = com.microsoft.QuickGelu <alpha = [0.5]> (x)", "'alpha' must be FLOAT, and is FLOATS"),
        ("y = com.microsoft.FusedMatMul <transA = 1.0> (x, x)", "'transA' must be INT"),
        ("y = com.microsoft.Attention <num_heads = 1.0> (x, x)", "'num_heads' must be INT"),
        ("y = ai.onnx.ml.Scaler <scales = [2.0]> (x)", "Did you mean 'scale'"),
        ("y = ai.onnx.ml.Normalizer <norm = 2> (x)", "'norm' must be STRING, and is INT"),
        ("y = Transpose <perm = [1.0, 0.0]> (x)", "'perm' must be INTS, and is FLOATS"),
        ("y = Elu <alpha = 1.0, alpha = 2.0> (x)", "'alpha' twice"),
        ('y = Conv <auto_pad = "VALID", pads = [1, 1, 1, 1]> (x, w)', "both 'pads' and auto_pad"),
    ],
)
def test_what_cannot_be_interpreted_is_refused_at_load(nodes, message, options):
    with pytest.raises(ModelError, match=message):
        InferenceSession(model(nodes, "F (a) => (b) { b = Elu <alpah = 0.5> (a) }"), **options)


@pytest.mark.parametrize("options", SETTINGS)
def test_an_attribute_of_a_later_opset_is_refused(options):
    made = model("y = MaxPool <kernel_shape = [3, 3], ceil_mode = 1> (x)", opset=9, shape="1, 1, 4, 4")
    with pytest.raises(ModelError, match=r"'ceil_mode', which is for opsets 10 to .* the node has 9"):
        InferenceSession(made, **options)


@pytest.mark.parametrize(
    ("nodes", "opset", "added"),
    [
        ("y = Relu(x)", 21, {"__note": "a"}),
        ("t = MatMul(x, x)\n y = Add(t, ones)", 21, {"__rank": 3}),
        ("y = com.microsoft.Gelu(x)", 21, {"__note": "a"}),
        ("y = ai.onnx.ml.Binarizer(x)", 21, {"__note": "a"}),
        ("y = LayerNormalization(x, ones)", 21, {"origin": "a"}),
        ("y = LayerNormalization(x, ones)", 11, {"origin": "a"}),
        ("y = SimplifiedLayerNormalization(x, ones)", 21, {"origin": "a"}),
        ("c = Constant <value_float = 2.0> ()\n y = Mul(x, c)", 21, {"origin": "a"}),
        ("y = ReduceSum(x)", 11, {"axes": []}),
        ("y = Squeeze(x)", 11, {"axes": []}),
    ],
)
def test_an_attribute_without_effect_changes_neither_result_nor_plan(nodes, opset, added):
    plain, noted = (InferenceSession(model(nodes, opset=opset, **extra)) for extra in ({}, added))
    np.testing.assert_array_equal(noted.run(None, {"x": X})[0], plain.run(None, {"x": X})[0], strict=True)
    assert [step.kernel for step in noted.explain()] == [step.kernel for step in plain.explain()]


def test_the_operators_that_allow_other_attributes_are_those_of_onnx():
    lenient = set()
    for definition in onnx.defs.get_all_schemas():
        inputs, outputs = [X] * definition.min_input, range(max(1, definition.min_output))
        node, _ = one_node(definition.name, inputs, outputs, {"other": 1}, definition.domain)
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = 10, {definition.domain: definition.since_version}
        try:
            onnx.checker.check_node(node, context)
            lenient.add((definition.domain, definition.name))
        except onnx.checker.ValidationError:
            pass
    assert lenient == ALLOW_OTHER_ATTRIBUTES - {("", "SimplifiedLayerNormalization")}


@pytest.mark.parametrize("options", SETTINGS[:3])
@pytest.mark.parametrize(
    "call",
    ["Conv(x, w)", "ConvTranspose(x, w)", "com.microsoft.FusedConv(x, w)", "MaxPool(x)", "AveragePool(x)"],
)
@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        ({"auto_pad": "", "pads": [1, 0, 1, 0]}, {"pads": [1, 0, 1, 0]}),
        ({"pads": [], "strides": [], "dilations": []}, {}),
        ({"auto_pad": "SAME_UPPER", "pads": [0, 0, 0, 0]}, {"auto_pad": "SAME_UPPER"}),
    ],
)
def test_spellings_of_a_window_agree_in_shape_and_value(call, spelled, meant, options):
    nodes = f"t = {call}\n s = Shape(t)\n y = Reshape(t, s)"
    got, expected = (
        run(model(nodes, shape="1, 1, 4, 4", kernel_shape=[2, 2], **window), IMAGE, **options)
        for window in (spelled, meant)
    )
    np.testing.assert_array_equal(got, expected, strict=True)


def test_a_whole_number_may_stand_for_a_float():
    np.testing.assert_array_equal(run(model("y = LeakyRelu(x)", alpha=2)), np.where(X < 0, 2 * X, X))


def test_defaults_follow_the_opset_and_stay_out_of_the_attributes():
    nodes = [Node("", "", "Softmax", opset, [], [], {}) for opset in (11, 13)]
    assert [node.attribute("axis") for node in nodes] == [1, -1]
    assert [node.attributes for node in nodes] == [{}, {}]
    assert nodes[0].attribute("other") is None


def test_a_kernel_keeps_its_own_default():
    own = kernel("LeakyRelu")(lambda x, *, alpha=3.0: x * np.float32(alpha))
    np.testing.assert_array_equal(run(model("y = LeakyRelu(x)"), kernels=[own]), 3 * X)


@pytest.mark.parametrize(
    ("call", "name"), [("Relu(x)", "gain"), ("Relu(x)", "__gain"), ("LayerNormalization(x, ones)", "gain")]
)
def test_a_kernel_may_have_an_attribute_of_its_own(call, name):
    own = kernel(call.partition("(")[0])(lambda x, *rest, **attributes: x * np.float32(attributes[name]))
    np.testing.assert_array_equal(run(model(f"y = {call}", **{name: 5.0}), kernels=[own]), 5 * X)


def test_a_kernel_need_not_take_an_attribute_without_effect():
    own = kernel("Twice", "local")(lambda x: 2 * x)
    np.testing.assert_array_equal(run(model("y = local.Twice(x)", __note=1), kernels=[own]), 2 * X)


def test_no_rewrite_takes_a_node_that_only_its_kernel_understands():
    # A negative priority lets the core fold and fuse the nodes that a plugin would take.
    register_plugin(
        Plugin(kernel("Identity")(lambda x, *, gain: x * np.float32(gain)), priority=-1), "modest"
    )
    np.testing.assert_array_equal(run(model("t = Identity <gain = 5.0> (x)\n y = Neg(t)")), -5 * X)


def test_a_schema_lists_all_attributes_of_its_operator():
    schema = Schema("Scale", "local", lambda node: [], attributes={"gain": 1.0})
    plugin = Plugin(kernel("Scale", "local")(lambda x, **attributes: x), schemas=[schema])
    with pytest.raises(ModelError, match="unknown attribute 'gian'"):
        InferenceSession(model("y = local.Scale <gian = 5.0> (x)"), plugins=[plugin])
