"""`onnx-light check` finds planted faults, and none in right kernels."""

# ruff: noqa: F811 (the fixtures are imported)
import ctypes
import json

import numpy as np
import onnx
import pytest
from plugin_support import Plugin, X, fresh_registry, install, parse, unary  # noqa: F401

import onnx_light
from onnx_light import Decline, OnnxLightError, Schema, kernel, pattern
from onnx_light._cli import main
from onnx_light.testing import Case, check_library

# ONNX's own Relu test has 60 elements, a multiple of 4, and passes.
TAIL_BUG = """
    import numpy as np, onnx_light

    @onnx_light.kernel("Relu", dtypes=[np.float32])
    def relu(x):
        y, whole = np.zeros(x.size, x.dtype), x.size // 4 * 4
        y[:whole] = np.maximum(x.ravel()[:whole], 0)
        return y.reshape(x.shape)

    @onnx_light.hookimpl
    def onnx_light_kernels():
        return [relu, onnx_light.kernel("Neg")(lambda x: -x), onnx_light.kernel("Op", "my")(lambda x: x)]
"""


@pytest.mark.parametrize("group", ["kernels", "session_kernels"])
def test_the_command_catches_a_tail_bug(install, capsys, group):
    install("tail", TAIL_BUG, group)
    assert main(["check", "--library", "tail", "--json"]) == 1
    relu, neg, unknown = json.loads(capsys.readouterr().out)["kernels"]
    assert [entry["status"] for entry in (relu, neg, unknown)] == ["mismatch", "ok", "unchecked"]
    assert not any(line.startswith("test_relu") for line in relu["mismatches"])
    assert any("float32[1031]" in line and "the first at [10" in line for line in relu["mismatches"])
    assert neg["seconds"] and neg["reference_seconds"] and "[259, 263]" in neg["timed_case"]

    assert main(["check", "--library", "tail"]) == 1
    assert "1 ok, 1 with mismatches, 1 unchecked" in capsys.readouterr().out
    assert main(["check", "--library", "tail", "--operator", "Neg"]) == 0
    with pytest.raises(AssertionError, match=r"tail:CPU:ai.onnx:Relu has \d+ mismatch"):
        check_library("tail")


def softmax(x, *, axis=-1):
    e = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True, initial=-np.inf))
    return (e / e.sum(axis, keepdims=True)).astype(x.dtype)


def old_softmax(x, *, axis=1):
    axis %= x.ndim
    return softmax(x.reshape(int(np.prod(x.shape[:axis])), int(np.prod(x.shape[axis:])))).reshape(x.shape)


def in_place(x):
    writable = np.ctypeslib.as_array(ctypes.cast(x.ctypes.data, ctypes.POINTER(ctypes.c_float)), (x.size,))
    return np.negative(writable, out=writable).reshape(x.shape).copy()


class Forgetful:
    def __init__(self, node):
        self.total = 0

    def __call__(self, x):
        self.total = self.total - x
        return self.total


class BadWeights:
    def __init__(self, node):
        self.packed = node.inputs[1].constant is not None

    def __call__(self, a, b):
        return a + b if self.packed else a - b


def last_column_left(x, *, axis=1):
    """It is wrong only for longer rows than ONNX's own cases have."""
    y = x.reshape(int(np.prod(x.shape[:axis])), -1).copy()
    if x.shape[-1] > 16:
        y[:, -1] = 0
    return y


