"""Finding and loading plugins."""

from __future__ import annotations

import importlib
import os
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from .._base.errors import InputError, OnnxLightError, OnnxLightWarning, describe, suggest
from .._base.locks import ForkSafeLock
from .._contract.libraries import BUILTIN
from .entry_points import EntryPoint, packages_with_plugins
from .library import Library, check_name, read_plugin

GLOBAL_GROUP, SESSION_GROUP = "onnx_light.kernels", "onnx_light.session_kernels"


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def warn(message: str) -> None:
    """Warns at the line of the user's code that led here."""
    package, level = f"{Path(__file__).parents[1]}{os.sep}", 1
    for frame in _callers():
        if frame.f_back is None or not frame.f_code.co_filename.startswith(package):
            break
        level += 1
    warnings.warn(message, OnnxLightWarning, stacklevel=level)


def _being_imported(point: EntryPoint) -> bool:
    """A plugin may use the registry while it is imported, before it has defined its hooks."""
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == point.module
        for frame in _callers()
    )


class Plugins:
    """The plugins of this process. They are found at once and loaded at first use, as they import us."""

    def __init__(self) -> None:
        self.entry_points: dict[str, dict[str, EntryPoint]] = {
            GLOBAL_GROUP: {},
            SESSION_GROUP: {},
        }
        self.unusable: list[tuple[str, str]] = []
        """Entry points that cannot be read or whose name is taken, each with the reason."""
        self.found_ns = time.time_ns()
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
        found: dict[str, list[EntryPoint]] = {}
        for package in packages_with_plugins():
            if package.name in found:  # Of two copies of a package, Python imports the first on the path.
                continue
            found[package.name] = []
            try:
                found[package.name] = [p for p in package.entry_points() if p.group in self.entry_points]
            except (OSError, ValueError) as error:
                self.unusable.append((package.name, f"its entry points cannot be read: {describe(error)}"))
        owners: dict[tuple[str, str], str] = {}
        points = [(name, point) for name, own in found.items() for point in own]
        for name, point in sorted(points, key=lambda entry: (entry[1].name, entry[0])):
            owner = owners.setdefault((point.group, point.name), name)
            if self.entry_points[point.group].setdefault(point.name, point) is not point:
                self.unusable.append((point.name, f"{name} gives it a name that {owner} has taken"))

    def active(self, *, complete: bool = True) -> list[Library]:
        """Returns the libraries that every session has, in order of preference, the built-ins last.

        Unless `complete`, they may lack their schemas and rewrites.
        """
        with self._lock:
            self._builtin = self._builtin or read_plugin(
                BUILTIN, importlib.import_module(".._builtin", __package__)
            )
            for name in list(self._pending):
                self._load(name)
            if complete:
                self._builtin = self._builtin.completed()
                for name in list(self._active):
                    self._complete(name)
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
            self.add(name, point.load(), complete=False)
        except (Exception, SystemExit) as error:
            self._fail(name, error)
        finally:
            self._loading.remove(name)
        self._pending.remove(name)

    def _complete(self, name: str) -> None:
        if name not in self._active or not self._active[name].unread:
            return
        library = self._active.pop(name)  # Its hooks may use the registry, which does not have it meanwhile.
        try:
            self._active[name] = library.completed()
        except (Exception, SystemExit) as error:
            self._fail(name, error)
        except BaseException:
            self._active[name] = library
            raise

    def _fail(self, name: str, error: BaseException) -> None:
        self.failures[name] = describe(error)
        self._unreported.append((name, self.failures[name]))

    def add(self, name: str, plugin: object, *, complete: bool = True) -> None:
        check_name(name)
        with self._lock:
            if name not in self._active:
                library = read_plugin(name, plugin)
                self._active[name] = library.completed() if complete else library
            elif self._active[name].plugin is not plugin:
                raise InputError(f"another plugin is registered as {name!r}")

    def entry_point_of(self, library: Library) -> EntryPoint | None:
        """Returns None unless the library was loaded through an entry point."""
        for group, loaded in (GLOBAL_GROUP, self._active), (SESSION_GROUP, self._optional):
            point = self.entry_points[group].get(library.name)
            is_loaded = point and library.name in loaded and point.module in sys.modules
            if point and is_loaded and point.load() is library.plugin:
                return point
        return None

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
                    check_name(name)
                    self._optional[name] = read_plugin(name, points[name].load()).completed()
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
