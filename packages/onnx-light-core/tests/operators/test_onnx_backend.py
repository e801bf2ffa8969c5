"""ONNX's own node tests, through `onnx_light.backend`, with and without the plugins."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import onnx_light
import onnx_light.backend

RANDOM = "the expected value is random"
EXCEPTIONS = {
    **{
        f"test_bernoulli{kind}{form}": RANDOM
        for kind in ("", "_double", "_seed")
        for form in ("", "_expanded")
    },
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the graph as written cannot give it: it has no pads, yet the expected value counts some"
    ),
    "test_attention_4d_causal_fp16_expanded": (
        "the graph as written cannot give it: with each node correctly rounded, 2 of 192 values differ"
    ),
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def arrays(values):
    return [
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
        if isinstance(value, np.generic)
        else value
        for value in values
    ]


def compare(expected, actual, case):
    """ONNX's comparison for tensors. Its own walk through sequences fails on a scalar element."""
    if isinstance(expected, list):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for pair in zip(expected, actual, strict=True):
            compare(*pair, case)
    else:
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)


@pytest.mark.parametrize(
    "options", [{}, {"libraries": ["onnx_light", "onnx_reference"]}], ids=["all", "built_in"]
)
def test_node_cases(cases, options):
    failures, last_resort = {}, []
    for case in cases:
        try:
            prepared = onnx_light.backend.prepare(case.model, "CPU", **options)
            if any(step.library == "onnx_reference" for step in prepared.session.explain()):
                last_resort.append(case.name)
            for inputs, expected in case.data_sets:
                compare(arrays(expected), prepared.run(arrays(inputs)), case)
        except Exception as error:
            failures[case.name] = error
    print(f"{len(cases) - len(failures)} of {len(cases)} pass; {len(last_resort)} use onnx_reference")
    # An exception excuses a different value, not a failure to run.
    unexpected = [
        f"{name}: {' '.join(repr(error).split())[:300]}"
        for name, error in failures.items()
        if name not in EXCEPTIONS or not isinstance(error, AssertionError)
    ]
    assert not unexpected, "\n".join(unexpected)
    assert not last_resort
    assert len(failures) <= len(cases) // 100
