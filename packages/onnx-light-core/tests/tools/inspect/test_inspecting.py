"""explain, profile and bench."""

import json

import numpy as np
import pytest
from small_models import command, failure, model, normal, perceptron, save

import onnx_light
from onnx_light import InferenceSession, OnnxLightError, OnnxLightWarning, tools

CORE = {"libraries": ["onnx_light"]}
UNSUPPORTED = """g (float[2] x, bool c) => (float[2] y) {
    a = my.domain.First(x)
    b = my.domain.First(a)
    y = If<then_branch = t () => (float[2] p) { [inner] p = my.domain.Second(b) },
           else_branch = e () => (float[2] q) { q = Neg(b) }>(c)
}"""


class Fusing:
    """A plugin that makes one step of MatMul and Add, under a name that the core has never heard."""

    @onnx_light.hookimpl
    def onnx_light_kernels(self):
        return [onnx_light.kernel("Affine", "my.domain")(lambda x, w, b: x @ w + b)]

    @onnx_light.hookimpl
    def onnx_light_rewrites(self):
        def fuse(editor):
            for node in editor.nodes():
                if node.op_type == "Add":
                    operands = (*node.inputs[0].producer.inputs, node.inputs[1])
                    editor.replace(node.outputs[0], editor.op("Affine", *operands, domain="my.domain"))

        return [onnx_light.Rewrite("affine", fuse)]


def test_explain_shows_fusions():
    result = tools.explain(perceptron(), plugins=[Fusing()], **CORE)
    assert [(value.name, value.shape) for value in (*result.inputs, *result.outputs)] == [
        ("x", ["N", 16]),
        ("y", ["N", 4]),
    ]
    assert (result.steps[0].op_type, result.steps[0].nodes) == ("Affine", ("matmul_a", "add_b"))
    assert not result.unsupported


def test_explain_says_why_a_kernel_declined(tmp_path, capsys):
    picky = onnx_light.register_kernel(onnx_light.kernel("Tanh", dtypes=["float64"])(np.tanh))
    try:
        status, shown, _ = command(capsys, "explain", save(perceptron(), tmp_path), "--no-optimize")
    finally:
        onnx_light.unregister_kernel(picky)
    assert status == 0 and "5 steps" in shown and "tanh_c" in shown
    assert "user:CPU:ai.onnx:Tanh declined: it takes DOUBLE" in shown


def test_explain_lists_all_unsupported_operators_at_once(tmp_path, capsys):
    path = save(model(UNSUPPORTED), tmp_path)
    status, shown, _ = command(capsys, "explain", path, "--json")
    result = json.loads(shown)
    assert (status, result["format"], result["steps"], len(result["inputs"])) == (1, 1, [], 2)
    found = [(item["op_type"], item["nodes"]) for item in result["unsupported"]]
    assert found == [("First", ["first_a", "first_b"]), ("Second", ["inner"])]
    status, shown, _ = command(capsys, "explain", path)
    assert status == 1 and "my.domain:Second" in shown and "2 unsupported operators" in shown


def test_explain_lists_the_steps_of_bodies(tmp_path, capsys):
    path = save(
        model(UNSUPPORTED.replace("my.domain.First", "Abs").replace("my.domain.Second", "Exp")), tmp_path
    )
    assert "then_branch.0" in command(capsys, "explain", path)[1]
    steps = json.loads(command(capsys, "explain", path, "--json")[1])["steps"]
    assert steps[-1]["subgraphs"]["then_branch"][0]["nodes"] == ["inner"]


def test_profile_counts_the_work_of_a_fusion_it_does_not_know():
    shares = []
    feeds = {"x": normal(8, 16)}
    result = tools.profile(perceptron(), feeds, runs=2, progress=shares.append, plugins=[Fusing()], **CORE)
    assert [(step.name, step.flops, step.bytes) for step in result.steps] == [
        ("matmul_a", 2 * 8 * 16 * 32, 4 * (8 * 16 + 16 * 32 + 32 + 8 * 32)),
        ("tanh_c", None, 4 * 2 * 8 * 32),
        ("matmul_d", 2 * 8 * 32 * 4, 4 * (8 * 32 + 32 * 4 + 8 * 4)),
        ("softmax_y", None, 4 * 2 * 8 * 4),
    ]
    first = result.steps[0]
    assert first.gflops_per_second == pytest.approx(first.flops / first.seconds / 1e9)
    assert sum(step.share for step in result.steps) == pytest.approx(1)
    assert sum(operator.seconds for operator in result.operators) == pytest.approx(result.seconds)
    assert shares == [0.5, 1]


