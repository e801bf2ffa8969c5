"""`onnx-light optimize` writes standard ONNX that computes the same in onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from small_models import command, failure, normal, perceptron, save
from text_models import f32, model

from onnx_light import GraphOptimizationLevel, InferenceSession, InputError, SessionOptions
from onnx_light.tools import optimize


def operators(proto):
    return [node.op_type for node in proto.graph.node]


@pytest.fixture
def written(tmp_path):
    """Optimizes a model, checks it on each of the feeds, and returns it."""

    def write(original, *feeds, **options):
        path = tmp_path / "out.onnx"
        optimize(original, path, **options)
        onnx.checker.check_model(path, full_check=True)
        before, after = (
            onnxruntime.InferenceSession(given) for given in (original.SerializeToString(), path)
        )
        for feed in feeds:
            for got, expected in zip(after.run(None, feed), before.run(None, feed), strict=True):
                np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
        result = onnx.load(path)
        assert result.opset_import == original.opset_import
        return result

    return write


def at_opset(opset, proto):
    proto.opset_import[0].version = opset
    return proto


def ints(*numbers):
    return np.array(numbers, np.int64)


def test_it_folds_merges_inlines_and_keeps_the_interface(written):
    original = model(
        """g (float[N, 3] x) => (float[N, 3] y) {
            c = Neg(w) a = Add(x, c) b = Add(x, c) i = Identity(a) unused = Exp(x) y = local.product(i, b)
        }""",
        "product (a, b) => (c) { c = Mul(a, b) }",
        w=f32(1, 2, 3),
    )
    original.metadata_props.add(key="labels", value="a,b")
    result = written(original, {"x": normal(2, 3)})
    assert operators(result) == ["Add", "Mul"]
    assert (result.graph.input, result.graph.output) == (original.graph.input, original.graph.output)
    assert (result.metadata_props, list(result.functions)) == (original.metadata_props, [])


@pytest.mark.parametrize("opset", [9, 13, 21])
def test_layers_share_their_shape_arithmetic_in_standard_operators(written, opset):
    layer = """s{0} = Shape(v{0}) b{0} = Gather(s{0}, zero) t{0} = Gather(s{0}, one) rows{0} = Mul(b{0}, t{0})
        flat{0} = Concat<axis=0>(rows{0}, four) f{0} = Reshape(v{0}, flat{0}) m{0} = MatMul(f{0}, w)
        v{1} = Add(v{0}, v{0}) n{0} = Gather(s{0}, first) k{0} = Add(n{0}, first) """
    body = "".join(layer.format(i, i + 1) for i in range(3))
    outputs = ", ".join(f"float[?, 4] m{i}, int64 k{i}" for i in range(3))
    constants = {"zero": ints(0), "one": ints(1), "four": ints(4), "first": np.array(1), "w": normal(4, 4)}
    original = at_opset(opset, model(f"g (float[B, T, 4] v0) => ({outputs}) {{ {body} }}", **constants))
    result = written(original, {"v0": normal(2, 3, 4)}, {"v0": normal(1, 5, 4)})
    assert {node.domain for node in result.graph.node} == {""}
    assert (operators(result).count("Shape"), operators(result).count("Concat")) == (1, 1)


def test_dimensions_of_one_name_are_not_taken_to_be_equal(written):
    original = model("g (float[N] a, float[N] b) => (int64[1] m, int64[1] n) { m = Shape(a) n = Shape(b) }")
    assert operators(written(original, {"a": normal(2), "b": normal(3)})) == ["Shape", "Shape"]
    assert operators(written(original, {"a": normal(2), "b": normal(2)}, dims={"N": 2})) == ["Identity"] * 2


@pytest.mark.parametrize(("opset", "expected"), [(11, 6), (13, 1)])
def test_a_rewrite_is_made_only_if_the_opset_means_the_same_by_it(written, opset, expected):
    total = "ReduceSum<axes=[1]>(e)" if opset < 13 else "ReduceSum(e, axes)"
    original = model(
        f"""g (float[2, 3, 4] x) => (float[2, 3, 4] y) {{
            m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d) s = {total} l = Log(s) y = Sub(d, l)
        }}""",
        axes=ints(1),
    )
    assert len(written(at_opset(opset, original), {"x": normal(2, 3, 4) / 8}).graph.node) == expected


def test_an_input_with_a_default_can_still_be_fed(written):
    original = model(
        "g (float[3] x, float[3] w) => (float[3] y) { c = Neg(w) y = Add(x, c) }", w=f32(1, 2, 3)
    )
    assert operators(written(original, {"x": normal(3)}, {"x": normal(3), "w": f32(4, 5, 6)})) == [
        "Neg",
        "Add",
    ]


def test_no_large_weight_is_stored_twice_or_made(written):
    original = model(
        """g (bool c, int64[1] i) => (float[1, 600] y, float[600, 600] z) {
            t = Transpose(w) row = Gather(w, i) zeros = ConstantOfShape(shape) z = Add(zeros, row)
            y = If(c) <then_branch = a () => (float[1, 600] p) { p = MatMul(row, w) },
                       else_branch = b () => (float[1, 600] q) { q = MatMul(row, t) }>
        }""",
        w=np.arange(360_000, dtype=np.float32).reshape(600, 600) % 7,
        shape=ints(600, 600),
    )
    result = written(original, *({"c": np.array(c), "i": ints(5)} for c in (True, False)))
    assert result.ByteSize() < 1.01 * original.ByteSize()


def test_an_operator_without_a_kernel_stays_with_its_annotation(tmp_path):
    original = model(
        "g (float[2] x) => (y) <int32[2] t> { t = local.Mine<gain=2.0>(x) i = Identity(t) y = Neg(i) }"
    )
    optimize(original, tmp_path / "out.onnx")
    result = onnx.load(tmp_path / "out.onnx")
    assert operators(result) == ["Mine", "Neg"]
    assert result.graph.node[0].attribute == original.graph.node[0].attribute
    assert result.graph.value_info == original.graph.value_info
    assert result.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.INT32


FOLDABLE = model("g (float[3] x) => (float[3] y) { c = Neg(w) y = Add(x, c) }", w=f32(1, 2, 3))


def test_the_command_reports_and_the_option_writes_the_same(tmp_path, capsys):
    path, output, other = save(FOLDABLE, tmp_path), tmp_path / "out.onnx", tmp_path / "other.onnx"
    status, text, _ = command(capsys, "optimize", path, "--output", output)
    assert status == 0
    assert text.startswith("2 nodes became 1.")
    assert "simplify 1 Neg" in " ".join(text.split())
    report = json.loads(command(capsys, "optimize", path, "--output", output, "--json")[1])
    assert report["changes"] == [{"rewrite": "simplify", "removed": {"Neg": 1}, "added": {}}]
    options = SessionOptions(optimized_model_filepath=str(other))
    InferenceSession(path, options)
    assert other.read_bytes() == output.read_bytes()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    InferenceSession(path, options)
    assert operators(onnx.load(other)) == ["Neg", "Add"]


def test_the_basic_level_keeps_the_shape_arithmetic_that_other_tools_look_for(tmp_path):
    original = model(
        """g (float[N, 4] x) => (float[?, ?] y) {
            s = Shape(x) n = Gather(s, zero) width = Gather(s, one) minus = Neg(one)
            p = Concat<axis=0>(n, minus) q = Concat<axis=0>(width, minus) r = Concat<axis=0>(n, minus)
            a = Reshape(x, p) b = Abs(a) c = Reshape(b, q) d = Neg(c) y = Reshape(d, r)
        }""",
        zero=ints(0),
        one=ints(1),
    )
    options = SessionOptions(optimized_model_filepath=str(tmp_path / "out.onnx"))
    options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_BASIC
    InferenceSession(original, options)
    kept = operators(onnx.load(tmp_path / "out.onnx"))
    assert [kept.count(name) for name in ("Gather", "Concat", "Neg")] == [2, 3, 1]


def test_external_data_goes_beside_the_new_model(tmp_path):
    path, folder, feeds = save(perceptron(), tmp_path, external=True), tmp_path / "new", {"x": normal(2, 16)}
    expected = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    folder.mkdir()
    for _ in range(2):
        optimize(path, folder / "a.onnx")
    options = SessionOptions(optimized_model_filepath=str(folder / "b.onnx"))
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "b.bin")
    InferenceSession(perceptron(), options)
    (tmp_path / "weights.bin").unlink()
    sizes = {file.name: file.stat().st_size for file in folder.iterdir() if file.suffix != ".onnx"}
    assert sizes == {"a.onnx.data": 2048, "b.bin": 2048}
    for name in "a.onnx", "b.onnx":
        np.testing.assert_array_equal(
            onnxruntime.InferenceSession(folder / name).run(None, feeds)[0], expected
        )


def test_nothing_is_written_over_the_model_or_its_data(tmp_path, capsys):
    path = tmp_path / "model.onnx"
    onnx.save(perceptron(), path, save_as_external_data=True, location="out.onnx.data")
    (tmp_path / "link.onnx").symlink_to(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name in "model.onnx", "link.onnx", "out.onnx.data", "out.onnx":
        assert "would replace" in failure(capsys, "optimize", path, "--output", tmp_path / name)
    assert ".ort format" in failure(capsys, "optimize", path, "--output", tmp_path / "a.ort")
    assert "cannot write" in failure(capsys, "optimize", path, "--output", tmp_path / "absent/a.onnx")
    assert "Did you mean 'N'" in failure(capsys, "optimize", path, "--output", tmp_path / "a", "--dim", "n=1")
    with pytest.raises(InputError, match="would replace"):
        InferenceSession(path, SessionOptions(optimized_model_filepath=str(path)))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
