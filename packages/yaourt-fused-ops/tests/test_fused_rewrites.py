"""`fuse` and `unfuse` change the nodes and never the results."""

import os
import random

import numpy as np
import onnx
import pytest

import yaourt
from onnx_light import OnnxLightError
from yaourt.reference import ExtendedReferenceEvaluator

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

DOMAIN = "yaourt.ortops.fused_kernel.cuda"
MATRICES = "float[4,4] a, float[4,4] b, float[4,4] c, float[4,4] d"
ONE = "one = Constant<value=float {1}>()"


def parse(body, outputs="float[?,?] y", inputs=MATRICES, opset=18, extra="", functions=""):
    fused = f', "{DOMAIN}": 1' if DOMAIN in body + functions else ""
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": {opset}, "local": 1{fused}]>
        g ({inputs}) => ({outputs}) {extra} {{ {body} }} {functions}"""
    )


def feeds_for(model):
    rng = np.random.default_rng(0)
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    return {
        name: rng.integers(-2, 3, [dim.dim_value for dim in tensor.shape.dim]).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
        for name, tensor in types.items()
    }


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def op_types(body):
    return [node.op_type for node in body.node]


def fuse_and_check(model):
    before, feeds = model.SerializeToString(), feeds_for(model)
    fused = yaourt.fuse(model)
    restored = yaourt.unfuse(fused)
    assert model.SerializeToString() == before
    assert DOMAIN not in str(restored)
    assert restored.opset_import == model.opset_import
    onnx.checker.check_model(fused)
    onnx.checker.check_model(restored, full_check=True)
    expected = in_onnxruntime(model, feeds)
    for outputs in (ExtendedReferenceEvaluator(fused).run(None, feeds), in_onnxruntime(restored, feeds)):
        for got, want in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)
    return fused


def slices(middle):
    return f"""zero = Constant<value_ints=[0]>() middle = Constant<value_ints=[{middle}]>()
        end = Constant<value_ints=[99]>() axis = Constant<value_ints=[1]>()
        p = Slice(a, zero, middle, axis) q = Slice(a, middle, end, axis)"""


def scatter(fill):
    return f"""s = Constant<value_ints=[6,4]>() i = Constant<value=int64[4,1] {{1,5,1,0}}>()
        t = ConstantOfShape<value=float[1] {{{fill}}}>(s) y = ScatterND<reduction="add">(t, i, a)"""


def replace(value):
    return f"""k = Constant<value=float {{{value}}}>() by = Constant<value=float {{3.5}}>()
        m = Equal(k, a) y = Where(m, by, a)"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Add(a, b) y = Mul(c, t)", "AddMul"),
        ("t = Mul(a, b) y = Add(c, t)", "MulAdd"),
        ("t = Sub(a, b) y = Mul(c, t)", "SubMul"),
        ("t = Mul(a, b) y = Sub(t, c)", "MulSub"),
        ("t = Mul(a, b) y = Sub(c, t)", "MulSub"),
        ("t = Add(a, b) y = Add(t, c)", "AddAdd"),
        ("t = Mul(a, b) y = Mul(t, c)", "MulMul"),
        ("t = Add(a, b) u = Add(c, t) y = Add(u, d)", "AddAddAdd"),
        ("t = Mul(a, b) u = Mul(c, t) y = Mul(u, d)", "MulMulMul"),
        ("t = Sigmoid(a) y = Mul(t, a)", "MulSigmoid"),
        ("t = Sigmoid(a) u = Mul(t, a) y = Mul(u, b)", "Sigmoid MulMul"),
        ("t = Sigmoid(a) u = Mul(a, b) y = Mul(u, t)", "MulMulSigmoid"),
        (f"{ONE} y = Sub(one, a)", "NegXplus1"),
        (replace(0), "ReplaceZero"),
        ("t = Add(a, b) u = Add(c, a) y = Min(t, u)", "AddSharedInput Min"),
        ("t = Mul(a, b) n = Neg(c) u = Mul(a, n) y = Max(t, u)", "Neg MulSharedInput Max"),
        (
            "t = Transpose(a) u = Cast<to=10>(t) v = Cast<to=1>(u) y = Transpose<perm=[1,0]>(v)",
            "Transpose2DCastFP16 Transpose2DCastFP32",
        ),
        ("p, q = Split<axis=1, num_outputs=2>(a) n = Neg(p) y = Concat<axis=-1>(q, n)", "Rotary"),
        (f"{slices(2)} n = Neg(q) y = Concat<axis=1>(n, p)", "Rotary"),
        (scatter(0), "Constant Constant ScatterNDOfShape"),
    ],
)
def test_patterns(body, expected):
    assert op_types(fuse_and_check(parse(body)).graph) == expected.split()


