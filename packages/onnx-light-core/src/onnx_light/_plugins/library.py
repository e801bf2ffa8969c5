"""Reads what a plugin's hooks return."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pluggy

from .._base.errors import InputError, describe, suggest
from .._contract.catalog import Catalog, as_catalog
from .._contract.kernel import Kernel, as_kernels
from .._contract.libraries import RESERVED
from . import hookspecs

if TYPE_CHECKING:
    from .._contract.schema import Schema
    from .._rewrite import Rewrite

SUBGRAPH = "Subgraph"
"""The operator of the steps that a plugin has compiled, in the domain of its library's name."""

_HOOKS = [name for name in vars(hookspecs) if name.startswith("onnx_light_")]


@dataclass(frozen=True, eq=False, repr=False)
class Library:
    """What one plugin's hooks returned."""

    name: str
    plugin: object = None
    priority: int = 0
    kernels: Iterable[Kernel] = ()
    schemas: Iterable[Schema] = ()
    rewrites: tuple[Rewrite, ...] = ()
    watches: bool = False
    """Whether it has a hook that a session calls for all its plugins at once."""
    hooks: pluggy.HookRelay | None = None
    unread: bool = False
    """Whether the hooks for schemas and rewrites are yet to be called. A cached plan needs neither."""

    def has(self, hook: str) -> bool:
        return self.hooks is not None and bool(getattr(self.hooks, hook).get_hookimpls())

    @cached_property
    def kernel_catalog(self) -> Catalog[Kernel]:
        return as_catalog(self.kernels)

    @cached_property
    def schema_catalog(self) -> Catalog[Schema]:
        return as_catalog(self.schemas)

    def completed(self) -> Library:
        """Returns the library with its schemas and rewrites."""
        if self.hooks is None or not self.unread:
            return self
        from .._contract.schema import Schema
        from .._rewrite import Rewrite

        schemas = _items(self.hooks.onnx_light_schemas, Schema)
        rewrites = tuple(_items(self.hooks.onnx_light_rewrites, Rewrite))
        return replace(self, schemas=schemas, rewrites=rewrites, unread=False)


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("onnx_light")
    manager.add_hookspecs(hookspecs)
    return manager


def _hooks_of(name: str, plugin: object) -> Any:
    """Pluggy passes over a misspelt or unmarked hook, which would leave its author with no clue."""
    if isinstance(plugin, type):
        raise InputError(f"a plugin is a module or an object, and {plugin.__name__} is a class")
    manager = new_manager()
    try:
        manager.register(plugin, name)
    except pluggy.PluginValidationError as error:
        raise InputError(" ".join(str(error).split())) from None
    marked = {caller.name: caller for caller in manager.get_hookcallers(plugin) or ()}
    for hook, caller in marked.items():
        if hook not in _HOOKS and not all(found.optionalhook for found in caller.get_hookimpls()):
            raise InputError(f"there is no hook {hook!r}.{suggest(hook, _HOOKS)}")
    for hook in _HOOKS:
        if hook not in marked and hasattr(plugin, hook):
            raise InputError(f"{hook} is not marked with @onnx_light.hookimpl")
    if not marked:
        raise InputError("it implements no hook, such as onnx_light_kernels() with @onnx_light.hookimpl")
    return manager.hook


def _items(hook: pluggy.HookCaller, kind: type = object) -> Iterable[Any]:
    items: list[Any] = []
    for result in hook():
        if isinstance(result, Catalog):  # Only the core has one.
            return result
        if not isinstance(result, Iterable):
            raise InputError(f"{hook.name}() must return a list, not {result!r}")
        items += result
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"{hook.name}() returned {item!r}, which is no onnx_light.{kind.__name__}")
    return tuple(items)


def _is_for_sessions(hook: pluggy.HookCaller) -> bool:
    return hook.spec is not None and bool({"session", "kernels"}.intersection(hook.spec.argnames))


def _run_subgraph(*inputs: Any, run: Callable[..., Iterable[Any]]) -> tuple[Any, ...]:
    return tuple(run(*inputs))


def read_plugin(name: str, plugin: object) -> Library:
    """Calls the hooks for its kernels and its priority. `Library.completed` calls the other two."""
    hook = _hooks_of(name, plugin)
    priority = next(iter(hook.onnx_light_priority()), 0)
    if not isinstance(priority, int):
        raise InputError(f"onnx_light_priority() must return an integer, not {priority!r}")
    kernels = _items(hook.onnx_light_kernels)
    claims, compiles = hook.onnx_light_claims.get_hookimpls(), hook.onnx_light_compile.get_hookimpls()
    if bool(claims) != bool(compiles):
        raise InputError("the hooks onnx_light_claims and onnx_light_compile need each other")
    if claims:
        kernels = [*kernels, Kernel(_run_subgraph, SUBGRAPH, name)]
    if not isinstance(kernels, Catalog):
        kernels = tuple(
            kernel if kernel.library == name else replace(kernel, library=name)
            for kernel in as_kernels(kernels)
        )
    watches = any(caller.get_hookimpls() for caller in vars(hook).values() if _is_for_sessions(caller))
    return Library(name, plugin, priority, kernels, watches=watches, hooks=hook, unread=True)


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name or ":" in name or "," in name:
        raise InputError(f"a library's name is text without ':' or ',', not {name!r}")
    if name in RESERVED:
        raise InputError(f"the library name {name!r} is reserved")


def library_of(plugin: object) -> Library:
    """Reads a plugin that is given as an object, and names it after its package or its class."""
    if isinstance(plugin, Library):
        return plugin
    name = str(getattr(plugin, "__name__", type(plugin).__name__)).partition(".")[0]
    try:
        check_name(name)
        return read_plugin(name, plugin).completed()
    except Exception as error:
        raise InputError(f"cannot use {plugin!r} as a plugin: {describe(error)}") from error


def configured(library: Library, options: Mapping[str, Any]) -> Library:
    """Returns what a session gets that asks for the library with these options."""
    if library.hooks is None or not library.has("onnx_light_configure"):
        if options:
            raise InputError(
                f"the plugin {library.name!r} takes no options, and is given {', '.join(options)}"
            )
        return library
    try:
        plugin = library.hooks.onnx_light_configure(options=dict(options))
        return library if plugin is None else read_plugin(library.name, plugin).completed()
    except Exception as error:
        raise InputError(f"cannot configure the plugin {library.name!r}: {describe(error)}") from error
