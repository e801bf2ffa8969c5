"""Finds a session's plans in the cache, and puts them there. A failure of the cache only costs a build."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from .._base.errors import ModelError, describe
from .._base.pausing import collector_paused
from .._plan.builder import Builder, Interface, Variant
from .._plan.plan import Plan
from . import folder
from .entry import Entry, EntryWriter, Uncacheable
from .key import digest_of, session_key
from .restoring import restore

if TYPE_CHECKING:
    from .storing import RememberingWeights

Built = tuple[Plan, Interface]


class PlanCache:
    """It serves one session, which asks for its usual plan first."""

    def __init__(self, path: Path, builder: Builder) -> None:
        self.status = ""
        """What became of the usual plan, for `explain`."""
        self._folder = path
        self._builder = builder
        self._limit = folder.size_limit()
        self._base: Entry | None = None

    def plan(self, variant: Variant) -> Built:
        if self.status and self._base is None:
            return self._builder.build(variant)
        built, status = self._find_or_build(variant)
        self.status = self.status or status
        return built

    def _find_or_build(self, variant: Variant) -> tuple[Built, str]:
        try:
            key = self._key(variant)
        except (Uncacheable, OSError) as error:
            return self._builder.build(variant), f"not stored, because {_reason(error)}"
        for candidate in key, self._with_location(key):
            if built := self._found(candidate):
                return built, f"loaded from {folder.entry_path(self._folder, candidate)}"
        return self._build_and_store(variant)

    def _key(self, variant: Variant) -> str:
        if os.name != "posix":
            raise Uncacheable("the cache does not work on this operating system")
        if self._base is None:
            with self._builder.naming_errors():
                return session_key(self._builder)
        fields = [sorted(field) if isinstance(field, frozenset) else field for field in variant]
        return digest_of(self._base.digest, fields)

    def _with_location(self, key: str) -> str:
        """Models that differ only in their external data must not keep replacing each other's entry."""
        return digest_of(key, str(self._builder.source.external.folder))

    def _found(self, key: str) -> Built | None:
        path = folder.entry_path(self._folder, key)
        try:
            built = self._restore(path, key)
        except Exception:  # Whatever is wrong with the file, a build does not need it.
            return None
        folder.mark_used(path)
        return built

    def _restore(self, path: Path, key: str) -> Built:
        with collector_paused():
            entry = Entry(path, key, self._base)
            entry.check(meanwhile=lambda: self._check_external_data(entry))
            built = restore(entry, self._builder)
        self._base = self._base or entry
        return built

    def _check_external_data(self, entry: Entry) -> None:
        for location, digest in entry.manifest["external"].items():
            if self._builder.source.external_digest(location) != digest:
                raise Uncacheable(f"it was made from another {location!r}")

    def _build_and_store(self, variant: Variant) -> tuple[Built, str]:
        from .storing import RememberingWeights

        weights = RememberingWeights(self._builder.weights)
        built = self._builder.build(variant, weights)
        try:
            return self._store(variant, built, weights)
        except ModelError:  # Its files have changed since it was built, which that plan does not mind.
            return built, "not stored, because the model changed meanwhile"
        except Exception as error:
            return built, f"not stored, because {_reason(error)}"

    def _store(self, variant: Variant, built: Built, weights: RememberingWeights) -> tuple[Built, str]:
        """Returns the plan as it is restored, whose weights other processes share."""
        from .storing import PlanDescriber, describe_interface

        source, (plan, interface) = self._builder.source, built
        key = self._key(variant)  # A plugin that failed in the build is no longer part of it.
        external = {location: source.external_digest(location) for location in source.external.opened}
        if external:
            key = self._with_location(key)
        path = folder.entry_path(self._folder, key)
        with folder.draft(self._folder, key) as (draft, file):
            writer = EntryWriter(file, key, self._base, self._limit)
            with source.reading():
                manifest = PlanDescriber(writer, self._builder.registry, weights.constants).describe(plan)
            described = describe_interface(interface)
            writer.finish({**manifest, "interface": described, "external": external, "model": str(source)})
            try:
                os.link(draft, path)  # Of several writers the first wins, so that all map the same file.
            except OSError:  # There is an entry by now, or an unusable one, or the file system has no links.
                if found := self._found(key):
                    return found, f"loaded from {path}"
                draft.replace(path)
        try:
            restored = self._restore(path, key)
        except Exception:
            with contextlib.suppress(OSError):
                path.unlink()
            raise
        with contextlib.suppress(OSError):
            folder.trim(self._folder, self._limit)
        return restored, f"stored in {path}"


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"of the error {error.strerror!r}" + (f" on {error.filename}" if error.filename else "")
    return str(error) if isinstance(error, Uncacheable) else f"of {describe(error)}"