def test_a_transposed_result():
    body = "t = Add(a, b) u = Mul(t, b) y = Transpose<perm=[0,2,1,3]>(u)"
    model = parse(body, "float[2,4,3,5] y", "float[2,3,4,5] a, float[5] b")
    assert op_types(fuse_and_check(model).graph) == ["AddMul"]


BRANCHES = """yes = Constant<value=bool {1}>() z = If(yes) <
    then_branch = g1 () => (float[4,4] p) { %s }, else_branch = g2 () => (float[4,4] q) { q = Neg(a) }>"""
NESTED = """p = If(yes) <then_branch = g3 () => (float[4,4] r) { r = Neg(t) },
    else_branch = g4 () => (float[4,4] s) { s = Neg(a) }>"""
BOTH = "float[4,4] y, float[4,4] z"


@pytest.mark.parametrize(
    "model",
    [
        parse("z = Add(a, b) y = Mul(z, c)", BOTH),
        parse("t = Add(a, b) y = Mul(t, c) z = Neg(t)", BOTH),
        parse("t = Add(a, b) y = Mul(t, t)"),
        parse("t = Add(a, b) y = Mul(t, c) " + BRANCHES % "p = Neg(t)", BOTH),
        parse("t = Add(a, b) y = Mul(t, c) " + BRANCHES % NESTED, BOTH),
        parse("t = Add(a, b) " + BRANCHES % "p = Mul(t, c)", "float[4,4] z"),
        parse("t = Sigmoid(a) y = Mul(t, b)"),
        parse("t = Add(a, b) n = Neg(t) y = Add(a, n)"),
        parse(f"{ONE} y = Sub(a, one)"),
        parse("one = Constant<value=float[1,1] {1}>() y = Sub(one, a)", inputs="float[4] a"),
        parse("y = Sub(one, a)", inputs="float[4,4] a, float one", extra="<float one = {1}>"),
        parse(replace(1)),
        parse(replace(0).replace("float", "double").replace("3.5", "0.1"), "double[4] y", "double[4] a"),
        parse(scatter(1)),
        parse(f"{slices(1)} n = Neg(q) y = Concat<axis=1>(n, p)"),
        parse(f"{slices(2)} n = Neg(q) y = Concat<axis=0>(n, p)"),
        parse(f"{slices(2)} n = Neg(p) y = Concat<axis=1>(n, q)"),
        parse("t = Transpose(a) y = Cast<to=10>(t)", "float16[2,2,2] y", "float[2,2,2] a"),
        parse("t = Add(a, a) y = Mul(t, a)", "int64[2] y", "int64[2] a"),
    ],
    ids=lambda model: "-".join(op_types(model.graph)),
)
def test_near_misses_are_left_alone(model):
    assert fuse_and_check(model) == model


def test_inside_subgraphs():
    fused = fuse_and_check(parse(f"{ONE} " + BRANCHES % "p = Sub(one, b)", "float[4,4] z"))
    assert op_types(fused.graph.node[-1].attribute[0].g) == ["NegXplus1"]


