"""What a kernel may look like, what it may refuse, and what it is held to."""

import numpy as np
import pytest
from onnx.reference.op_run import OpRun
from plugin_support import Plugin, X, marker, parse, run, unary

from onnx_light import Decline, DType, InferenceSession, OnnxLightError, Schema, kernel

SCALED = "g (float[N] x) => (float[N] y) <float[1] w = {10}> { [only] y = my.Scaled%s(x, w) }"
PAIR = "g (float[N] x) => (float[N] y, float[N] z) { [only] y, z = my.Pair(x) }"


@kernel("Scaled", "my")
def scaled(x, w, *, alpha=1.0):
    return x + alpha * w


def test_a_function_takes_inputs_by_position_and_attributes_by_keyword():
    assert run(InferenceSession(parse(SCALED % ""), kernels=[scaled])) == [8, 9, 13]
    assert run(InferenceSession(parse(SCALED % "<alpha = 2.0>"), kernels=[scaled])) == [18, 19, 23]
    assert scaled(1, 2, alpha=3) == 7


def test_an_omitted_input_is_none_and_the_node_is_there_for_the_asking():
    seen = []

    @kernel("Clip")
    def clip(x, low=None, high=None, *, node):
        seen.append((low, float(high), node.name, node.opset, x.flags.writeable))
        return x

    model = parse("g (float[N] x) => (float[N] y) <float high = {1}> { [only] y = Clip(x, , high) }")
    run(InferenceSession(model, kernels=[clip]))
    assert seen == [(None, 1.0, "only", 18, False)]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: x, "does not take the attribute 'alpha'"),
        (lambda x, *, alpha: x, "takes 1 inputs, and the node has 2"),
        (lambda x, w, *, alpha, beta: x, "needs 'beta'"),
    ],
)
def test_a_function_that_does_not_fit_the_node_declines(function, reason):
    with pytest.raises(OnnxLightError, match=f"'only'.*session:CPU:my:Scaled declined: it {reason}"):
        InferenceSession(parse(SCALED % "<alpha = 2.0>"), kernels=[kernel("Scaled", "my")(function)])


def test_a_class_is_set_up_once_and_sees_constants():
    constants = []

    @kernel("Mul")
    class Multiply:
        def __init__(self, node):
            constants.append([value.constant for value in node.inputs])
            self.weight = node.inputs[1].constant * 2

        def __call__(self, x, _):
            return x * self.weight

    model = parse("g (float[N] x) => (float[N] y) <float[1] w = {10}> { t = Mul(x, w) y = Relu(t) }")
    session = InferenceSession(model, kernels=[Multiply])
    assert run(session) == run(session) == [0, 0, 60]
    assert constants == [[None, 10]]


def test_declining_passes_the_node_on_and_explain_gives_the_reason():
    @kernel("Neg")
    class Picky:
        def __init__(self, node):
            raise Decline("the rank is too low")

    session = InferenceSession(unary("Neg"), kernels=[Picky, marker(7)])
    assert run(session) == [7, 7, 7]
    assert "session:CPU:ai.onnx:Neg declined: the rank is too low" in session.explain()[0].reason


class Shift(OpRun):
    op_domain = "my"

    def _run(self, x, by=1):
        return (x + by,)


class Shift_3(Shift):
    def _run(self, x, by=1):
        return (x + 100 * by,)


@pytest.mark.parametrize("classes", [[Shift, Shift_3], [Shift_3, Shift]])
@pytest.mark.parametrize(("version", "expected"), [(2, [0, 1, 5]), (3, [198, 199, 203])])
def test_of_op_run_classes_the_newest_that_the_opset_allows_runs(classes, version, expected):
    model = unary("my.Shift<by = 2>", custom=version)
    assert run(InferenceSession(model, kernels=classes)) == expected
    assert run(InferenceSession(model, plugins=[Plugin(*classes)])) == expected


