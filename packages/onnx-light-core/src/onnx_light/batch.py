"""Scoring datasets: what `onnx-light batch` is made of. It needs the extra `batch`, or `ray` for Ray."""

from ._base.errors import OnnxLightError as _OnnxLightError

try:
    import pyarrow as _pyarrow  # noqa: F401
except ImportError:
    raise _OnnxLightError("scoring a dataset needs the extra `batch`: pip install pyarrow") from None

from ._tools.batch.predictor import Predictor
from ._tools.batch.score import score

__all__ = ["Predictor", "score"]