def test_inside_functions():
    function = f'<domain: "local", opset_import: ["": 18]> f (x) => (r) {{ {ONE} r = Sub(one, x) }}'
    fused = fuse_and_check(parse("y = local.f(a)", functions=function))
    assert op_types(fused.functions[0]) == ["NegXplus1"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnx.reference.ops.op_sigmoid")
@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    rng = random.Random(seed)
    names, lines = ["a", "b", "c", "d"], [ONE]
    for index in range(12):
        x, other = rng.choice(names[-2:]), rng.choice(names)
        call = rng.choice(
            [f"Add({x}, {other})", f"Mul({other}, {x})"] * 2
            + [f"Sub({x}, {other})", f"Sigmoid({other})", f"Sub(one, {x})"]
        )
        names.append(f"unfused_{index}")  # the names that unfuse would pick
        lines.append(f"{names[-1]} = {call}")
    outputs = ", ".join(f"float[4,4] {name}" for name in [*rng.sample(names[4:-1], 2), names[-1]])
    fuse_and_check(parse(" ".join(lines), outputs, opset=rng.choice([9, 13, 18])))


def test_unfuse_follows_function_attributes():
    function = f"""<domain: "local", opset_import: ["{DOMAIN}": 1]>
        f <fill: float = 9.0> (x) => (r) {{ r = {DOMAIN}.ReplaceZero<by: float = @fill>(x) }}"""
    model = parse(
        "y = local.f<fill=2.0>(a) z = local.f(a)", "float[2] y, float[2] z", "float[2] a", functions=function
    )
    outputs = in_onnxruntime(yaourt.unfuse(model), {"a": np.array([0, 1], np.float32)})
    assert [output.tolist() for output in outputs] == [[2, 1], [9, 1]]


@pytest.mark.parametrize("call", ["Rotary<side='up'>(a)", "AddAdd(a, b)", "Unheard(a)"])
def test_unfuse_names_a_malformed_node(call):
    with pytest.raises(OnnxLightError, match="culprit"):
        yaourt.unfuse(parse(f"[culprit] y = {DOMAIN}.{call}".replace("'", '"')))


@pytest.mark.parametrize("rewrite", [yaourt.fuse, yaourt.unfuse])
def test_a_path_is_not_a_model(rewrite):
    with pytest.raises(OnnxLightError, match="ModelProto"):
        rewrite("model.onnx")


@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnx.reference.ops.op_sigmoid")
def test_a_product_is_not_regrouped():
    model = parse("t = Sigmoid(a) u = Mul(t, a) y = Mul(u, b)", "float[1] y", "float[1] a, float[1] b")
    feeds = {"a": np.array([-1e30], np.float32), "b": np.array([1e30], np.float32)}  # a * b overflows.
    assert ExtendedReferenceEvaluator(yaourt.fuse(model)).run(None, feeds)[0] == 0


@pytest.mark.parametrize(
    "model",
    [
        parse("t = Add<broadcast=1, axis=0>(a, b) y = Mul(t, a)", inputs="float[4,4] a, float[4] b", opset=6),
        parse("t = Add<scale=2.0>(a, b) y = Mul(t, c)"),
        parse("t = Add(a, b, c) y = Mul(t, c)"),
        parse("t = Add(a, b) y = Mul(t, c)", opset=1000),
        parse(
            "y = local.f<to=1>(a)",
            functions="""<domain: "local", opset_import: ["": 18]>
                f <to> (x) => (r) { t = Transpose<perm=[1,0]>(x) r = Cast<to: int = @to>(t) }""",
        ),
    ],
)
def test_nodes_of_uncertain_meaning_are_left_alone(model):
    assert yaourt.fuse(model) == model


def annotated_model():
    """Has a fusable pair, whose result is `u`, amid all that a model can hold."""
    model = parse(
        """[first] t = Add(a, b) [second] u = Mul(t, stored)
        [odd] v, "" = other.Unheard<flag=1>(u, "", sparse, "") dead = Neg(a) y = local.f<alpha=0.5>(v)""",
        extra="<float[2] unread = {1, 2}, float[4,4] t, float[4,4] u>",
        functions="""<domain: "local", opset_import: ["": 18], doc_string: "A function.">
            f <alpha> (x) => (r) { r = Elu<alpha: float = @alpha>(x) }""",
    )
    model.opset_import.add(domain="other", version=3)
    stored = model.graph.initializer.add(name="stored", data_type=1, dims=[4, 4], data_location=1)
    stored.external_data.add(key="location", value="absent.bin")
    values, indices = (onnx.numpy_helper.from_array(np.ones(1, t), "sparse") for t in (np.float32, np.int64))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    model.graph.node[2].attribute.append(onnx.helper.make_attribute("table", stored))
    branch = onnx.parser.parse_graph("inner () => (float[4,4] z) { z = Neg(u) }")
    model.graph.node[2].attribute.append(onnx.helper.make_attribute("cases", [branch, branch]))
    for index, item in enumerate([model, model.graph, stored, *model.graph.node, *model.graph.value_info]):
        item.doc_string = f"text {index}"
        item.metadata_props.add(key=f"key {index}", value="value")
    return model


def test_nothing_else_in_a_model_is_lost():
    model = annotated_model()
    fused = yaourt.fuse(model)
    restored = yaourt.unfuse(fused)
    assert op_types(fused.graph)[0] == "AddMul"
    assert fused.graph.node[0].doc_string == "text 3\ntext 4"
    for rewritten, count in ((fused, 1), (restored, 2)):
        new = rewritten.graph.node[:count]
        assert [entry.key for node in new for entry in node.metadata_props] == ["key 3", "key 4"]
        assert new[-1].output == ["u"]
    del fused.graph.node[:1], restored.graph.node[:2], model.graph.node[:2], model.graph.value_info[0]
    assert fused.opset_import.pop().domain == DOMAIN
    assert fused == model
    assert restored == model


def test_a_constant_that_only_a_fused_subgraph_read_is_dropped():
    assert op_types(yaourt.fuse(parse(f"{ONE} " + BRANCHES % "p = Sub(one, b)", "float[4,4] z")).graph) == [
        "Constant",
        "If",
    ]


def test_unfuse_keeps_the_opset_and_the_functions_where_types_pass_through_a_call():
    function = '<domain: "local", opset_import: ["": 13]> f (x) => (r) { r = Neg(x) }'
    model = parse(f"t = local.f(a) y = {DOMAIN}.NegXplus1(t)", opset=13, functions=function)
    restored = yaourt.unfuse(model)
    assert (restored.opset_import[0].version, restored.functions) == (13, model.functions)


@pytest.mark.parametrize("axes", ["[0]", "@axes"])
def test_unfuse_converts_functions_with_the_model(axes):
    function = f"""<domain: "local", opset_import: ["": 12]>
        f <axes> (x) => (r) {{ r = ReduceSum<axes: ints = {axes}>(x) }}"""
    body = f"""s = Constant<value_ints=[2,4]>() i = Constant<value=int64[4,1] {{1,1,1,0}}>()
        t = {DOMAIN}.ScatterNDOfShape(s, i, a) y = local.f<axes=[0]>(t)"""
    restored = yaourt.unfuse(parse(body, inputs="float[4,4] a", opset=12, functions=function))
    assert restored.opset_import[0].version == 16
    assert in_onnxruntime(restored, {"a": np.ones((4, 4), np.float32)})[0].tolist() == [[4] * 4]


def test_a_function_keeps_its_own_opset():
    function = f"""<domain: "local", opset_import: ["": 13, "{DOMAIN}": 1]>
        f (x) => (r) {{ m = ReduceMean<axes=[0]>(x) r = {DOMAIN}.Rotary(m) }}"""
    (restored,) = yaourt.unfuse(parse("y = local.f(a)", functions=function)).functions
    assert [entry.version for entry in restored.opset_import] == [13]
    assert [[a.name for a in node.attribute] for node in restored.node[:2]] == [["axes"], ["axis"]]
