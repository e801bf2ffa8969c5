"""Runs one native kernel on constants, outside any plan of the session."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.dtypes import Array, dense
from .._graph import Node
from .._native import Plan, Prepared, Resources

_NO_SLOT = -1


def run_on_constants(kernel: Prepared, node: Node, resources: Resources) -> list[Array]:
    """Returns the outputs of a node whose inputs are all constant. The kernel packs them as in any plan."""
    plan = Plan(resources, list, _unchanged)
    constants = [
        None if value is None or value.constant is None else dense(value.constant) for value in node.inputs
    ]
    packed, _ = plan.pack(kernel, constants)
    slots = [
        _NO_SLOT if constant is None or index in packed else plan.add_constant(constant)
        for index, constant in enumerate(constants)
    ]
    first = plan.add_step(kernel, slots, [value.dtype for value in node.outputs])
    plan.finish([first + index for index, value in enumerate(node.outputs) if value.name])
    # The results are copied, so that they hold no block of the session's pool.
    results = iter(plan.run_nested(()))
    return [np.array(next(results)) if value.name else np.zeros(0) for value in node.outputs]


def _unchanged(value: Any) -> Any:
    return value
