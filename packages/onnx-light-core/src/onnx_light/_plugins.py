"""Finding and loading plugins."""

from __future__ import annotations

import importlib
import os
import threading
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import importlib_metadata
import pluggy

from . import _hookspecs
from ._errors import InputError, OnnxLightError, OnnxLightWarning, describe, suggest
from ._kernel import Kernel, as_kernel
from ._rewrite import Rewrite
from ._schema import Schema

GLOBAL_GROUP, SESSION_GROUP = "onnx_light.kernels", "onnx_light.session_kernels"
BUILTIN, REFERENCE, USER, SESSION = "onnx_light", "onnx_reference", "user", "session"


@dataclass(frozen=True)
class Library:
    """What one plugin's hooks returned."""

    name: str
    plugin: object = None
    priority: int = 0
    kernels: tuple[Kernel, ...] = ()
    schemas: tuple[Schema, ...] = ()
    rewrites: tuple[Rewrite, ...] = ()


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("onnx_light")
    manager.add_hookspecs(_hookspecs)
    return manager


def _all_of(kind: type, items: Iterable[Any]) -> tuple[Any, ...]:
    found = tuple(items)
    for item in found:
        if not isinstance(item, kind):
            raise InputError(f"expected an onnx_light.{kind.__name__}, got {item!r}")
    return found


def read_plugin(name: str, plugin: object) -> Library:
    """Calls the plugin's registry hooks, each once."""
    manager = new_manager()
    manager.register(plugin, name)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        raise InputError("it implements no hook: mark onnx_light_kernels() with @onnx_light.hookimpl")
    hook = manager.hook
    return Library(
        name,
        plugin,
        int(next(iter(hook.onnx_light_priority()), 0)),
        tuple(
            replace(as_kernel(item), library=name) for found in hook.onnx_light_kernels() for item in found
        ),
        _all_of(Schema, (item for found in hook.onnx_light_schemas() for item in found)),
        _all_of(Rewrite, (item for found in hook.onnx_light_rewrites() for item in found)),
    )


class Plugins:
    """The plugins of this process. They are found at once and loaded at first use, as they import us."""

    def __init__(self) -> None:
        found = importlib_metadata.entry_points()
        self.entry_points = {
            group: {
                point.name: point
                for point in sorted(found.select(group=group), key=lambda p: (p.name, p.value))
            }
            for group in (GLOBAL_GROUP, SESSION_GROUP)
        }
        self.disabled = {name.strip() for name in os.environ.get("ONNX_LIGHT_DISABLE_PLUGINS", "").split(",")}
        self.failures: dict[str, str] = {}
        """Why a plugin did not load."""
        self._pending = [name for name in self.entry_points[GLOBAL_GROUP] if name not in self.disabled]
        self._active: dict[str, Library] = {}
        self._optional: dict[str, Library] = {}
        self._builtin: Library | None = None
        self._lock = threading.RLock()

    def active(self) -> list[Library]:
        """Those that every session has, in order of preference; the built-ins are last."""
        with self._lock:
            self._builtin = self._builtin or read_plugin(
                BUILTIN, importlib.import_module("._builtin", __package__)
            )
            while self._pending:
                name = self._pending.pop(0)
                try:
                    self.add(name, self.entry_points[GLOBAL_GROUP][name].load())
                except (Exception, SystemExit) as error:
                    self.failures[name] = describe(error)
                    message = f"the plugin {name!r} did not load and is skipped: {self.failures[name]}"
                    warnings.warn(message, OnnxLightWarning, stacklevel=2)
            return [
                *sorted(self._active.values(), key=lambda found: (-found.priority, found.name)),
                self._builtin,
            ]

    def add(self, name: str, plugin: object) -> None:
        with self._lock:
            if name in (BUILTIN, REFERENCE, USER, SESSION):
                raise InputError(f"the library name {name!r} is reserved")
            if name not in self._active:
                self._active[name] = read_plugin(name, plugin)
            elif self._active[name].plugin is not plugin:
                raise InputError(f"another plugin is registered as {name!r}")

    def optional(self, name: str) -> Library:
        """One that a session asks for by name."""
        points = self.entry_points[SESSION_GROUP]
        with self._lock:
            if name not in points:
                known = f" Installed: {', '.join(points)}." if points else " None is installed."
                raise InputError(f"there is no session plugin {name!r}.{suggest(name, points) or known}")
            if name in self.disabled:
                raise InputError(f"the plugin {name!r} is disabled by ONNX_LIGHT_DISABLE_PLUGINS")
            if name not in self._optional:
                try:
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
