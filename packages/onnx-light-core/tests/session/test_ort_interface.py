"""Programs written for onnxruntime see the same on both runtimes."""

import json
import queue
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from small_models import classifier, model, normal, perceptron, save

import onnx_light
from onnx_light import InferenceSession, OnnxLightError, OnnxLightWarning

CPU = "CPUExecutionProvider"
X = {"x": normal(3, 16)}


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


def test_a_program_sees_the_same_on_both(tmp_path):
    proto = perceptron()
    proto.producer_name, proto.doc_string, proto.domain, proto.model_version = "maker", "about", "org.x", 7
    proto.graph.doc_string = "the graph"
    proto.metadata_props.add(key="labels", value="a,b")
    proto.graph.input.add(name="b1").type.tensor_type.CopyFrom(proto.graph.input[0].type.tensor_type)
    del proto.graph.input[1].type.tensor_type.shape.dim[0]
    proto.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 32

    def program(ort):
        ort.set_default_logger_severity(3)
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        path = save(proto, tmp_path)
        session = ort.InferenceSession(path_or_bytes=path, sess_options=options, providers=[(CPU, {})])
        meta = session.get_modelmeta()
        return session.run(["y"], X, ort.RunOptions())[0], (
            [getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")],
            described(session.get_inputs()),
            described(session.get_outputs()),
            described(session.get_overridable_initializers()),
            session.get_providers(),
            session.get_provider_options(),
            session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
            CPU in ort.get_available_providers(),
            ort.get_device(),
            session.end_profiling(),
        )

    (ours, seen), (theirs, expected) = program(onnx_light), program(onnxruntime)
    assert seen == expected
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_field_of_the_options_exists_with_the_same_default(name):
    ours, theirs = getattr(onnx_light, name)(), getattr(onnxruntime, name)()
    fields = [n for n in dir(theirs) if not n.startswith("_") and not callable(getattr(theirs, n))]
    assert fields
    for field in fields:
        expected = getattr(theirs, field)
        assert getattr(ours, field) == getattr(expected, "value", expected), field
    with pytest.raises(AttributeError):
        ours.intra_op_threads = 1


def test_maps_strings_and_sequences_have_the_same_types():
    sequence = model("g (float[N, 2] x) => (seq(float[1, 2]) rows) { rows = SplitToSequence(x) }")
    feeds = {"x": np.array([[1, 2], [4, 3]], np.float32)}
    for proto in classifier(), sequence:
        ours, theirs = (ort.InferenceSession(proto.SerializeToString()) for ort in (onnx_light, onnxruntime))
        assert described(ours.get_outputs()) == described(theirs.get_outputs())
        assert repr(ours.run(None, feeds)) == repr(theirs.run(None, feeds))


def test_threads_and_the_optimization_level_have_an_effect():
    proto = model("g (float[2] x) => (float[2] y) { c = Neg(w)\n y = Add(x, c) }", w=normal(2))
    options = onnx_light.SessionOptions()
    options.intra_op_num_threads = 3
    folded = InferenceSession(proto, options)
    options.graph_optimization_level = onnx_light.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert [len(session.explain()) for session in (folded, InferenceSession(proto, options))] == [1, 2]
    assert folded.get_session_options().graph_optimization_level == 99
    assert (folded.engine.threads, InferenceSession(proto, options, threads=1).engine.threads) == (3, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"providers": [("CUDAExecutionProvider", {"device_id": 0})]}, "onnx-light: CUDAExecutionProvider"),
        ({"providers": ["CUDAExecutionProvider", CPU], "provider_options": [{}, {}]}, "CUDA"),
        ({"providers": CPU}, "list of names"),
        ({"provider": [CPU]}, "no argument 'provider'.*Did you mean 'providers'"),
        ({"sess_options": onnx_light.SessionOptions(intra_op_num_threads=-1)}, "default number"),
    ],
)
def test_what_onnxruntime_accepts_warns_at_the_callers_line_and_runs(arguments, message):
    with pytest.warns(OnnxLightWarning, match=message) as caught:
        session = InferenceSession(perceptron(), **arguments)
    assert [warning.filename for warning in caught] == [__file__]
    assert session.get_providers() == [CPU]
    np.testing.assert_array_equal(session.run(None, X)[0], InferenceSession(perceptron()).run(None, X)[0])


@pytest.mark.filterwarnings("error")
def test_onnxruntimes_own_keywords_and_a_feed_of_none_pass_silently():
    session = InferenceSession(perceptron(), providers=[], enable_fallback=False, read_config_from_model=0)
    np.testing.assert_array_equal(session.run(None, X | {"absent": None})[0], session.run(None, X)[0])


def test_a_library_of_operators_is_not_loaded_and_its_operators_are_refused():
    options = onnx_light.SessionOptions()
    with pytest.warns(OnnxLightWarning, match="kernels="):
        options.register_custom_ops_library(__file__)
    with pytest.raises(onnx_light.KernelError, match=r"my\.domain:Mine"):
        InferenceSession(model("g (float x) => (float y) { y = my.domain.Mine(x) }"), options)


