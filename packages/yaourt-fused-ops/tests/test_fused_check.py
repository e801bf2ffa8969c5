from onnx_light.testing import check_library
from yaourt._formulas import FORMULAS


def test_every_operator_with_a_formula_is_clean_under_check():
    reports = check_library("yaourt")
    assert {report.name.rpartition(":")[2] for report in reports if report.passed} == set(FORMULAS)
