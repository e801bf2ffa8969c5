"""The arguments that the tools share, and what they all ask of a model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from .._base.errors import InputError
from .._contract.schema import Schema
from .._graph import canonical_domain
from .._graph.traits import Trait
from .._session.session import InferenceSession
from .inputs import GeneratedInput, generate_inputs

if TYPE_CHECKING:
    import onnx

    from .._load import ModelLike

Model: TypeAlias = "InferenceSession | ModelLike"
Progress: TypeAlias = Callable[[float], object]
"""It is called with the share of the work that is done."""


def session_of(model: Model, options: Mapping[str, Any]) -> InferenceSession:
    if not isinstance(model, InferenceSession):
        return InferenceSession(model, **options)
    if options:
        raise InputError(f"{', '.join(options)} cannot be set on a session that exists: give the model")
    return model


def feeds_of(
    session: InferenceSession, feeds: Mapping[str, Any] | None, dims: Mapping[str, int] | None
) -> tuple[dict[str, Any], tuple[GeneratedInput, ...]]:
    if not (feeds is None or isinstance(feeds, Mapping)):
        raise InputError(f"the feeds must map input names to values, and are a {type(feeds).__name__}")
    return generate_inputs(session.engine.interface.inputs, feeds or {}, dims or {})


def draws_random_numbers(node: onnx.NodeProto, schema_of: Callable[[tuple[str, str]], Schema | None]) -> bool:
    if node.op_type == "Dropout" and not any(node.input[2:]):  # It has no `training_mode`.
        return False
    schema = schema_of((canonical_domain(node.domain), node.op_type))
    return schema is not None and Trait.RANDOM in schema.traits


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number from 0 up, not {value!r}")
    return float(value)
