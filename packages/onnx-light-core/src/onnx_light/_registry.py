"""The ordered kernels, schemas and rewrites that one session has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ._errors import InputError, suggest
from ._graph import canonical_domain
from ._kernel import CPU, Kernel, as_kernel
from ._plugins import BUILTIN, REFERENCE, SESSION, USER, Library, new_manager, plugins

_explicit: dict[Any, Kernel] = {}  # by what was passed in, oldest first


def register_kernel(kernel: Kernel | type) -> Kernel | type:
    """Gives a kernel to every later session, ahead of all plugins. The newest wins. Returns its argument."""
    registered = replace(as_kernel(kernel), library=USER)
    _explicit.pop(kernel, None)
    _explicit[kernel] = registered
    return kernel


def unregister_kernel(kernel: Kernel | type) -> bool:
    """Undoes `register_kernel` for later sessions, and says whether it was registered."""
    return _explicit.pop(kernel, None) is not None


def _global_libraries() -> list[Library]:
    return [Library(USER, kernels=tuple(reversed(list(_explicit.values())))), *plugins().active()]


def registered_kernels() -> list[Kernel]:
    """Those that every session has, in order of preference. onnx.reference's operators are not listed."""
    return [kernel for library in _global_libraries() for kernel in library.kernels]


def _names(argument: str, names: Iterable[str]) -> list[str]:
    found = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [None]
    if not all(isinstance(name, str) for name in found):
        raise InputError(f"{argument} must be a list of names, not {names!r}")
    return list(dict.fromkeys(map(str, found)))


def _own_kernels(kernels: Iterable[Any]) -> tuple[Kernel, ...]:
    if not isinstance(kernels, Iterable):
        raise InputError(f"kernels must be a list of kernels, not {kernels!r}")
    # Of the versions of one operator, the newest that the model allows is used.
    own = sorted(map(as_kernel, kernels), key=lambda kernel: -kernel.since)
    return tuple(replace(kernel, library=SESSION) for kernel in own)


class Registry:
    """A snapshot: what is registered later does not reach it."""

    def __init__(
        self,
        kernels: Iterable[Any] = (),
        plugin_names: Iterable[str] = (),
        libraries: Sequence[str] | None = None,
    ) -> None:
        self.own_kernels = _own_kernels(kernels)
        optional = [plugins().optional(name) for name in _names("plugins", plugin_names)]
        shared = {library.name: library for library in (*_global_libraries(), Library(REFERENCE))}
        self.builtin = shared[BUILTIN]
        chosen = list(shared.values())
        if libraries is not None:
            known = {**shared, "onnx_kernels": self.builtin}
            names = [n for n in _names("libraries", libraries) if all(n != found.name for found in optional)]
            for name in names:
                if name not in known:
                    raise InputError(self._unknown(name, shared))
            chosen = list({known[name].name: known[name] for name in names}.values())
        self.libraries = [Library(SESSION, kernels=self.own_kernels), *optional, *chosen]
        self.rank = {library.name: rank for rank, library in reversed(list(enumerate(self.libraries)))}
        self.protected = {SESSION, *(library.name for library in optional)} | {
            library.name
            for library in chosen
            if library.priority >= 0 and library.name not in (BUILTIN, REFERENCE)
        }
        """The libraries whose kernels no other library's rewrite may displace."""

        self.kernels: dict[tuple[str, str], list[Kernel]] = {}
        for library in self.libraries:
            for kernel in library.kernels:
                if kernel.device == CPU:
                    self.kernels.setdefault((kernel.domain, kernel.op_type), []).append(kernel)
        # The core's schemas and rewrites serve every library, so they stay when its kernels are left out.
        everything = list({library.name: library for library in (*self.libraries, self.builtin)}.values())
        self.schemas = {
            (canonical_domain(schema.domain), schema.op_type): schema
            for library in reversed(everything)
            for schema in library.schemas
        }
        self.rewrites = sorted(
            ((library.name, rewrite) for library in everything for rewrite in library.rewrites),
            key=lambda entry: entry[1].order,
        )
        manager = new_manager()
        for library in everything:
            if library.plugin is not None and not manager.is_registered(library.plugin):
                manager.register(library.plugin, library.name)
        self.hook = manager.hook

    @staticmethod
    def _unknown(name: str, known: Iterable[str]) -> str:
        state = plugins()
        if name in state.failures:
            return f"the library {name!r} did not load: {state.failures[name]}"
        if name in state.disabled:
            return f"the library {name!r} is disabled by ONNX_LIGHT_DISABLE_PLUGINS"
        return (
            f"there is no library {name!r}.{suggest(name, known) or ' There are: ' + ', '.join(known) + '.'}"
        )
