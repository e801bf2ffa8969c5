"""Which kernels and tuning schemas a set of names and filters stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._base.dtypes import DType
from ..._base.errors import InputError, OnnxLightError, suggest
from ..._choose.tuned_values import ActiveValues
from ..._choose.tuning_keys import Tunable
from ..._contract.kernel import CPU, Kernel, device_name, device_number
from ..._contract.libraries import BUILTIN, REFERENCE, USER
from ..._plugins.discovery import SESSION_GROUP, plugins
from ..._plugins.entry_points import normalized
from ..._plugins.registry import registered_kernels

_ALL = "all"
_CORE_PACKAGES = ("onnx-light-core", "onnx-light")
_NATIVE_BUILTINS = "onnx_kernels"
# These are known even where nothing registers them, so that one script serves every machine.
_IMPLEMENTATIONS = ("portable", "python", "c", "none", "sse2", "avx", "avx2", "avx512", "neon")


def identifier(kernel: Kernel) -> str:
    name = f"{kernel.domain or 'ai.onnx'}:{kernel.op_type}"
    return name if kernel.device == CPU else f"{name}:{kernel.device}"


def _spelled(what: str, name: str, known: Collection[str]) -> str:
    """Returns the known name that differs from this one in case at most."""
    for candidate in (name, *sorted(known)):
        if candidate in known and candidate.lower() == name.lower():
            return candidate
    hint = suggest(name, known) or f" There are: {', '.join(sorted(known))}."
    raise InputError(f"there is no {what} {name!r}.{hint}")


def _library_of_package(name: str, known: Collection[str]) -> str | None:
    """Returns the library that pip's package of this name has, unless a library is called so itself."""
    if name.lower() in map(str.lower, known):
        return None
    package = normalized(name)
    points = [point for group in plugins().entry_points.values() for point in group.values()]
    libraries = sorted({point.name for point in points if point.package.name == package})
    if len(libraries) > 1:
        raise InputError(f"the package {name} has several libraries, so name one: {', '.join(libraries)}")
    return BUILTIN if package in _CORE_PACKAGES else next(iter(libraries), None)


def _dtype(text: str) -> DType:
    aliases = {str(int(dtype)): dtype for dtype in DType}
    aliases.update(float32=DType.FLOAT, float64=DType.DOUBLE)
    if text.lower() in aliases:
        return aliases[text.lower()]
    return DType[_spelled("dtype", text, DType.__members__)]


@dataclass(frozen=True)
class Selection:
    """The filters of the `kernel` command. None lets everything pass."""

    kernels: Sequence[Kernel]
    """All kernels, before filtering, in order of preference."""
    library: str | None
    device: int | None
    dtype: DType | None
    implementation: str | None

    @classmethod
    def parse(cls, *filters: str | None) -> Selection:
        """Takes the library, device, dtype and implementation as typed. It raises InputError."""
        library, device, dtype, impl = (None if f is None or f.lower() == _ALL else f for f in filters)
        kernels, state = registered_kernels(), plugins()
        if library is not None:
            points = state.entry_points
            known = {*(found.name for found in state.active()), REFERENCE, USER, _NATIVE_BUILTINS}
            known = known.union(*points.values())
            library = _spelled("library", _library_of_package(library, known) or library, known)
            if library in state.failures:
                raise OnnxLightError(f"the library {library!r} did not load: {state.failures[library]}")
            if library in points[SESSION_GROUP] and library not in state.disabled:
                kernels = [*state.optional(library).kernels, *kernels]
        if impl is not None:
            impl = _spelled("implementation", impl, {*_IMPLEMENTATIONS, *(k.implementation for k in kernels)})
        return cls(
            kernels,
            library,
            None if device is None else device_number(device),
            None if dtype is None else _dtype(dtype),
            impl,
        )

    def describe(self) -> dict[str, str]:
        return {
            "library": self.library or _ALL,
            "device": _ALL if self.device is None else device_name(self.device),
            "dtype": _ALL if self.dtype is None else self.dtype.name,
            "implementation": self.implementation or _ALL,
        }

    def _in_library_and_device(self, kernel: Kernel) -> bool:
        alias = _NATIVE_BUILTINS if kernel.library == BUILTIN and kernel.native else None
        return self.library in (None, kernel.library, alias) and self.device in (None, kernel.device)

    def _fits(self, kernel: Kernel) -> bool:
        typed = self.dtype is None or kernel.dtypes is None or self.dtype in kernel.dtypes
        return (
            typed
            and self._in_library_and_device(kernel)
            and self.implementation in (None, kernel.implementation)
        )

    def identifiers(self, *, native: bool | None = None) -> list[str]:
        fitting = (kernel for kernel in self.kernels if self._fits(kernel))
        return sorted({identifier(kernel) for kernel in fitting if native in (None, kernel.native)})

    def resolve(self, names: Iterable[str]) -> list[str]:
        """Returns the identifiers that the names stand for, in the selected library and device."""
        spellings: dict[str, list[Kernel]] = {}
        for kernel in self.kernels:
            qualified = f"{kernel.domain or 'ai.onnx'}:{kernel.op_type}"
            for spelling in {kernel.op_type, qualified, identifier(kernel)}:
                spellings.setdefault(spelling, []).append(kernel)
        found: set[str] = set()
        for name in names:
            named = spellings.get(name) or [
                kernel for s, kernels in spellings.items() if s.lower() == name.lower() for kernel in kernels
            ]
            if not named:
                hint = suggest(name, (s for s in spellings if (":" in s) == (":" in name)))
                raise OnnxLightError(f"there is no kernel {name!r}.{hint or ' --list shows them all.'}")
            found.update(identifier(kernel) for kernel in named if self._in_library_and_device(kernel))
        return sorted(found)

    def implementations(self, name: str) -> list[Kernel]:
        return [kernel for kernel in self.kernels if identifier(kernel) == name and self._fits(kernel)]

    def tunables(self, name: str, active: ActiveValues) -> list[Tunable]:
        # An operator's kernels for several opsets may have one tuning schema.
        found: dict[Any, Tunable] = {}
        for kernel in self.implementations(name):
            if kernel.tuning and kernel.tuning.parameters:
                for tunable in (Tunable(kernel, dtype) for dtype in self._dtypes(kernel, active)):
                    found.setdefault((tunable.key, *tunable.defaults), tunable)
        return list(found.values())

    def _dtypes(self, kernel: Kernel, active: ActiveValues) -> list[DType]:
        if self.dtype is not None:
            return [self.dtype]
        if kernel.dtypes is not None:
            return sorted(kernel.dtypes)
        return [d for d in DType if d == DType.FLOAT or Tunable(kernel, d).key in active.stored]