F32 = {"dtypes": [np.float32]}
FAULTS = {
    "nan": (kernel("Relu", **F32)(lambda x: np.where(x > 0, x, 0)), "expected nan"),
    "empty": (kernel("Abs", **F32)(lambda x: np.abs(x) + 0 * x.min()), r"float32\[0\].*zero-size"),
    "overflow": (kernel("Sigmoid", **F32)(lambda x: np.exp(x) / (1 + np.exp(x))), "got nan"),
    "precision": (kernel("Tanh", **F32)(lambda x: np.tanh(x) * np.float32(1.0005)), "values differ"),
    "integers": (kernel("Neg", dtypes=["int64"])(lambda x: (-x.astype(float)).astype(x.dtype)), "int64"),
    "dtype": (kernel("Neg", **F32)(lambda x: -x.astype(float)), "returned float64"),
    "broadcast": (kernel("Sub", **F32)(lambda a, b: a - np.resize(b, a.shape)), r"\[5, 1\]"),
    "weights": (kernel("Sub", **F32)(BadWeights), "with constants"),
    "state": (kernel("Neg", **F32)(Forgetful), "in a second run"),
    "input": (kernel("Neg", **F32)(in_place), "writes to its inputs"),
    "old opset": (kernel("Softmax", **F32)(softmax), "Softmax-11"),
    "no family": (kernel("Flatten", **F32)(last_column_left), "with size . as (17|67)"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault):
    faulty, message = FAULTS[fault]
    with pytest.raises(AssertionError, match=message):
        check_library(Plugin(faulty))


def test_a_kernel_is_not_blamed_where_onnx_reference_is_wrong():
    """It applies the rule of opset 13 to older Softmax nodes."""
    plugin = Plugin(kernel("Softmax", since=13)(softmax), kernel("Softmax", until=12)(old_softmax))
    assert all(report.passed > 10 and not report.disputed for report in check_library(plugin))


def test_tolerances_can_be_widened():
    assert check_library(Plugin(FAULTS["precision"][0]), rtol=1e-3)[0].passed


def cube_schema():
    def expand(node, op):
        (x,) = node.inputs
        return [op("Mul", op("Mul", x, x), x)]

    return Schema("Cube", "my", lambda node: [(node.inputs[0].dtype, node.inputs[0].shape)], expand)


def test_a_custom_operator_is_held_to_its_formula():
    right, wrong = (kernel("Cube", "my")(f) for f in (lambda x: x**3, lambda x: np.abs(x) ** 3))
    assert check_library(Plugin(right, schemas=[cube_schema()]))[0].passed > 50
    with pytest.raises(AssertionError, match="values differ"):
        check_library(Plugin(wrong, schemas=[cube_schema()]))


def test_a_custom_operator_without_a_formula_needs_cases():
    plugin = Plugin(kernel("Cube", "my")(lambda x: x**3))
    with pytest.raises(AssertionError, match="no kernel could be checked"):
        check_library(plugin)
    assert check_library(plugin, cases=[Case(unary("my.Cube"), {"x": X}, [X * X * X])])[0].passed == 1
    with pytest.raises(AssertionError, match="case 0: output 0: 3 of 3 values differ"):
        check_library(plugin, cases=[Case(unary("my.Cube"), {"x": X}, [X * X])])


def test_a_case_of_several_nodes_is_run_even_without_rewrites():
    model = parse("g (float[N] x) => (float[N] y) { t = my.Cube(x) y = Neg(t) }")
    with pytest.raises(AssertionError, match="case 0"):
        check_library(Plugin(kernel("Cube", "my")(lambda x: x**3)), cases=[Case(model, {"x": X}, [X])])


def test_a_kernel_that_declines_everything_proves_nothing():
    @kernel("Neg")
    class Never:
        def __init__(self, node):
            raise Decline("never")

    with pytest.raises(AssertionError, match="no kernel could be checked"):
        check_library(Plugin(Never))


def test_kernels_that_only_a_rewrite_brings_in_are_checked():
    @pattern("Abs")
    def rename(editor, node):
        editor.replace(node.outputs[0], editor.op("Size", node.inputs[0], domain="my"))

    right = Plugin(kernel("Size", "my")(lambda x: np.abs(x)), rewrites=[rename])
    own, rewrites = check_library(right, operators=["Size", "Abs"])
    assert own.passed > 10 and rewrites.name == "Plugin:models"
    with pytest.raises(AssertionError, match="through Plugin:CPU:my:Size"):
        check_library(Plugin(kernel("Size", "my")(lambda x: x), rewrites=[rename]), operators=["Size", "Abs"])


def test_a_fusion_that_forgets_the_order_of_its_operands_is_caught():
    @pattern("Sub")
    def careless(editor, node):
        for product, other in node.inputs, node.inputs[::-1]:
            if product.producer and product.producer.op_type == "MatMul":
                editor.replace(node.outputs[0], editor.op("Add", product, editor.op("Neg", other)))
                return

    with pytest.raises(AssertionError, match=r"dense network \d+: .*MatMul > Sub"):
        check_library(Plugin(rewrites=[careless]), operators=["Sub"])


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx has no case for the newest window")
def test_the_numpy_kernels_are_clean_where_they_go_by_opset_or_onnx_is_wrong():
    reports = check_library("onnx_light", operators=["HammingWindow", "AveragePool", "Hardmax", "Loop"])
    assert all(report.passed for report in reports)


def test_unknown_names_are_errors():
    with pytest.raises(OnnxLightError, match="Did you mean 'onnx_light'"):
        check_library("onnx_ligth")
    with pytest.raises(OnnxLightError, match=r"no kernel for 'Gem'\. Did you mean 'Gemm'"):
        check_library("onnx_light", operators=["Gem"])


@pytest.mark.slow
def test_the_native_built_ins_are_clean():
    native = [
        found for found in onnx_light.registered_kernels() if found.library == "onnx_light" and found.native
    ]
    reports = check_library(Plugin(*native))
    unchecked = [report.name.rpartition(":")[2] for report in reports if not report.passed]
    # An older onnx has no cases for the operators that it lacks.
    assert "Dims" in unchecked and not any(onnx.defs.has(name) for name in unchecked)