def test_the_private_attributes_that_libraries_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for given in save(perceptron(), Path()), perceptron().SerializeToString():
        ours, theirs = (ort.InferenceSession(given) for ort in (onnx_light, onnxruntime))
        for name in "_model_path", "_model_bytes", "_providers", "_provider_options":
            assert getattr(ours, name) == getattr(theirs, name)
        for name in "_inputs_meta", "_outputs_meta", "_overridable_initializers":
            assert described(getattr(ours, name)) == described(getattr(theirs, name))
        assert ours._sess_options.intra_op_num_threads == 0


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("declared", "axis", "expected"),
    [
        ("float[?, ?] y", 1, ["N", 6]),
        ("float[A, B] y", 1, ["A", 6]),
        ("y", 1, ["N", 6]),
        ("float[?, ?] y", 0, [None, 3]),
        ("float[A, 7] y", 1, ["A", 6]),
        ("float[1, 2, 3] y", 1, ["N", 6]),
    ],
)
def test_outputs_are_described_as_inferred(declared, axis, expected, optimize):
    proto = model(f"g (float[N, 3] x) => ({declared}) {{ y = Concat<axis={axis}>(x, x) }}")
    session = InferenceSession(proto, optimize=optimize)
    assert described(session.get_outputs()) == [("y", "tensor(float)", expected)]


def test_set_seed_repeats_the_draws_of_later_sessions(monkeypatch):
    monkeypatch.setattr("onnx_light._base.seed._seed", None)
    proto = model("g (float[9] x) => (a, b) { a = RandomUniformLike(x) b = RandomUniformLike(x) t = Neg(a) }")

    def draws():
        session, feeds = InferenceSession(proto), {"x": normal(9)}
        arrays = [*session.run(None, feeds), *session.run(None, feeds), session.run(["a", "t"], feeds)[0]]
        return [tuple(array) for array in arrays]

    assert draws() != draws()
    onnx_light.set_seed(-3)
    first = draws()
    assert draws() == first
    assert len(set(first)) == len(first)
    onnx_light.set_seed(4)
    assert not set(draws()) & set(first)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: InferenceSession(), "give one model"),
        (lambda: InferenceSession(perceptron(), onnxruntime.SessionOptions()), "onnx_light.SessionOptions"),
        (
            lambda: InferenceSession(perceptron(), onnx_light.SessionOptions(intra_op_num_threads=0.5)),
            "intra",
        ),
        (lambda: InferenceSession(perceptron()).run(None, X, onnxruntime.RunOptions()), "RunOptions"),
        (lambda: onnx_light.SessionOptions().register_custom_ops_library("ops.so"), "does not exist"),
        (lambda: onnx_light.SessionOptions().add_initializer("w", None), "OrtValue"),
    ],
)
def test_what_cannot_be_honoured_is_refused(call, message):
    with pytest.raises(OnnxLightError, match=message):
        call()


def test_terminate_stops_a_loop_in_progress_and_can_be_cleared():
    options, calls = onnx_light.RunOptions(), []

    @onnx_light.kernel("Tick", "my.domain")
    def tick(x):
        calls.append(x)
        if len(calls) == 3:
            options.terminate = True
        return x + 1

    proto = model("""g (int64 n, float x) => (float y) {
        y = Loop<body = b (int64 i, bool c, float s) => (bool d, float t) {
            d = Identity(c)
            t = my.domain.Tick(s)
        }>(n, , x)
    }""")
    session, feeds = InferenceSession(proto, kernels=[tick]), {"n": 10, "x": 0.0}
    for _ in range(2):
        with pytest.raises(OnnxLightError, match="terminated"):
            session.run(None, feeds, options)
        assert len(calls) == 3
    options.terminate = False
    assert session.run(None, feeds, options)[0] == 10


def test_run_async_hands_over_results_and_errors():
    session, results = InferenceSession(perceptron()), queue.Queue()
    session.run_async(None, X, lambda *answer: results.put(answer), "first")
    outputs, *rest = results.get(timeout=60)
    assert rest == ["first", ""]
    np.testing.assert_array_equal(outputs[0], session.run(None, X)[0])
    session.run_async(None, {}, lambda *answer: results.put(answer), "second")
    assert "lack 'x'" in results.get(timeout=60)[2]


def test_profiling_writes_every_run_and_overwrites_nothing(tmp_path):
    options = onnx_light.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session, idle = (InferenceSession(perceptron(), options, optimize=False) for _ in range(2))
    session.run(None, X)
    session.run(["y"], X)
    path = session.end_profiling()
    assert idle.end_profiling() != path
    events = json.loads(Path(path).read_text())
    assert [event["name"] for event in events if event["cat"] == "Session"] == ["model_run"] * 2
    nodes = [(event["name"], event["args"]["op_name"]) for event in events if event["cat"] == "Node"]
    assert nodes == [(f"{node.name}_kernel_time", node.op_type) for node in perceptron().graph.node] * 2
    assert session.end_profiling() == ""
