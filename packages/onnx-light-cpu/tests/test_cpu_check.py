import onnx
import pytest

from onnx_light.testing import check_library


@pytest.mark.slow
def test_the_library_is_clean_under_check():
    reports = check_library("onnx_light_cpu")
    assert reports[-1].passed > 1000
    unchecked = {r.name.rpartition(":")[2] for r in reports if ":ai.onnx:" in r.name and not r.passed}
    # An older onnx has no cases for the operators that it lacks.
    assert unchecked <= {
        name for name in ("LinearAttention", "CausalConvWithState") if not onnx.defs.has(name)
    }
