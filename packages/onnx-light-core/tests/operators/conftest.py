"""Runs a test's graph with and without rewrites, without the plugins, and on the NumPy kernels alone."""

import numpy as np
import pytest
from operator_helpers import SETTINGS, assert_same, run_graph


@pytest.fixture(params=SETTINGS)
def settings(request):
    return SETTINGS[request.param]


@pytest.fixture
def check(settings):
    """Runs `body` and compares the outputs named by keyword. A float64 reference is rounded to `dtype`."""

    def check(body, feeds, constants=None, *, opset=20, rtol=1e-5, atol=1e-5, dtype=np.float32, **expected):
        got = run_graph(
            body, " ".join(expected), feeds, settings, constants, opset, 3 if "ml." in body else None
        )
        for value, (name, want) in zip(got, expected.items(), strict=True):
            want = np.asarray(want)
            assert_same([value], [want.astype(dtype) if want.dtype == np.float64 else want], rtol, atol, name)

    return check
