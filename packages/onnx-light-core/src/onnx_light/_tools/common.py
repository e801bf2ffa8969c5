"""The arguments that the tools share."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from .._base.errors import InputError
from .._load.hub import local_model
from .._session.session import InferenceSession
from .inputs import generate_inputs

if TYPE_CHECKING:
    from .._load import ModelLike

Model: TypeAlias = "InferenceSession | ModelLike"
Progress: TypeAlias = Callable[[float], object]
"""Called with the share of the work that is done."""


def session_of(model: Model, options: Mapping[str, Any]) -> InferenceSession:
    if not isinstance(model, InferenceSession):
        return InferenceSession(local_model(model), **options)
    if options:
        raise InputError(f"{', '.join(options)} cannot be set on a session that exists: give the model")
    return model


def feeds_of(session: InferenceSession, feeds: Mapping[str, Any] | None) -> dict[str, Any]:
    if not (feeds is None or isinstance(feeds, Mapping)):
        raise InputError(f"the feeds must map input names to values, and are a {type(feeds).__name__}")
    return generate_inputs(session.engine.interface.inputs, feeds or {}, {})


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number from 0 up, not {value!r}")
    return float(value)
