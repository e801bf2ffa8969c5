"""Lets the plans of one session share what they make of the model's weights."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable
from typing import Any, Protocol

from .._base.dtypes import Array
from .._base.mapped import owner_of, settle
from .._choose.choice import Choice
from .._contract.kernel import Kernel
from .._graph import Node, Value
from .._graph.graph import SMALL, contents
from .._native import Prepared

_STORED_PER_COPIED = 64  # A key may copy one byte for this many that sharing saves.


class Packed:
    """A native kernel after packing, and the inputs that it no longer reads."""

    def __init__(self, prepared: Prepared, released: Collection[int]) -> None:
        self.prepared = prepared
        self.released = released


class Weights(Protocol):
    """Where a plan gets its constants in their lasting forms."""

    def settled(self, array: Array) -> Array: ...

    def packed(self, choice: Choice, node: Node, pack: Callable[[], Packed]) -> Packed: ...


class SharedWeights:
    """The copies and packed forms of a session's weights. An entry lasts as long as a plan holds it.

    A weight is known by where it lies in the model's data, so one that a rewrite has computed is not shared.
    `is_stored` says whether an array's owner is that data, and must keep it alive.
    """

    def __init__(self, is_stored: Callable[[object], bool]) -> None:
        self._is_stored = is_stored
        self._known: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    def settled(self, array: Array) -> Array:
        return self._once(self._place(array), lambda: settle(array))

    def packed(self, choice: Choice, node: Node, pack: Callable[[], Packed]) -> Packed:
        return self._once(self._description(choice.kernel, node), pack)

    def _once(self, key: Hashable | None, make: Callable[[], object]) -> Any:
        if key is None:
            return make()
        if (found := self._known.get(key)) is None:
            found = self._known[key] = make()
        return found

    def _place(self, array: Array) -> Hashable | None:
        """Returns where a large weight lies in the model's data, or None for any other array."""
        if array.nbytes <= SMALL or not self._is_stored(owner_of(array)):
            return None
        return array.__array_interface__["data"][0], array.dtype, array.shape, array.strides

    def _description(self, kernel: Kernel, node: Node) -> Hashable | None:
        """Returns all that a native kernel can see of the node, or None if it is not worth sharing."""
        constants = [v.constant for v in node.inputs if v is not None and v.constant is not None]
        places = list(map(self._place, constants))
        if not any(places):
            return None
        stored_arrays = [array for array, place in zip(constants, places, strict=True) if place]
        stored = sum(array.nbytes for array in stored_arrays)
        # The others are known by their contents, of which the key holds a copy.
        copied = sum(array.nbytes for array in constants) - stored
        if copied > SMALL + stored // _STORED_PER_COPIED:
            return None
        return (
            kernel,
            node.opset,
            tuple(node.tuning.values()),
            tuple(node.attributes),
            tuple(map(contents, node.attributes.values())),
            tuple(map(_operand, node.inputs)),
            tuple(map(_operand, node.outputs)),
            tuple(place or contents(array) for array, place in zip(constants, places, strict=True)),
        )


def _operand(value: Value | None) -> Hashable:
    if value is None:
        return None
    sizes = tuple([dim if isinstance(dim, int) else None for dim in value.shape or ()])
    return value.dtype, value.rank, sizes, value.constant is None
