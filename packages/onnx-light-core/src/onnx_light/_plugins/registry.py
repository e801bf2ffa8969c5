"""The ordered kernels, schemas and rewrites that one session has."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pluggy

from .._base.errors import InputError, suggest
from .._contract.catalog import Operator
from .._contract.kernel import CPU, Kernel, as_kernel, as_kernels, device_name
from .._contract.libraries import BUILTIN, BUILTIN_ALIAS, REFERENCE, SESSION, USER
from .discovery import SESSION_GROUP, plugins
from .library import Library, configured, library_of, new_manager

if TYPE_CHECKING:
    from .._contract.schema import Schema

_explicit: dict[Any, Kernel] = {}  # The keys are the arguments of `register_kernel`, oldest first.


def register_kernel(kernel: Kernel | type) -> Kernel | type:
    """Gives a kernel to every later session, ahead of all plugins. The newest wins. Returns its argument."""
    registered = replace(as_kernel(kernel), library=USER)
    _explicit.pop(kernel, None)
    _explicit[kernel] = registered
    return kernel


def unregister_kernel(kernel: Kernel | type) -> bool:
    """Undoes `register_kernel` for later sessions, and says whether it was registered."""
    return isinstance(kernel, Hashable) and _explicit.pop(kernel, None) is not None


def _global_libraries(*, complete: bool = True) -> list[Library]:
    explicit = as_kernels(reversed(list(_explicit.values())))
    return [Library(USER, kernels=tuple(explicit)), *plugins().active(complete=complete)]


def registered_kernels() -> list[Kernel]:
    """Returns the kernels that every session has, in order of preference, without onnx.reference's."""
    return [kernel for library in _global_libraries() for kernel in library.kernels]


def _listed(argument: str, items: Any, what: str) -> list[Any]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes):
        raise InputError(f"{argument} must be a list of {what}, not {items!r}")
    return list(items)


def _session_libraries(given: Iterable[object]) -> list[Library]:
    """Each item is a name or a plugin, alone or in a pair with its options."""
    libraries: dict[object, Library] = {}
    for item in _listed("plugins", given, "names"):
        has_options = isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping)
        plugin, options = item if has_options else (item, {})
        key = plugin if isinstance(plugin, str) else id(plugin)
        if key not in libraries:
            library = plugins().optional(plugin) if isinstance(plugin, str) else library_of(plugin)
            libraries[key] = configured(library, options)
    return list(libraries.values())


def _unknown(name: object, known: Iterable[str]) -> InputError:
    state, known = plugins(), list(known)
    if not isinstance(name, str):
        return InputError(f"a library is given by its name, not as {name!r}")
    if name in state.failures:
        return InputError(f"the library {name!r} did not load: {state.failures[name]}")
    if name in state.disabled and any(name in points for points in state.entry_points.values()):
        return InputError(f"the library {name!r} is disabled by ONNX_LIGHT_DISABLE_PLUGINS")
    if name in state.entry_points[SESSION_GROUP]:
        return InputError(f"{name!r} is a session plugin: ask for it with plugins= or --plugin")
    hint = suggest(name, known) or f" There are: {', '.join(known)}."
    return InputError(f"there is no library {name!r}.{hint}")


def find_library(library: object) -> Library:
    """Returns the library of a plugin, which is given as itself or by a global or session plugin's name."""
    if not isinstance(library, str):
        return library_of(library)
    shared = {found.name: found for found in _global_libraries()}
    name = BUILTIN if library == BUILTIN_ALIAS else library
    if name in shared:
        return shared[name]
    optional = plugins().entry_points[SESSION_GROUP]
    if name not in optional:
        raise _unknown(name, [*shared, *optional])
    return plugins().optional(name)


def _select(names: Sequence[str], shared: dict[str, Library], first: list[str]) -> list[Library]:
    """Returns the shared libraries among `names`, and passes over the session's own, which are `first`."""
    chosen = {}
    for name in _listed("libraries", names, "names"):
        name = BUILTIN if name == BUILTIN_ALIAS else name
        if isinstance(name, str) and name in shared:
            chosen[name] = shared[name]
        elif name not in first:
            raise _unknown(name, shared)
    return list(chosen.values())


def _hooks(watchers: Iterable[object]) -> pluggy.HookRelay:
    manager = new_manager()
    for rank, plugin in reversed(list(enumerate(watchers))):  # pluggy calls the last one first
        manager.register(plugin, str(rank))
    return manager.hook


@functools.cache
def _no_hooks() -> pluggy.HookRelay:
    return _hooks(())


