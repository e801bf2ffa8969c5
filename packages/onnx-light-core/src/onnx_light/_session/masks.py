"""Which attention masks a model can honour."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .._base.dtypes import Array
from .._base.errors import InputError
from .._graph import Value
from .._plan.plan import Plan

_SEQLENS_K, _ATTENTION_BIAS = 5, 10  # These are positions among the inputs of GroupQueryAttention.
_READ_ONLY_SHAPES = ("Shape", "Size", "Dims")


def counts_only(plan: Plan, masks: Iterable[Value]) -> bool:
    """Returns whether some GroupQueryAttention learns at most how many positions the mask shows, not which.

    That is so unless the mask reaches the node as its bias, and not as its lengths.
    """
    derived = set(masks)
    for node in plan.nodes:
        reading = {position for position, value in enumerate(node.inputs) if value in derived}
        if node.op_type == "GroupQueryAttention" and (
            _SEQLENS_K in reading or _ATTENTION_BIAS not in reading
        ):
            return True
        for body in node.attributes.values():
            if isinstance(body, Plan) and counts_only(body, body.inputs if reading else ()):
                return True
        if reading and node.op_type not in _READ_ONLY_SHAPES:
            derived.update(node.outputs)
    return False


def check_countable(mask: Array, held: Array, count: int) -> None:
    """Raises InputError unless counting the mask's ones has the effect that the mask asks for.

    GroupQueryAttention keeps the shown positions of a sequence side by side, and puts new ones right after
    them. So a first prompt may be padded on the right, and the last positions of the past may be dropped.

    Args:
        mask: It covers the past positions, then `count` new ones, and perhaps more that are hidden.
        held: It is true for the past positions that the cache holds.
    """
    length = held.shape[1]
    shown = mask != 0
    past, new, beyond = shown[:, :length], shown[:, length : length + count], shown[:, length + count :]
    if length == 0:
        fits = not (new & _after_any(~new)).any()
    else:
        fits = new.all() and not (past & (~held | _after_any(held & ~past))).any()
    if not fits or beyond.any():
        raise InputError(
            "attention_mask has padding on the left or a hole, and this model's GroupQueryAttention only "
            "counts the mask's ones: pad the first prompts on the right, or give each a state of its own"
        )


def _after_any(marks: Array) -> Array:
    return np.logical_or.accumulate(marks, axis=1)
