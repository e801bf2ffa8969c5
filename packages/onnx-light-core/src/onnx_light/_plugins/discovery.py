"""Finding and loading plugins."""

from __future__ import annotations

import importlib
import inspect
import os
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import importlib_metadata
import pluggy

from .._base.errors import InputError, OnnxLightError, OnnxLightWarning, describe, suggest
from .._base.locks import ForkSafeLock
from .._contract.kernel import Kernel, as_kernels
from .._contract.libraries import BUILTIN, RESERVED
from .._contract.schema import Schema
from .._rewrite import Rewrite
from . import hookspecs

GLOBAL_GROUP, SESSION_GROUP = "onnx_light.kernels", "onnx_light.session_kernels"

_HOOKS = [name for name in vars(hookspecs) if name.startswith("onnx_light_")]


@dataclass(frozen=True)
class Library:
    """What one plugin's hooks returned."""

    name: str
    plugin: object = None
    priority: int = 0
    kernels: tuple[Kernel, ...] = ()
    schemas: tuple[Schema, ...] = ()
    rewrites: tuple[Rewrite, ...] = ()
    watches: bool = False
    """Whether it has a hook around a session's build or runs."""


def warn(message: str) -> None:
    """Warns at the line of the user's code that led here."""
    package, level = f"{Path(__file__).parents[1]}{os.sep}", 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_back is None or not frame.f_code.co_filename.startswith(package):
            break
        level += 1
    warnings.warn(message, OnnxLightWarning, stacklevel=level)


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


def _items(hook: pluggy.HookCaller, kind: type = object) -> tuple[Any, ...]:
    items: list[Any] = []
    for result in hook():
        if not isinstance(result, Iterable):
            raise InputError(f"{hook.name}() must return a list, not {result!r}")
        items += result
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"{hook.name}() returned {item!r}, which is no onnx_light.{kind.__name__}")
    return tuple(items)


def _takes_session(hook: pluggy.HookCaller) -> bool:
    return hook.spec is not None and "session" in hook.spec.argnames


def read_plugin(name: str, plugin: object) -> Library:
    """Calls the plugin's registry hooks, each once."""
    hook = _hooks_of(name, plugin)
    priority = next(iter(hook.onnx_light_priority()), 0)
    if not isinstance(priority, int):
        raise InputError(f"onnx_light_priority() must return an integer, not {priority!r}")
    return Library(
        name,
        plugin,
        priority,
        tuple(replace(kernel, library=name) for kernel in as_kernels(_items(hook.onnx_light_kernels))),
        _items(hook.onnx_light_schemas, Schema),
        _items(hook.onnx_light_rewrites, Rewrite),
        any(caller.get_hookimpls() for caller in vars(hook).values() if _takes_session(caller)),
    )


def _check_name(name: object) -> None:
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
        _check_name(name)
        return read_plugin(name, plugin)
    except Exception as error:
        raise InputError(f"cannot use {plugin!r} as a plugin: {describe(error)}") from error


def _being_imported(point: importlib_metadata.EntryPoint) -> bool:
    """A plugin may use the registry while it is imported, before it has defined its hooks."""
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == point.module
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )


