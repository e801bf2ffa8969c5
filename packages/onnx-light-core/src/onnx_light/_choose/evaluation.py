"""Computes a node while the model is loaded, exactly as a run would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.dtypes import Array, dense
from .._graph import Node, Trait
from .._native import Plan, Prepared, Resources
from .chooser import Chooser

_NO_SLOT = -1


class Evaluator:
    """Two kernels of one operator may round or overflow differently, so it uses the session's own choice."""

    def __init__(self, chooser: Chooser, threads: int) -> None:
        self._chooser = chooser
        # The last bit of a sum may depend on the number of threads. A pool of its own keeps the buffers of
        # loading out of the session's memory and its limit.
        self._resources = Resources(threads, 0)

    def __call__(self, node: Node) -> Sequence[Any] | None:
        """Returns the outputs of a node whose inputs are all constant, or None if they cannot be had."""
        if not all(value is None or value.constant is not None for value in node.inputs):
            return None
        # Every kernel copies alike, and NumPy's often give a view, which leaves a weight in its file.
        if Trait.MOVEMENT in node.traits and (results := self._chooser.evaluate(node)) is not None:
            return results
        constants = [value.constant if value else None for value in node.inputs]
        try:
            kernel = self._chooser.choose(node).prepared
            return self._run(kernel, node, constants) if isinstance(kernel, Prepared) else kernel(*constants)
        except Exception:  # The run reports it, if it ever reaches this node.
            return None

    def _run(self, kernel: Prepared, node: Node, constants: list[Array | None]) -> list[Array]:
        plan = Plan(self._resources, list, np.copy)
        arrays = [None if array is None else dense(array) for array in constants]
        packed = plan.pack(kernel, arrays)
        slots = [
            _NO_SLOT if array is None or index in packed else plan.add_constant(array)
            for index, array in enumerate(arrays)
        ]
        first = plan.add_step(kernel, slots, [value.dtype for value in node.outputs])
        plan.finish([first + index for index, value in enumerate(node.outputs) if value.name])
        results = iter(plan.run({}))
        # A large result borrows its block from the pool, which would then outlive the loading.
        return [
            np.copy(next(results)) if value.name else np.empty(0, value.dtype.numpy) for value in node.outputs
        ]