@pytest.mark.parametrize("dtypes", [[np.float64], ["double"], [DType.DOUBLE, "int8"], "float64", np.float64])
@pytest.mark.filterwarnings("ignore:the kernel for .* runs no step")
def test_dtypes_limit_a_kernel(dtypes):
    limited = [marker(7, dtypes=dtypes)]
    assert run(InferenceSession(unary("Neg", "double"), kernels=limited), X.astype(np.float64)) == [7, 7, 7]
    session = InferenceSession(unary("Neg"), kernels=limited)
    assert run(session) == [2, 1, -3]
    assert "and the input is FLOAT" in session.explain()[0].reason


@pytest.mark.parametrize(("opset", "used"), [(12, False), (13, True), (17, True), (18, False)])
@pytest.mark.filterwarnings("ignore:the kernel for .* runs no step")
def test_opsets_limit_a_kernel(opset, used):
    session = InferenceSession(unary("Neg", opset=opset), kernels=[marker(7, since=13, until=17)])
    assert run(session) == ([7, 7, 7] if used else [2, 1, -3])
    assert (f"is for opsets 13 to 17, and the node has {opset}" in session.explain()[0].reason) != used


def test_a_missing_kernel_is_named_with_the_nearest_one():
    with pytest.raises(OnnxLightError, match="is for opsets from 2, and the node has 1"):
        InferenceSession(unary("my.Op"), kernels=[marker(7, "Op", "my", since=2)])
    with pytest.raises(OnnxLightError, match=r"no kernel is registered for node 'only'.*'ai.onnx:Relu'"):
        InferenceSession(unary("my.Relu"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: kernel(lambda x: x),
        lambda: kernel("Neg")(3),
        lambda: kernel("Neg", dtypes=["float33"]),
        lambda: kernel("Neg", dtypes=[]),
        lambda: kernel("Neg", since="13"),
        lambda: kernel("Neg", since=13, until=11),
        lambda: InferenceSession(unary("Neg"), kernels=[lambda x: x]),
        lambda: InferenceSession(unary("Neg"), kernels=marker(7)),
        lambda: InferenceSession(unary("Neg"), plugins="name"),
        lambda: InferenceSession(unary("Neg"), plugins=[marker(7)]),
        lambda: InferenceSession(unary("Neg"), libraries="onnx_light"),
        lambda: InferenceSession(unary("Neg"), libraries=[["onnx_light"]]),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(OnnxLightError):
        make()


def declines(x):
    raise Decline("too late")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype(np.float64), "returned float64 as output 0, and float32 is expected"),
        (lambda x: (x, x), r"returned 2 output\(s\), and the node has 1"),
        (lambda x: (), r"returned 0 output\(s\)"),
        (lambda x: None, "returned NoneType as output 0"),
        (lambda x: 1.0, "returned float as output 0"),
        (lambda x: x[None], r"returned shape \[1, 3\] as output 0, and \[\?\] is expected"),
        (lambda x: x[7], "IndexError"),
        (lambda x: np.negative(x, out=x), "read-only"),
        (declines, r"declined during a run \(too late\)"),
    ],
)
def test_wrong_outputs_are_reported_against_the_kernel(function, message):
    model = parse("g (float[N] x) => (float[N] y) { [first] t = Neg(x) y = Abs(t) }")
    session = InferenceSession(model, kernels=[kernel("Neg")(function)])
    with pytest.raises(OnnxLightError, match=f"node 'first'.*kernel session:CPU:ai.onnx:Neg: .*{message}"):
        run(session)


def test_several_outputs_go_in_a_tuple():
    session = InferenceSession(parse(PAIR), kernels=[kernel("Pair", "my")(lambda x: (x, x[::-1]))])
    assert [y.tolist() for y in session.run(None, {"x": X})] == [[-2, -1, 3], [3, -1, -2]]
    with pytest.raises(OnnxLightError, match="several outputs go in a tuple"):
        run(InferenceSession(parse(PAIR), kernels=[kernel("Pair", "my")(lambda x: [x, x])]))