class Plugins:
    """The plugins of this process. They are found at once and loaded at first use, as they import us."""

    def __init__(self) -> None:
        self.entry_points: dict[str, dict[str, importlib_metadata.EntryPoint]] = {
            GLOBAL_GROUP: {},
            SESSION_GROUP: {},
        }
        self.unusable: list[tuple[str, str]] = []
        """Entry points that cannot be read or whose name is taken, each with the reason."""
        self._find()
        self.disabled = {name.strip() for name in os.environ.get("ONNX_LIGHT_DISABLE_PLUGINS", "").split(",")}
        self.failures: dict[str, str] = {}
        """Why a plugin did not load."""
        self._pending = [name for name in self.entry_points[GLOBAL_GROUP] if name not in self.disabled]
        self._unreported = [entry for entry in self.unusable if entry[0] not in self.disabled]
        self._loading: set[str] = set()
        self._active: dict[str, Library] = {}
        self._optional: dict[str, Library] = {}
        self._builtin: Library | None = None
        self._lock = ForkSafeLock()

    def _find(self) -> None:
        """Reads one package at a time, so that damaged metadata in one does not stop the import."""
        found: dict[str, list[importlib_metadata.EntryPoint]] = {}
        for package in importlib_metadata.distributions():
            name = ""
            try:
                if "[onnx_light." in (package.read_text("entry_points.txt") or ""):
                    name = package.name.lower().replace("_", "-")
                    # Of two copies of a package, Python imports the first on the path.
                    if name not in found:
                        found[name] = []
                        found[name] = [p for p in package.entry_points if p.group in self.entry_points]
            except Exception as error:
                if name:
                    self.unusable.append((name, f"its entry points cannot be read: {describe(error)}"))
        owners: dict[tuple[str, str], str] = {}
        points = [(name, point) for name, own in found.items() for point in own]
        for name, point in sorted(points, key=lambda entry: (entry[1].name, entry[0])):
            owner = owners.setdefault((point.group, point.name), name)
            if self.entry_points[point.group].setdefault(point.name, point) is not point:
                self.unusable.append((point.name, f"{name} gives it a name that {owner} has taken"))

    def active(self) -> list[Library]:
        """Returns the libraries that every session has, in order of preference, the built-ins last."""
        with self._lock:
            self._builtin = self._builtin or read_plugin(
                BUILTIN, importlib.import_module(".._builtin", __package__)
            )
            for name in list(self._pending):
                self._load(name)
            while self._unreported:
                name, cause = self._unreported.pop(0)
                warn(f"the plugin {name!r} did not load and is skipped: {cause}")
            return [
                *sorted(self._active.values(), key=lambda found: (-found.priority, found.name)),
                self._builtin,
            ]

    def _load(self, name: str) -> None:
        point = self.entry_points[GLOBAL_GROUP][name]
        if name in self._loading or name not in self._pending:
            return
        self._loading.add(name)
        try:
            if _being_imported(point):
                return
            self.add(name, point.load())
        except (Exception, SystemExit) as error:
            self.failures[name] = describe(error)
            self._unreported.append((name, self.failures[name]))
        finally:
            self._loading.remove(name)
        self._pending.remove(name)

    def add(self, name: str, plugin: object) -> None:
        _check_name(name)
        with self._lock:
            if name not in self._active:
                self._active[name] = read_plugin(name, plugin)
            elif self._active[name].plugin is not plugin:
                raise InputError(f"another plugin is registered as {name!r}")

    def optional(self, name: str) -> Library:
        """Returns the session plugin that has this name."""
        points = self.entry_points[SESSION_GROUP]
        with self._lock:
            if name not in points:
                if name in self.entry_points[GLOBAL_GROUP]:
                    raise InputError(f"{name!r} is no session plugin: every session has it without asking")
                known = f" Installed: {', '.join(points)}." if points else " None is installed."
                raise InputError(f"there is no session plugin {name!r}.{suggest(name, points) or known}")
            if name in self.disabled:
                raise InputError(f"the plugin {name!r} is disabled by ONNX_LIGHT_DISABLE_PLUGINS")
            if name not in self._optional:
                try:
                    _check_name(name)
                    self._optional[name] = read_plugin(name, points[name].load())
                except (Exception, SystemExit) as error:
                    raise OnnxLightError(f"the plugin {name!r} did not load: {describe(error)}") from error
            return self._optional[name]


_plugins: Plugins | None = None


def discover() -> Plugins:
    """Reads the entry points anew and forgets what was loaded."""
    global _plugins
    _plugins = Plugins()
    return _plugins


def plugins() -> Plugins:
    return _plugins or discover()


def register_plugin(plugin: object, name: str) -> None:
    """Adds a module or object with hook implementations to later sessions, as its entry point would.

    Registering it again changes nothing.
    """
    plugins().add(name, plugin)
