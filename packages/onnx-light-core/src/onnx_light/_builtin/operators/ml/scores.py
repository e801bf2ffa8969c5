"""The transforms that turn a model's raw scores into its output."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx_light import Array

from ..arithmetic.activations import sigmoid, softmax
from .common import Attributes, choose

Transform = Callable[[Array], Array]

# Acklam's rational approximations of the normal quantile, highest power first.
_CENTRE = (
    (-39.69683028665376, 220.9460984245205, -275.9285104469687, 138.3577518672690, -30.66479806614716,
     2.506628277459239),
    (-54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972, -13.28068155288572, 1.0),
)  # fmt: skip
_TAIL = (
    (-7.784894002430293e-3, -0.3223964580411365, -2.400758277161838, -2.549732539343734, 4.374664141464968,
     2.938163982698783),
    (7.784695709041462e-3, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1.0),
)  # fmt: skip
_TAIL_MASS = 0.02425
_ZERO_SCORE = 1e-7


def identity(scores: Array) -> Array:
    return scores


def softmax_zero(scores: Array) -> Array:
    """Takes the softmax over the scores that are not zero; the others stay zero."""
    absent = np.abs(scores) <= _ZERO_SCORE
    return np.where(absent, 0, softmax(np.where(absent, -np.inf, scores)))


def probit(scores: Array) -> Array:
    """Returns the standard normal quantile, with a relative error below 2e-9."""
    p = scores.astype(np.float64)
    offset, mass = p - 0.5, np.minimum(p, 1 - p)
    centre = offset * np.polyval(_CENTRE[0], offset**2) / np.polyval(_CENTRE[1], offset**2)
    depth = np.sqrt(-2 * np.log(mass))
    tail = np.where(mass == 0, np.inf, np.polyval(_TAIL[0], depth) / np.polyval(_TAIL[1], depth))
    return np.where(mass < _TAIL_MASS, np.copysign(tail, offset), centre).astype(scores.dtype)


# In the order of TreeEnsemble's integer codes.
TRANSFORMS: dict[str, Transform] = {
    "NONE": identity,
    "SOFTMAX": softmax,
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": softmax_zero,
    "PROBIT": probit,
}


def post_transform(attributes: Attributes) -> Transform:
    return choose("post_transform", attributes["post_transform"], TRANSFORMS)


def both_classes(score: Array, *, is_probability: bool) -> Array:
    """Returns two columns for a binary model's one score, which scores the second class."""
    return np.stack([1 - score if is_probability else -score, score], axis=1)