def test_a_failed_set_up_names_the_node_and_keeps_the_cause():
    @kernel("Neg")
    class Broken:
        def __init__(self, node):
            node.attributes["missing"]

    with pytest.raises(OnnxLightError, match=r"'only'.*session:CPU:ai.onnx:Neg: KeyError") as caught:
        InferenceSession(unary("Neg"), kernels=[Broken])
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(OnnxLightError, match="needs a method __call__"):
        InferenceSession(unary("Neg"), kernels=[kernel("Neg")(type("K", (), {"__init__": lambda *_: None}))])


def test_an_array_that_a_kernel_keeps_is_neither_overwritten_nor_handed_out():
    table = np.array([1, -2, 3], np.float32)
    keeper = kernel("Neg")(lambda x: table)
    model = parse("g (float[N] x) => (float[N] y) { t = Neg(x) y = Abs(t) }")
    assert run(InferenceSession(model, kernels=[keeper])) == [1, 2, 3]
    InferenceSession(unary("Neg"), kernels=[keeper]).run(None, {"x": X})[0][:] = 0
    assert table.tolist() == [1, -2, 3]


MIDDLE = """g (float[N] x) => (float[N] y) %s {
    a = Abs(x) b = my.Twice(a) c = my.Twice(b) d = Neg(c) n = Shape(d) y = Reshape(d, n)
}"""
twice = kernel("Twice", "my", dtypes=[np.float32])(lambda x: np.concatenate([x, x]))


def negation(session):
    return next(step for step in session.explain() if step.op_type == "Neg")


def test_an_operator_without_a_schema_runs_in_the_middle_of_a_model():
    session = InferenceSession(parse(MIDDLE % ""), kernels=[twice])
    assert run(session) == [-2, -1, -3] * 4
    assert not negation(session).native
    assert "give my:Twice a Schema" in negation(session).reason


def test_a_schema_or_an_annotation_keeps_later_nodes_native():
    schema = Schema("Twice", "my", lambda node: [(node.inputs[0].dtype, (node.inputs[0].shape[0] * 2,))])
    for session in (
        InferenceSession(parse(MIDDLE % ""), plugins=[Plugin(twice, schemas=[schema])]),
        InferenceSession(parse(MIDDLE % "<float[M] c>"), kernels=[twice]),
    ):
        assert run(session) == [-2, -1, -3] * 4
        assert any(step.native for step in session.explain()[3:])


def test_a_kernel_that_contradicts_its_schema_is_stopped():
    schema = Schema("Twice", "my", lambda node: [(node.inputs[0].dtype, node.inputs[0].shape)])
    model = parse("g (float[3] x) => (int64[1] y) { t = my.Twice(x) u = Abs(t) y = Shape(u) }")
    session = InferenceSession(model, plugins=[Plugin(twice, schemas=[schema])], optimize=False)
    with pytest.raises(OnnxLightError, match=r"my:Twice: it returned shape \[6\] as output 0, and \[3\]"):
        run(session)


@pytest.mark.parametrize(("dtype", "expected"), [(np.float32, [7, 7, 7]), (np.float64, [2, 1, -3])])
def test_dtypes_are_applied_at_run_time_where_they_are_unknown_before(dtype, expected):
    model = parse("g (float[N] x) => (float[N] y) { a = my.To(x) b = Neg(a) y = Cast<to = 1>(b) }")
    convert = kernel("To", "my")(lambda x: x.astype(dtype))
    assert run(InferenceSession(model, kernels=[convert, marker(7, dtypes=[np.float32])])) == expected


def test_a_type_that_no_kernel_takes_at_run_time_is_an_error():
    model = parse("g (float[N] x) => (float[N] y) { a = my.To(x) y = my.Twice(a) }")
    session = InferenceSession(model, kernels=[kernel("To", "my")(lambda x: x.astype(np.int8)), twice])
    with pytest.raises(OnnxLightError, match="my:Twice: it takes FLOAT, and the input is INT8"):
        run(session)