class Registry:
    """A snapshot: what is registered later does not reach it."""

    def __init__(
        self,
        kernels: Iterable[Any] = (),
        session_plugins: Iterable[object] = (),
        libraries: Sequence[str] | None = None,
        registered: Sequence[Kernel] | None = None,
        device: int = CPU,
    ) -> None:
        """`registered` stands in for the kernels of `register_kernel`, in order of preference."""
        own = as_kernels(_listed("kernels", kernels, "kernels"))
        self.own_kernels = tuple(replace(kernel, library=SESSION) for kernel in own)
        self._first = [Library(SESSION, kernels=self.own_kernels), *_session_libraries(session_plugins)]
        self._names = libraries
        self.device = device
        self.plugins = plugins()
        shared = {library.name: library for library in _global_libraries(complete=False)}
        if registered is not None:
            shared[USER] = Library(USER, kernels=tuple(registered))
        self._arrange(shared | {REFERENCE: Library(REFERENCE)})
        ready = (kernel for library in self.libraries for kernel in library.kernel_catalog.ready)
        if device != CPU and all(kernel.device != device for kernel in ready):
            raise InputError(f"the session has no kernel for the device {device_name(device)}")

    def complete(self) -> None:
        """Reads the schemas and rewrites that are still missing, and drops a plugin that fails at that.

        A build starts with this. A plan from the cache does without.
        """
        if any(library.unread for library in self._shared.values()):
            now = {library.name: library for library in self.plugins.active()}
            self._arrange(
                {
                    name: now[name] if library.unread else library
                    for name, library in self._shared.items()
                    if name in now or not library.unread
                }
            )

    def _arrange(self, shared: dict[str, Library]) -> None:
        first, self._shared = self._first, shared
        self.builtin = shared[BUILTIN]
        chosen = list(shared.values())
        if self._names is not None:
            chosen = _select(self._names, shared, [library.name for library in first])
        # A plugin that is also asked for by this session moves to the front.
        moved = {id(library.plugin) for library in first if library.plugin is not None}
        self.libraries = [*first, *(library for library in chosen if id(library.plugin) not in moved)]
        self.rank = {library.name: rank for rank, library in reversed(list(enumerate(self.libraries)))}
        self.protected = {library.name for library in first} | {
            library.name
            for library in chosen
            if library.priority >= 0 and library.name not in (BUILTIN, REFERENCE)
        }
        """The libraries whose kernels no other library's rewrite may displace."""

        # The core's schemas and rewrites serve every library, so they stay when its kernels are left out.
        everything = list({id(library): library for library in (*self.libraries, self.builtin)}.values())
        self.all_libraries = everything
        self._kernels: dict[Operator, list[Kernel]] = {}
        self._schemas: dict[Operator, Schema | None] = {}
        self.rewrites = sorted(
            ((library.name, rewrite) for library in everything for rewrite in library.rewrites),
            key=lambda entry: entry[1].order,
        )
        # A manager takes longer to fill than a small model to load, and most sessions need none.
        watchers = {id(library.plugin): library.plugin for library in everything if library.watches}
        self.hook = _hooks(watchers.values()) if watchers else _no_hooks()

    def library(self, name: str) -> Library:
        return next(library for library in self.all_libraries if library.name == name)

    def kernels_of(self, operator: Operator) -> list[Kernel]:
        """Returns its kernels in order of preference: those for the session's device, and then the CPU's."""
        if operator not in self._kernels:
            listed = self.kernels_on_any_device(operator)
            devices = dict.fromkeys([self.device, CPU])
            self._kernels[operator] = [k for device in devices for k in listed if k.device == device]
        return self._kernels[operator]

    def kernels_on_any_device(self, operator: Operator) -> list[Kernel]:
        return [kernel for library in self.libraries for kernel in library.kernel_catalog.of(operator)]

    def schema_library(self, operator: Operator) -> str | None:
        """Returns the name of the library whose schema `schema_of` prefers."""
        return next((found.name for found in self.all_libraries if found.schema_catalog.of(operator)), None)

    def operators(self) -> list[Operator]:
        """Returns all that have a kernel for the CPU."""
        kernels = (kernel for library in self.libraries for kernel in library.kernels if kernel.device == CPU)
        return list(dict.fromkeys((kernel.domain, kernel.op_type) for kernel in kernels))

    def schema_of(self, operator: Operator) -> Schema | None:
        """Returns its preferred schema, with the traits that any library gives the operator."""
        if operator not in self._schemas:
            self.complete()
            found = None
            for library in reversed(self.all_libraries):
                for schema in library.schema_catalog.of(operator):
                    found = replace(schema, traits=schema.traits | found.traits) if found else schema
            self._schemas[operator] = found
        return self._schemas[operator]
