"""The values that kernels run with: their defaults, overlaid with what the cache has for this machine."""

from __future__ import annotations

import functools
import os
import reprlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.dtypes import DType
from .._contract.kernel import Kernel
from .tuning_path import cache_path

if TYPE_CHECKING:
    from .tuning_keys import Key, Tunable, Values


def _is_missing(path: Path) -> bool:
    """A path that cannot be reached for another reason is left to the reader, which warns of it."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


class ActiveValues:
    """One session's values. The cache is read once, at the first tunable kernel, so all its plans agree."""

    def __init__(self, threads: int, path: Path | None = None) -> None:
        self._threads = threads
        self._explicit = path
        self._known: dict[tuple[Kernel, DType], Values] = {}

    @functools.cached_property
    def _path(self) -> Path:
        return cache_path(self._explicit)

    @functools.cached_property
    def stored(self) -> dict[Key, dict[str, Any]]:
        """This machine's entries, unchecked."""
        try:
            if _is_missing(self._path):  # Most users have none, and need not import its reader.
                return {}
            from . import tuning_cache
            from .tuning_keys import this_machine

            entries = tuning_cache.read(self._path)
        except (OSError, RuntimeError):  # There is no home folder, or no working folder for a relative path.
            return {}
        here = this_machine(self._threads) if entries else None
        return {key: values for (machine, key), values in entries.items() if machine == here}

    def cached(self, tunable: Tunable) -> Values:
        """Returns those of the stored values that the kernel may be given."""
        from .tuning_cache import warn_once

        stored, valid = self.stored.get(tunable.key, {}), {}
        for parameter in tunable.parameters:
            if parameter.name not in stored:
                continue
            value = stored[parameter.name]
            if type(value) is int and parameter.minimum <= value <= parameter.maximum:
                valid[parameter.name] = value
            else:
                warn_once(
                    f"{parameter.name}={reprlib.repr(value)} of {tunable} in the tuning cache {self._path} "
                    f"is ignored: it must be an integer from {parameter.minimum} to {parameter.maximum}"
                )
        return valid

    def __call__(self, kernel: Kernel, dtype: DType) -> Values:
        """Returns the values in the order of the kernel's parameters."""
        if (kernel, dtype) not in self._known:
            values = {each.name: each.default for each in kernel.tuning.parameters} if kernel.tuning else {}
            if values and self.stored:
                from .tuning_keys import Tunable

                values |= self.cached(Tunable(kernel, dtype))
            self._known[kernel, dtype] = values
        return dict(self._known[kernel, dtype])
