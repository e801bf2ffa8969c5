"""Settings that every test needs."""

import os
import tempfile

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"


@pytest.fixture(scope="session", autouse=True)
def own_tuning_cache():
    """The user's tuned values neither reach the tests nor are changed by them."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_LIGHT_TUNING_CACHE", os.path.join(folder, "tuning.json"))
        yield
