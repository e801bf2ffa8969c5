"""What a model may make the runtime do, and stopping one that never ends."""

import signal
import threading

import numpy as np
import pytest
from onnx import helper, numpy_helper
from text_models import ENDLESS, assert_same, check, f32, model

import onnx_light
from onnx_light import InferenceSession, Limits, OnnxLightError
from onnx_light._load.graphs import GraphReader

CALL = "g (float[1] x) => (y) { y = local.F0(x) }"


def nested_functions(depth, calls):
    body = "t = local.F{0}(a)\n b = local.F{0}(t)" if calls == 2 else "b = local.F{0}(a)"
    functions = [f"F{i} (a) => (b) {{ {body.format(i + 1)} }}" for i in range(depth)]
    return model(CALL, *functions, f"F{depth} (a) => (b) {{ b = Neg(a) }}")


def nested_branches(depth):
    made = model("g (bool c, float[1] x) => (y) {}")
    graph = made.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        node.attribute.add(name="else_branch", type="GRAPH").g.output.add(name="x")
        graph = node.attribute.add(name="then_branch", type="GRAPH").g
        graph.output.add(name=f"y{level}")
    graph.node.add(op_type="Neg", input=["x"], output=[graph.output[0].name])
    return made


def test_nesting_depth():
    with pytest.raises(OnnxLightError, match="deeper than the limit nesting_depth=64"):
        InferenceSession(nested_functions(80, 1))
    check(nested_functions(80, 1), {"x": f32(1)}, f32(-1), limits=Limits(nesting_depth=81))
    check(nested_branches(30), {"c": True, "x": f32(1)}, f32(-1))
    with pytest.raises(OnnxLightError, match="nesting_depth=3"):
        InferenceSession(nested_branches(4), limits=Limits(nesting_depth=3))
    with pytest.raises(OnnxLightError, match="nested deeper than protobuf reads"):
        InferenceSession(nested_branches(60))


def test_functions_that_multiply_are_refused_before_they_are_expanded(monkeypatch):
    connected, connect = [], GraphReader._connect
    monkeypatch.setattr(GraphReader, "_connect", lambda *args: connected.append(connect(*args)))
    with pytest.raises(OnnxLightError, match="expand past the limit expanded_nodes=1000000"):
        InferenceSession(nested_functions(40, 2))
    assert len(connected) == 1
    check(nested_functions(5, 2), {"x": f32(1)}, f32(1), limits=Limits(expanded_nodes=94))
    with pytest.raises(OnnxLightError, match="expanded_nodes=93"):
        InferenceSession(nested_functions(5, 2), limits=Limits(expanded_nodes=93))


def operators(steps):
    inner = [name for step in steps for body in step.subgraphs.values() for name in operators(body)]
    return [step.op_type for step in steps] + inner


def test_a_large_constant_is_left_for_the_run():
    made = model("g () => (y) { y = ConstantOfShape(shape) }", shape=np.array([1000]))
    assert operators(InferenceSession(made).explain()) == []
    session = InferenceSession(made, limits=Limits(folded_bytes=3000))
    assert operators(session.explain()) == ["ConstantOfShape"]
    assert_same(session.run(None, {})[0], np.zeros(1000, np.float32))


def test_doubling_a_constant_again_and_again_is_bounded_too():
    nodes = "\n".join(f"v{i + 1} = Concat <axis = 0> (v{i}, v{i})" for i in range(20))
    session = InferenceSession(
        model(f"g () => (v20) {{ {nodes} }}", v0=f32(1)), limits=Limits(folded_bytes=4096)
    )
    assert 5 <= len(session.explain()) <= 10
    assert session.run(None, {})[0].sum() == 2**20


def test_subgraphs_share_the_limit_on_folding():
    branch = "b () => (r) { r = ConstantOfShape(shape) }"
    graph = f"g (bool c) => (y) {{ y = If(c) <then_branch = {branch}, else_branch = {branch}> }}"
    session = InferenceSession(model(graph, shape=np.array([1000])), limits=Limits(folded_bytes=5000))
    assert operators(session.explain()) == ["If", "ConstantOfShape"]


def test_weights_fold_whatever_the_limit():
    graph = "g () => (b) { wide = Cast <to = 1> (w)\n a = Transpose(wide)\n b = Neg(a) }"
    made = model(graph, w=np.ones((50, 60), np.float16))
    assert operators(InferenceSession(made, limits=Limits(folded_bytes=0)).explain()) == []


