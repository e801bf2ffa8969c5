"""A session's arguments, checked, and the builder of plans that they describe."""

from __future__ import annotations

import numbers
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.cores import default_threads, usable_processors
from .._base.errors import InputError
from .._choose.tuned_values import ActiveValues
from .._contract.kernel import CPU, Kernel, device_number
from .._limits import Limits
from .._native import Resources, set_usable_processors
from .._ort.config_entries import effects_of
from .._ort.environment import Providers, check_providers, warn
from .._ort.options import GraphOptimizationLevel, SessionOptions, overrides_of, snapshot
from .._plan.builder import Builder
from .._plugins.registry import Registry

if TYPE_CHECKING:
    from .._load import ModelLike, Source

PLAN_CACHE_VARIABLE = "ONNX_LIGHT_PLAN_CACHE"
PRECISIONS = ("float32", "bfloat16")
_MOST_THREADS = 256  # This is kMaxThreads in thread_pool.h.
_LARGEST_MEMORY_LIMIT = 2**62  # The native pool adds sizes to it, which must not overflow.


@dataclass(frozen=True, eq=False, repr=False)
class Settings:
    """Pickles hold these fields by name, so a new one needs a default."""

    options: SessionOptions
    threads: int | None
    """None stands for the cores of whichever process runs the session."""
    plugins: Sequence[object]
    libraries: Sequence[str] | None
    optimize: bool
    precision: str
    memory_limit: int
    """In bytes. 0 means no limit."""
    limits: Limits
    flush_denormals: bool = False
    device: int = CPU
    skip_padding: bool | None = None
    plan_cache: str | None = None
    """An absolute path. With None the environment decides, in whichever process runs the session."""

    def cache_folder(self) -> Path | None:
        given = os.environ.get(PLAN_CACHE_VARIABLE, "") if self.plan_cache is None else self.plan_cache
        return Path(cache_folder(given)) if given else None

    def builder(self, source: Source, registry: Registry) -> Builder:
        set_usable_processors(usable_processors())
        threads = self.threads or default_threads()
        return Builder(
            source=source.with_overrides(overrides_of(self.options)),
            registry=registry,
            resources=Resources(threads, self.memory_limit, self.flush_denormals),
            tuned=ActiveValues(threads),
            optimize=self.optimize,
            precision=self.precision,
            limits=self.limits,
            skip_padding=self.skip_padding,
        )


def configure(
    model: ModelLike,
    sess_options: SessionOptions | None = None,
    providers: Providers | None = None,
    provider_options: Sequence[Mapping[Any, Any]] | None = None,
    *,
    threads: int | None = None,
    kernels: Iterable[Kernel | type] | None = None,
    plugins: Iterable[object] | None = None,
    libraries: Sequence[str] | None = None,
    optimize: bool = True,
    precision: str = "float32",
    memory_limit: int | None = None,
    limits: Limits | None = None,
    device: str | int = "CPU",
    skip_padding: bool | None = None,
    plan_cache: str | os.PathLike[str] | None = None,
    disabled_optimizers: Iterable[str] | None = None,
) -> tuple[Builder, Settings]:
    """Checks the arguments of `InferenceSession` and opens the model, but builds no plan."""
    from .._load import open_source

    check_providers(providers)
    options = snapshot(sess_options)
    effects = effects_of(options.config_entries())
    if threads is not None:
        threads = positive_integer("threads", threads)
    elif isinstance(options.intra_op_num_threads, numbers.Integral) and options.intra_op_num_threads < 0:
        warn(f"intra_op_num_threads is {options.intra_op_num_threads}, so the default number is used")
    elif options.intra_op_num_threads != 0:
        threads = positive_integer("intra_op_num_threads", options.intra_op_num_threads)
    if memory_limit is not None:
        memory_limit = min(positive_integer("memory_limit", memory_limit), _LARGEST_MEMORY_LIMIT)
    if not (skip_padding is None or isinstance(skip_padding, bool)):
        raise InputError(f"skip_padding must be True, False or None, not {skip_padding!r}")
    if precision not in PRECISIONS:
        raise InputError(f"precision must be {' or '.join(map(repr, PRECISIONS))}, not {precision!r}")
    if not (limits is None or isinstance(limits, Limits)):
        raise InputError(f"limits must be an onnx_light.Limits, not {limits!r}")
    if options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL or not effects.optimize:
        optimize = False
    settings = Settings(
        options=options,
        threads=min(threads or effects.threads, _MOST_THREADS) or None,
        plugins=_as_tuple(plugins or ()),
        libraries=_as_tuple(libraries),
        optimize=bool(optimize),
        precision=precision,
        memory_limit=memory_limit or 0,
        limits=limits or Limits(),
        flush_denormals=effects.flush_denormals,
        device=device_number(device),
        skip_padding=skip_padding,
        plan_cache=None if plan_cache is None else cache_folder(plan_cache),
    )
    registry = Registry(kernels or (), settings.plugins, settings.libraries, device=settings.device)
    return settings.builder(open_source(model, effects.external_folder), registry), settings


def cache_folder(given: object) -> str:
    """Returns the absolute path of a plan cache. An empty one stays empty, and turns the cache off."""
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise InputError(f"plan_cache must be the path of a folder, not {given!r}")
    return os.path.abspath(os.path.expanduser(os.fsdecode(given))) if given else ""


def _as_tuple(items: Any) -> Any:
    """Copies an iterable so that it can be read again. Anything else is left for the registry to refuse."""
    if isinstance(items, Iterable) and not isinstance(items, str):
        return tuple(items)
    return items


def positive_integer(name: str, value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}")
    return operator.index(value)
