"""What inference claims is what the kernels produce.

A Shape node after an output is answered from inference when optimizing, so it shows each claim.
"""

import contextlib
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from operator_helpers import BUILT_IN
from operator_samples import SAMPLES

import onnx_light
from onnx_light._builtin.operators import all_schemas

INFERRED = {schema.op_type for schema in all_schemas() if not schema.domain}


def probed(model, feeds, symbolic):
    """Short integer inputs and scales become constants; equal sizes of the others share a name."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, fed = model.graph, {}
    del graph.input[:]
    for name, x in feeds.items():
        if x.ndim <= 1 and x.size <= 8 and (fed or x.dtype.kind == "i"):
            graph.initializer.append(numpy_helper.from_array(x, name))
            continue
        dims = [f"n{size}" if symbolic else size for size in x.shape]
        graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), dims)
        )
        fed[name] = x
    for output in list(graph.output):
        graph.node.append(helper.make_node("Shape", [output.name], [f"{output.name}.shape"]))
        graph.output.append(helper.make_empty_tensor_value_info(f"{output.name}.shape"))
    return model, fed


def resized(feeds):
    """With all axes of one size cut to 0 or to 1."""
    for size in sorted({size for x in feeds.values() for size in x.shape}):
        for cut in range(min(size, 2)):
            yield {
                name: x[(*(slice(cut if dim == size else None) for dim in x.shape), ...)]
                for name, x in feeds.items()
            }


def check(model, feeds, label):
    for symbolic in (False, True):
        probe, fed = probed(model, feeds, symbolic)
        plain, optimized = (
            onnx_light.InferenceSession(probe, threads=1, optimize=flag, **BUILT_IN) for flag in (False, True)
        )
        with_plugins = onnx_light.InferenceSession(probe, threads=1, optimize=False)
        for given in (fed, *(resized(fed) if symbolic else ())):
            try:
                expected = plain.run(None, given)
            except onnx_light.OnnxLightError:
                if given is fed:
                    raise
                continue
            message = f"{label} on {[x.shape for x in given.values()]}"
            with contextlib.suppress(onnx_light.OnnxLightError):
                with_plugins.run(None, given)  # The root's conftest.py holds its steps to inference.
            results = optimized.run(None, given)
            assert [(y.dtype, y.shape) for y in results] == [(y.dtype, y.shape) for y in expected], message
            half = len(results) // 2
            assert [tuple(y) for y in results[half:]] == [y.shape for y in expected[:half]], message


@pytest.mark.parametrize("op_type", sorted(INFERRED & set(SAMPLES)))
def test_samples(op_type):
    for number, sample in enumerate(SAMPLES[op_type]):
        check(*sample.model(sample.until), f"sample {number} {sample.attributes}")


def test_node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    checked = 0
    for case in cases:
        graph, (inputs, _) = case.model.graph, case.data_sets[0]
        single = len(graph.node) == 1 and graph.node[0].op_type in INFERRED and not graph.node[0].domain
        if single and all(isinstance(x, np.ndarray | np.generic) for x in inputs):
            feeds = {info.name: np.asarray(x) for info, x in zip(graph.input, inputs, strict=True)}
            if all(info.type.HasField("tensor_type") for info in (*graph.input, *graph.output)):
                check(case.model, feeds, case.name)
                checked += 1
    assert checked > 500


@pytest.mark.parametrize(("limit", "claimed"), [(4, "N"), (1, None)])
def test_a_table_that_is_cut_to_a_length_broadcasts_to_that_length(limit, claimed):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[N] x, float[{limit}] table) => (y) <int64[1] zero = {{0}}> {{
            length = Shape(x)  cut = Slice(table, zero, length)  y = Add(x, cut)
        }}
    """)
    session = onnx_light.InferenceSession(model)
    assert session.get_outputs()[0].shape == [claimed]
    table = np.arange(limit, dtype=np.float32)
    for length in 0, 1, 3, 4:
        x = np.ones(length, np.float32)
        np.testing.assert_array_equal(session.run(None, {"x": x, "table": table})[0], x + table[:length])
    if limit > 1:
        with pytest.raises(onnx_light.OnnxLightError):
            session.run(None, {"x": np.ones(limit + 1, np.float32), "table": table})
