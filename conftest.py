"""Settings that every test needs."""

import importlib.util
import os
import signal
import tempfile

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ.pop("COLUMNS", None)  # Tables would be cut to that width.

# A process that a shell starts in the background ignores SIGINT, and some tests wait for that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test that stops for want of RE2, where that is not installed, as on free-threaded Python."""
    try:
        return (yield)
    except Exception as error:
        if "needs the extra `regex`" in str(error) and not importlib.util.find_spec("re2"):
            pytest.skip("it needs RE2")
        raise


@pytest.fixture(scope="session", autouse=True)
def own_tuning_cache():
    """The user's tuned values and plans neither reach the tests nor are changed by them."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_LIGHT_TUNING_CACHE", os.path.join(folder, "tuning.json"))
        patch.delenv("ONNX_LIGHT_PLAN_CACHE", raising=False)
        yield


@pytest.fixture(scope="session")
def false_claims():
    """Receives a sentence for each run in which a step's type or shape is not the inferred one."""
    from onnx_light._tools.check.inferred import watching_shapes

    with watching_shapes() as faults:
        yield faults


@pytest.fixture(autouse=True)
def inference_holds(false_claims):
    """A test that contradicts inference on purpose clears `false_claims`."""
    yield
    found = false_claims[:3]
    false_claims.clear()
    assert not found
