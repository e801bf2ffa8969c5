"""Decides whether a runtime's outputs are onnxruntime's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tolerance:
    """Exactly one of the two is set. Anything that is not a float must be equal."""

    error: float | None = None  # the largest error, as a share of the output's largest value
    cosine: float | None = None


MODEL = Tolerance(error=1e-3)
OPERATOR = Tolerance(error=1e-4)
BFLOAT16 = Tolerance(cosine=0.999)
QUANTIZED = Tolerance(cosine=0.98)  # one flipped rounding moves everything after it


def _difference(got: Any, want: Any, tolerance: Tolerance) -> str | None:
    if isinstance(want, list) and want and isinstance(want[0], dict):
        if [sorted(row) for row in got] != [sorted(row) for row in want]:
            return "other map keys"
        got, want = (
            np.array([[row[key] for key in sorted(row)] for row in rows], float) for rows in (got, want)
        )
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if np.array_equal(got, want):
        return None
    if want.dtype.kind != "f":
        return "other values"
    got, want = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
    with np.errstate(all="ignore"):  # a NaN fails either comparison
        if tolerance.cosine is not None:
            cosine = got @ want / (np.linalg.norm(got) * np.linalg.norm(want))
            return None if cosine >= tolerance.cosine else f"cosine {cosine:.4f}"
        error = np.abs(got - want).max() / np.abs(want).max()
    return None if error <= tolerance.error else f"error {error:.1e}"


def disagreement(got: Sequence[Any], want: Sequence[Any], tolerance: Tolerance) -> str | None:
    """Describes the first output that differs, or returns None."""
    if len(got) != len(want):
        return f"{len(got)} outputs, not {len(want)}"
    for index, pair in enumerate(zip(got, want, strict=True)):
        if difference := _difference(*pair, tolerance):
            return f"output {index}: {difference}"
    return None
