"""The values that kernels run with: their defaults, overlaid with what the cache has for this machine."""

from __future__ import annotations

import functools
import reprlib
from pathlib import Path
from typing import Any

from .._base.dtypes import DType
from .._contract.kernel import Kernel
from . import tuning_cache as cache
from .tuning_keys import Key, Tunable, Values, this_machine


class ActiveValues:
    """One session's values. The cache is read once, at the first tunable kernel, so all its plans agree."""

    def __init__(self, threads: int, path: Path | None = None) -> None:
        self._threads = threads
        self._explicit = path
        self._known: dict[tuple[Kernel, DType], Values] = {}

    @functools.cached_property
    def _path(self) -> Path:
        return cache.cache_path(self._explicit)

    @functools.cached_property
    def stored(self) -> dict[Key, dict[str, Any]]:
        """This machine's entries, unchecked."""
        try:
            entries = cache.read(self._path)
        except (OSError, RuntimeError):  # There is no home folder, or no working folder for a relative path.
            return {}
        here = this_machine(self._threads) if entries else None
        return {key: values for (machine, key), values in entries.items() if machine == here}

    def cached(self, tunable: Tunable) -> Values:
        """Returns those of the stored values that the kernel may be given."""
        stored, valid = self.stored.get(tunable.key, {}), {}
        for parameter in tunable.parameters:
            if parameter.name not in stored:
                continue
            value = stored[parameter.name]
            if type(value) is int and parameter.minimum <= value <= parameter.maximum:
                valid[parameter.name] = value
            else:
                cache.warn_once(
                    f"{parameter.name}={reprlib.repr(value)} of {tunable} in the tuning cache {self._path} "
                    f"is ignored: it must be an integer from {parameter.minimum} to {parameter.maximum}"
                )
        return valid

    def __call__(self, kernel: Kernel, dtype: DType) -> Values:
        """Returns the values in the order of the kernel's parameters."""
        if (kernel, dtype) not in self._known:
            tunable = Tunable(kernel, dtype)
            self._known[kernel, dtype] = tunable.defaults | self.cached(tunable) if kernel.tuning else {}
        return dict(self._known[kernel, dtype])
