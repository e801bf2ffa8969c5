import pytest

from onnx_light.testing import check_library


@pytest.mark.slow
def test_the_library_is_clean_under_check():
    reports = check_library("onnx_light_cpu")
    assert reports[-1].passed > 1000
    assert [report.name for report in reports if ":ai.onnx:" in report.name and not report.passed] == []