def test_sparse_tensors_have_a_limit():
    made = model("g () => (w) {}")
    tensors = numpy_helper.from_array(f32(1), "w"), numpy_helper.from_array(np.array([0]))
    made.graph.sparse_initializer.append(helper.make_sparse_tensor(*tensors, [2**40]))
    with pytest.raises(OnnxLightError, match=r"sparse tensor 'w'.*sparse_bytes=2147483648"):
        InferenceSession(made)


@pytest.mark.parametrize("value", [-1, 1.5, None, True])
def test_limits_are_whole_numbers(value):
    with pytest.raises(OnnxLightError, match="nesting_depth must be a whole number"):
        Limits(nesting_depth=value)


@onnx_light.kernel("Grow", "local")
def grow(x, size):
    return np.full(size, x[0])


@pytest.mark.filterwarnings("ignore:the kernel for local")
@pytest.mark.parametrize("operator", ["Expand", "local.Grow"])
def test_the_memory_limit_holds_for_native_and_python_kernels(operator):
    made = model(f"g (float[1] x, int64[1] n) => (y) {{ [big] y = {operator}(x, n) }}")
    session = InferenceSession(made, memory_limit=1_000_000, kernels=[grow])
    for size in (300_000, 2**40):
        with pytest.raises(OnnxLightError, match=r"node 'big'.*memory_limit of 1000000 bytes exceeded"):
            session.run(None, {"x": f32(3), "n": [size]})
    # What the caller keeps, and what the caller allocates, is not the session's.
    kept = [session.run(None, {"x": f32(3), "n": [100_000]})[0] for _ in range(20)]
    assert np.concatenate(kept).sum() == 6_000_000


def test_the_memory_limit_ends_a_loop_that_only_collects():
    graph = """g (bool go) => (all) { all = Loop("", go) <body = b (int64 i, bool c) => (c, i) {}> }"""
    with pytest.raises(OnnxLightError, match="memory_limit of 10000 bytes"):
        InferenceSession(model(graph), memory_limit=10_000).run(None, {"go": True})


def test_more_memory_than_there_is():
    session = InferenceSession(model("g (int64[1] n) => (y) { y = ConstantOfShape(n) }"))
    with pytest.raises(OnnxLightError, match="out of memory"):
        session.run(None, {"n": [2**50]})


def test_an_empty_tensor_of_vast_dimensions_is_not_looped_over():
    x, options = np.empty((2**44, 0, 1), np.float32), {"libraries": ["onnx_light"]}
    session = InferenceSession(
        model("g (float[n, 0, 1] x) => (y) { y = MatMul(x, w) }", w=f32([1])), **options
    )
    with pytest.raises(OnnxLightError, match="is empty, but its other dimensions"):
        session.run(None, {"x": x})
    assert session.run(None, {"x": x[:1000]})[0].shape == (1000, 0, 1)
    with pytest.raises(OnnxLightError, match="is empty, yet too large"):
        InferenceSession(model("g () => (y) { y = MatMul(x, w) }", x=x, w=f32([1])), **options)


def endless(on_iteration):
    """A Loop that runs as long as `go` says, and tells when it has started."""

    @onnx_light.kernel("Neg")
    def neg(x):
        on_iteration()
        return -x

    return InferenceSession(model(ENDLESS), kernels=[neg])


def test_ctrl_c_stops_an_endless_loop():
    session = InferenceSession(model(ENDLESS))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            session.run(None, {"go": True, "x": f32(1, 2)})
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert_same(session.run(None, {"go": False, "x": f32(1, 2)})[0], f32(1, 2))


def test_terminate_stops_an_endless_loop_from_another_thread():
    started, options = threading.Event(), onnx_light.RunOptions()
    session = endless(started.set)
    stopper = threading.Thread(target=lambda: (started.wait(), setattr(options, "terminate", True)))
    stopper.start()
    with pytest.raises(OnnxLightError, match="terminated"):
        session.run(None, {"go": True, "x": f32(1, 2)}, options)
    stopper.join()
    options.terminate = False
    assert_same(session.run(None, {"go": False, "x": f32(1, 2)}, options)[0], f32(1, 2))
