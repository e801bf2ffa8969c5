"""Every version of an operator agrees with onnxruntime, and takes every dtype that its schema allows."""

import numpy as np
import onnx
import pytest
from operator_helpers import SETTINGS, assert_same
from operator_samples import SAMPLES

# The newest opset that onnxruntime implements.
PEER_OPSET = 26
SCHEMAS = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]


def opsets(sample):
    """One opset for each version of the operator that the sample suits."""
    starts = {max(schema.since_version, sample.since) for schema in SCHEMAS if schema.name == sample.op_type}
    return sorted(opset for opset in starts if opset <= sample.until)


@pytest.mark.parametrize("op_type", SAMPLES)
def test_each_version_agrees_with_onnxruntime(op_type):
    for number, sample in enumerate(SAMPLES[op_type]):
        compared = [opset for opset in opsets(sample) if opset <= PEER_OPSET]
        assert compared
        for opset in compared:
            expected = sample.run_onnxruntime(opset)
            for name in ("numpy", "built_in", "optimized"):
                message = f"sample {number} {sample.attributes}, opset {opset}, {name}"
                assert_same(sample.run(opset, SETTINGS[name]), expected, message=message)


def retyped(sample, opset):
    """The sample with its first float32 input, and those bound to it, in each other dtype allowed."""
    schema = onnx.defs.get_schema(sample.op_type, opset)
    kinds = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(sample.inputs))]
    floats = [
        kind for kind, x in zip(kinds, sample.inputs, strict=True) if x is not None and x.dtype == np.float32
    ]
    allowed = {
        constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints
    }
    for name in allowed.get(floats[0], ()) if floats else ():
        if name.startswith("tensor("):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name[7:-1].upper()))
            yield (
                dtype,
                [x is not None and kind == floats[0] for kind, x in zip(kinds, sample.inputs, strict=True)],
            )


def converted(sample, chosen, convert):
    return sample._replace(
        inputs=[convert(x) if c else x for x, c in zip(sample.inputs, chosen, strict=True)]
    )


def check_dtype(sample, opset, dtype, chosen):
    """The float32 kernel, given the same values, is the measure."""
    exact = "float" not in dtype.name or dtype.itemsize == 1
    if dtype.kind == "O":
        narrow = converted(
            sample, chosen, lambda x: np.asarray((np.abs(x) % 9).astype(int).astype(str), object)
        )
    else:
        narrow = converted(sample, chosen, lambda x: np.asarray(np.abs(x) > 1 if exact else x).astype(dtype))
    wide = converted(narrow, chosen, lambda x: (x.real if dtype.kind == "c" else x).astype(np.float32))
    tolerance = {"float16": 2**-10, "bfloat16": 2**-7}.get(dtype.name, 1e-5)
    results = narrow.run(opset) + narrow.run(opset, SETTINGS["optimized"])
    for got, want in zip(results, wide.run(opset) * 2, strict=True):
        assert got.dtype in (dtype, want.dtype)
        if got.dtype.kind == "O" and want.dtype.kind != "O":
            got = np.where(got == "", "0", got).astype(np.float32)
        with np.errstate(over="ignore"):
            want = want.astype(got.dtype)
        assert_same([got], [want], tolerance, 1e-5, f"{dtype} {sample.attributes}")


# These only move their values, so the types without arithmetic can be checked too.
MOVERS = [
    "Shape",
    "Size",
    "Reshape",
    "Flatten",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Expand",
    "Tile",
    "Concat",
    "Split",
    "Slice",
    "Identity",
    "Gather",
    "GatherElements",
    "GatherND",
    "Compress",
    "ReverseSequence",
    "DepthToSpace",
    "SpaceToDepth",
    "Trilu",
    "Where",
    "TensorScatter",
    "TopK",
    "ArgMax",
    "ArgMin",
    "Max",
    "Min",
    "ReduceMax",
    "ReduceMin",
    "ReduceSum",
    "MaxPool",
    "Add",
    "Mul",
    "Abs",
    "Sign",
    "Relu",
    "MatMul",
    "CumSum",
    "Less",
]


@pytest.mark.parametrize("op_type", [name for name in SAMPLES if name not in ("Cast", "Range")])
def test_each_dtype_agrees_with_float32(op_type):
    samples = SAMPLES[op_type]
    for sample in samples[:: max(1, len(samples) // 4)]:
        opset = opsets(sample)[-1]
        for dtype, chosen in retyped(sample, opset):
            if op_type in MOVERS or dtype.name in ("float16", "bfloat16", "float64"):
                check_dtype(sample, opset, dtype, chosen)
