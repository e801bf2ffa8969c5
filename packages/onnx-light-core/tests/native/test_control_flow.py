"""If, Loop and Scan run in the executor, and their bodies are optimized like any graph."""

import _thread
import threading

import numpy as np
import pytest
from text_models import f32, model

import onnx_light
from onnx_light import InferenceSession, OnnxLightError, RunOptions, kernel


def every_step(steps):
    for step in steps:
        yield step
        for body in step.subgraphs.values():
            yield from every_step(body)


def operators(session):
    return [step.op_type for step in every_step(session.explain())]


RECURRENT = """g (int64 n, float[b, 3] x) => (h, all) {
    wt = Transpose(w)
    h, same, all = Loop(n, "", x, wt) <body = l (int64 i, bool c, v, u) => (c, next, passed, next) {
        passed = Identity(u)
        p = MatMul(v, u)
        shape = Shape(v)
        r = Reshape(p, shape)
        next = Tanh(r)
    }>
}"""
W = np.random.default_rng(0).standard_normal((3, 3)).astype(np.float32)


def test_a_body_knows_carried_shapes_and_weights():
    session = InferenceSession(model(RECURRENT, w=W))
    assert all(step.native for step in every_step(session.explain()))
    assert not {"Transpose", "Identity", "Shape", "Reshape"} & set(operators(session))
    assert session.explain()[0].inputs == ("n", "", "x")
    x = f32([1, 2, 3], [0, -1, 0.5])
    expected = [x := np.tanh(x @ W.T) for _ in range(4)]
    h, rows = session.run(None, {"n": 4, "x": f32([1, 2, 3], [0, -1, 0.5])})
    np.testing.assert_allclose(rows, expected, atol=1e-5)
    np.testing.assert_array_equal(h, rows[-1])


def test_a_size_that_changes_only_in_a_later_trip_is_not_assumed():
    graph = """g (int64 n, float[1] x) => (sizes) {
        a, b, c, sizes = Loop(n, "", x, x, x) <body = l (int64 i, bool go, p, q, r)
                => (go, q, r, longer, size) {
            longer = Concat <axis = 0> (r, x)
            size = Size(p)
        }>
    }"""
    assert InferenceSession(model(graph)).run(None, {"n": 5, "x": f32(1)})[0].tolist() == [1, 1, 1, 2, 3]


def test_a_branch_that_the_shapes_decide_is_inlined():
    graph = """g (float[b, 3] x) => (y, z) {
        width = Shape <start = 1> (x)
        fits = Equal(width, three)
        y, z = If(fits) <then_branch = a () => (r, x) { r = Neg(x) }, else_branch = b () => (x, x) {}>
    }"""
    session = InferenceSession(model(graph, three=np.array([3])))
    assert operators(session) == ["Neg"]
    np.testing.assert_array_equal(session.run(None, {"x": f32([1, 2, 3])}), [[[-1, -2, -3]], [[1, 2, 3]]])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("backward", [0, 1])
def test_scan_walks_and_stacks_along_any_axis(axis, backward):
    graph = f"""g (float[2, 3, 4] x, float z) => (total, y) {{
        total, y = Scan <num_scan_inputs = 1,
                         scan_input_axes = [{axis}], scan_input_directions = [{backward}],
                         scan_output_axes = [{axis}], scan_output_directions = [{backward}],
                         body = s (sum, item) => (next, next) {{ next = Add(sum, item) }}> (z, x)
    }}"""
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    session = InferenceSession(model(graph))
    assert session.explain()[0].native
    total, y = session.run(None, {"x": x, "z": np.float32(0)})
    np.testing.assert_array_equal(total, x.sum(axis))
    np.testing.assert_array_equal(
        y, np.flip(np.flip(x, axis).cumsum(axis), axis) if backward else x.cumsum(axis)
    )


def test_strings_are_carried_natively_and_stacked_in_python():
    graph = """g (int64 n, string[1] x) => (y) {
        %s = Loop(n, "", x) <body = l (int64 i, bool c, v) => (c, w%s) { w = StringConcat(v, x) }>
    }"""
    for outputs, scanned, expected, native in (
        ("y", "", ["aaa"], True),
        ("u, y", ", w", [["aa"], ["aaa"]], False),
    ):
        session = InferenceSession(model(graph % (outputs, scanned)))
        assert session.explain()[0].native == native
        assert session.run(None, {"n": 2, "x": ["a"]})[0].tolist() == expected


def test_an_error_names_the_step_in_the_body():
    graph = """g (int64 n, float[2] x) => (y) {
        [outer] y = Loop(n, "") <body = l (int64 i, bool c) => (c, item) { [pick] item = Gather(x, i) }>
    }"""
    with pytest.raises(OnnxLightError, match=r"'outer' \(Loop\).*'pick' \(Gather\).*index 2 is out of range"):
        InferenceSession(model(graph)).run(None, {"n": 3, "x": f32(1, 2)})

    @kernel("Gather")
    def failing(x, i):
        raise KeyError("mine")

    with pytest.raises(OnnxLightError, match=r"'outer'.*'pick'.*KeyError: 'mine'") as caught:
        InferenceSession(model(graph), kernels=[failing]).run(None, {"n": 1, "x": f32(1, 2)})
    assert isinstance(caught.value.__cause__, KeyError)


ENDLESS = """g (float x, int64 n) => (y) {
    y = Loop(n, "", x) <body = l (int64 i, bool c, v) => (c, w) { w = Neg(v) }>
}"""


def test_an_endless_loop_can_be_terminated_and_interrupted():
    session, options = InferenceSession(model(ENDLESS)), RunOptions()
    feeds = {"x": np.float32(1), "n": 2**62}
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(OnnxLightError, match="terminated"):
        session.run(None, feeds, options)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, feeds)
    assert session.run(None, feeds | {"n": 100_001})[0] == -1


def test_profile_opens_bodies():
    feeds = {"n": 50, "x": np.ones((2, 3), np.float32)}
    result = onnx_light.tools.profile(model(RECURRENT, w=W), feeds, runs=1)
    (loop,) = result.steps
    body = loop.subgraphs["body"]
    assert sum(step.flops or 0 for step in body) == 50 * 2 * 2 * 3 * 3
    assert 0 < sum(step.seconds for step in body) < loop.seconds
    assert {operator.op_type for operator in result.operators} == {"Loop", *(step.op_type for step in body)}
    assert sum(operator.share for operator in result.operators) == pytest.approx(1)


def test_compare_names_the_step_in_the_body(tmp_path):
    feeds = {"n": 3, "x": np.ones((2, 3), np.float32)}
    right = onnx_light.tools.compare(model(RECURRENT, w=W), feeds, against="onnx_light")
    assert right.agrees
    assert {step.status for step in right.steps[0].subgraphs["body"]} == {"agrees"}

    wrong = kernel("Tanh")(lambda x: np.sin(x))
    result = onnx_light.tools.compare(
        model(RECURRENT, w=W), feeds, against="onnx_light", kernels=[wrong], save=tmp_path / "bad"
    )
    assert (result.first.op_type, result.steps[-1].status) == ("Tanh", "differs")
    assert InferenceSession(tmp_path / "bad/model.onnx").explain()[-1].op_type == "Tanh"