@pytest.mark.parametrize(
    ("body", "shapes", "flops", "size"),
    [
        ("Conv<group = 2>(x, w)", [(1, 4, 5, 5), (6, 2, 3, 3)], 2 * 6 * 9 * 18, 4 * (100 + 108 + 54)),
        ("ConvTranspose(x, w)", [(1, 4, 5), (4, 2, 3)], 2 * 20 * 6, 4 * (20 + 24 + 14)),
        ("Gemm<transA = 1>(x, w)", [(7, 3), (7, 5)], 2 * 3 * 5 * 7, 4 * (21 + 35 + 15)),
        ("LSTM<hidden_size = 2>(x, w, r)", [(3, 1, 5), (1, 8, 5), (1, 8, 2)], 2 * 3 * 56, 4 * (15 + 56 + 6)),
        ("Flatten(x)", [(2, 3, 4)], None, None),
    ],
)
def test_work_of_single_operators(body, shapes, flops, size):
    weights = {name: normal(*shape) for name, shape in zip("wr", shapes[1:], strict=False)}
    proto = model(f"g (float{list(shapes[0])} x) => (float[] y) {{ y = {body} }}", **weights)
    (step,) = tools.profile(proto, runs=1, optimize=False).steps
    assert (step.flops, step.bytes) == (flops, size)


def test_a_lookup_is_not_credited_with_its_whole_table():
    proto = model("g (int64[3] i) => (float[3, 8] y) { y = Gather(w, i) }", w=normal(1000, 8))
    assert tools.profile(proto, runs=1).steps[0].bytes == 24 + 2 * 96


def test_the_trace_nests_every_step_in_its_run(tmp_path, capsys):
    trace, path = tmp_path / "trace.json", save(perceptron(), tmp_path)
    status, shown, _ = command(capsys, "profile", path, "--runs", 2, "--trace", trace, "--no-optimize")
    assert status == 0 and "GFLOP/s" in shown and "GB/s" in shown and "softmax_y" in shown
    events = json.loads(trace.read_text())["traceEvents"]
    names = [node.name for node in perceptron().graph.node]
    assert [event["name"] for event in events] == ["run 0", *names, "run 1", *names]
    spans = [(round(e["ts"] * 1000), round((e["ts"] + e["dur"]) * 1000)) for e in events[6:]]
    edges = [spans[0][0], *(edge for span in spans[1:] for edge in span), spans[0][1]]
    assert edges == sorted(edges) and {event["ph"] for event in events} == {"X"}
    assert "cannot write" in failure(capsys, "profile", path, "--trace", tmp_path)


def test_a_model_without_steps(tmp_path, capsys):
    path = save(model("g (float[2] x) => (float[2] y) { y = Neg(w) }", w=normal(2)), tmp_path)
    for arguments in ["explain"], ["profile", "--trace", tmp_path / "trace.json"], ["compare"]:
        status, shown, _ = command(capsys, *arguments, path, "--json")
        assert (status, json.loads(shown)["steps"]) == (0, [])
        assert command(capsys, *arguments, path)[0] == 0


def test_bench_against_onnxruntime(tmp_path, capsys):
    arguments = ["--against", "onnxruntime", "--seconds", 0, "--threads", 1, "--json"]
    status, shown, errors = command(capsys, "bench", save(perceptron(), tmp_path, external=True), *arguments)
    result = json.loads(shown)
    ours, theirs = result["measurements"]
    assert (status, errors, ours["runtime"], theirs["runtime"]) == (0, "", "onnx-light", "onnxruntime")
    assert result["error"] < 1e-5 and result["speedup"] == theirs["p50"] / ours["p50"]
    for side in ours, theirs:
        assert side["runs"] == 5 and 0 < side["minimum"] <= side["p50"] <= side["p90"] <= side["p99"]
        assert side["load_seconds"] > 0 and side["peak_bytes"] > 10 << 20


def test_bench_measures_its_own_process_and_not_its_parent():
    ballast = np.ones(256 << 20, np.uint8)
    kernels = [onnx_light.kernel("Tanh")(lambda x: np.tanh(x))]
    (measured,) = tools.bench(perceptron(), seconds=0, kernels=kernels).measurements
    assert measured.peak_bytes < ballast.nbytes


def test_bench_keeps_the_latencies_if_no_other_process_can_load_the_model(tmp_path):
    session = InferenceSession(save(perceptron(), tmp_path))
    (tmp_path / "model.onnx").unlink()
    with pytest.warns(OnnxLightWarning, match="no load time or memory.*No such file"):
        (measured,) = tools.bench(session, seconds=0).measurements
    assert (measured.runs, measured.load_seconds, measured.peak_bytes) == (5, None, None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tools.profile(InferenceSession(perceptron()), threads=1), "threads cannot be set"),
        (lambda: tools.profile(perceptron(), runs=0), "runs must be"),
        (lambda: tools.profile(perceptron(), [1]), "must map input names"),
        (lambda: tools.bench(perceptron(), seconds=float("nan")), "seconds must be"),
        (lambda: tools.bench(perceptron(), against="onxruntime"), "onnxruntime or a library"),
        (lambda: tools.compare(perceptron(), tolerance=-1), "tolerance must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(OnnxLightError, match=message):
        call()
