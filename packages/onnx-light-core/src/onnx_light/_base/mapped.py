"""Weights that are views of a memory-mapped file. They serve while a plan is built, and no plan keeps one."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._native import MappedFile
from .dtypes import Array, dense

_PIECE = 4 << 20  # A weight is copied this many bytes at a time, so that it is never in memory twice.
_EVICT_FROM = 256 << 10  # The pages of a smaller weight are left for a later eviction, which is not free.


class LastingFile(MappedFile):
    """A file of the plan cache. Such a file is only ever replaced whole, so plans do keep views of it."""


def owner_of(array: Array) -> object:
    """Returns the object whose memory the array is a view of, or None if that is an array."""
    owner: Any = array
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner


def is_mapped(array: Array) -> bool:
    return type(owner_of(array)) is MappedFile


def evict(*arrays: Array) -> None:
    """Takes the pages of the arrays' files out of this process's memory. They come back when read."""
    for file in {owner for owner in map(owner_of, arrays) if type(owner) is MappedFile}:
        file.evict()


def settle(array: Array) -> Array:
    """Returns a constant in its lasting form: dense, read-only, and independent of any file."""
    if not is_mapped(array):
        settled = dense(array)
    elif array.nbytes <= _EVICT_FROM:
        settled = array.copy()
    else:
        settled = np.empty(array.shape, array.dtype)
        rows = max(1, _PIECE * len(array) // array.nbytes)
        for start in range(0, len(array), rows):
            settled[start : start + rows] = array[start : start + rows]
            evict(array)
    settled.flags.writeable = False
    return settled
