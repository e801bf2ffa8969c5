"""InferenceSession."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from .._base.errors import InputError, describe
from .._base.threads import ForkSafeLock, default_threads
from .._choose.tuned_values import ActiveValues
from .._contract.kernel import Kernel
from .._limits import Limits
from .._native import Control, DimensionsDiffer, Resources, StepFailed
from .._ort.environment import Providers, check_providers
from .._ort.methods import OrtMethods, snapshot
from .._ort.options import GraphOptimizationLevel, RunOptions, SessionOptions
from .._ort.recorder import Recorder
from .._plan.build import Builder, Variant
from .._plan.feeds import InitializersFed, own
from .._plan.plan import Plan, Step
from .._plugins.registry import Registry
from .state import State

if TYPE_CHECKING:
    from .._load import ModelLike, Source

PRECISIONS = ("float32", "bfloat16")
_MOST_PLANS = 8  # besides the first; each may hold packed weights of its own


@dataclass(frozen=True)
class Settings:
    """A session's arguments, checked. Pickles hold these fields by name: a new one needs a default."""

    options: SessionOptions
    threads: int | None
    plugins: Sequence[object]
    libraries: Sequence[str] | None
    optimize: bool
    precision: str
    memory_limit: int
    limits: Limits


def _kept(names: Any) -> Any:
    """A copy that can be read again. What is no list of names is left for the registry to refuse."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else names


def _count(name: str, value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}")
    return operator.index(value)


class InferenceSession(OrtMethods):
    """A model, ready to run from any number of threads. It pickles, with its options and Python kernels.

    Args:
        model: A path, bytes or an `onnx.ModelProto`.
        sess_options: As in onnxruntime.
        providers: As in onnxruntime. If any are given, "CPUExecutionProvider" must be among them.
        threads: By default as in `sess_options`, or else the cores that this process may use.
        kernels: For this session only; they win over everything.
        plugins: For this session only: names of `onnx_light.session_kernels` entry points, or plugin objects.
        libraries: The only libraries to use, in order of preference.
        optimize: False turns folding and fusion off.
        precision: "bfloat16" lets matrix products round their operands, where the processor is faster so.
        memory_limit: The most bytes that the tensors of its runs may take at once, weights aside.
        limits: Bounds on what loading the model may take.
        path_or_bytes: onnxruntime's name for `model`.
        provider_options, disabled_optimizers: onnxruntime's; they have no effect.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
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
        path_or_bytes: ModelLike | None = None,
        disabled_optimizers: Iterable[str] | None = None,
    ) -> None:
        from .._load import Source

        given = path_or_bytes if model is None else model
        if given is None or (model is not None and path_or_bytes is not None):
            raise InputError("give one model: a path, bytes or an onnx.ModelProto")
        check_providers(providers)
        options = snapshot(sess_options)
        if threads is None and options.intra_op_num_threads != 0:
            threads = _count("intra_op_num_threads", options.intra_op_num_threads)
        if precision not in PRECISIONS:
            raise InputError(f"precision must be {' or '.join(map(repr, PRECISIONS))}, not {precision!r}")
        if not (limits is None or isinstance(limits, Limits)):
            raise InputError(f"limits must be an onnx_light.Limits, not {limits!r}")
        settings = Settings(
            options,
            None if threads is None else min(_count("threads", threads), 256),
            _kept(plugins or ()),
            _kept(libraries),
            bool(optimize) and options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            precision,
            0 if memory_limit is None else min(_count("memory_limit", memory_limit), 2**62),
            limits or Limits(),
        )
        registry = Registry(kernels or (), settings.plugins, settings.libraries)
        self._open(Source.of(given), registry, settings)

    def _open(self, source: Source, registry: Registry, settings: Settings) -> None:
        self._settings, self._options = settings, settings.options
        self._threads = settings.threads or default_threads()
        if self._options.enable_profiling:
            self._recorder = Recorder(self._options.profile_file_prefix)
        resources = Resources(self._threads, settings.memory_limit)
        tuned = ActiveValues(self._threads)
        self._start(
            Builder(
                source, registry, resources, tuned, settings.optimize, settings.precision, settings.limits
            )
        )

    def _start(self, builder: Builder) -> None:
        self._builder = builder
        self._plan, self._interface = builder.build(Variant())
        self._plans: dict[Variant, Plan] = {}
        self._building = ForkSafeLock()
        self._output_names = [name for name, _ in self._interface.outputs]
        self._positions = {name: position for position, name in enumerate(self._output_names)}
        hook = builder.registry.hook
        self._hooked = bool(
            hook.onnx_light_before_run.get_hookimpls() or hook.onnx_light_after_run.get_hookimpls()
        )
        self._watched = self._hooked or self._recorder is not None
        hook.onnx_light_session_built(session=self)

    def __copy__(self) -> Self:
        """Shares the plans, which going through `__getstate__` would build again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        from .._pickling import pack

        return pack(self._builder, vars(self._settings), self._plan.steps)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        from .._pickling import unpack, warn_of_missing

        source, kernels, registered, fields = unpack(state)
        settings = Settings(**fields)
        registry = Registry(kernels, settings.plugins, settings.libraries, registered)
        self._open(source, registry, settings)
        warn_of_missing(state, self._builder)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named values, or with None the model's outputs. The results belong to the caller.

        Any value of the main graph may be named. One that is no output takes a second plan, which is kept.
        """
        if (
            run_options is None
            and not self._watched
            and (
                output_names is None
                or (output_names.__class__ is list and output_names == self._output_names)
            )
        ):
            try:
                return self._plan.native.run(input_feed)
            except StepFailed as failure:
                self._plan.reraise(failure)
            except (DimensionsDiffer, InitializersFed):
                pass
        if not (run_options is None or isinstance(run_options, RunOptions)):
            raise InputError(f"run_options must be an onnx_light.RunOptions, not {run_options!r}")
        control = run_options and run_options._control
        if not self._hooked:
            return self._run(output_names, input_feed, control=control)
        hook = self._builder.registry.hook
        hook.onnx_light_before_run(session=self, feeds=input_feed)
        outputs = self._run(output_names, input_feed, control=control)
        hook.onnx_light_after_run(session=self, feeds=input_feed, outputs=outputs)
        return outputs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, "" or the error's text)`."""

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, problem = [], describe(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    def state(self, pairs: Mapping[str, str] | None = None, *, last_logits: bool = False) -> State:
        """A series of runs in which outputs come back as inputs, such as a key-value cache."""
        return State(self, pairs, last_logits=last_logits)

    def explain(self) -> list[Step]:
        """The steps of the plan, in running order."""
        return list(self._plan.steps)

    def _run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any], **extras: Any) -> list[Any]:
        listed = isinstance(output_names, Iterable) and not isinstance(output_names, str)
        names = (tuple(output_names or ()) if listed else ()) or tuple(self._output_names)
        if output_names is not None and not (listed and all(isinstance(name, str) for name in names)):
            raise InputError(f"output_names must be None or a list of names, not {output_names!r}")
        declared = all(name in self._positions for name in names)
        outputs = self._execute(Variant(None if declared else names), feeds, **extras)[1]
        if not declared:
            return outputs
        selected = [outputs[self._positions[name]] for name in names]
        return selected if len(set(names)) == len(names) else list(map(own, selected))

    def _execute(
        self,
        variant: Variant,
        feeds: Mapping[str, Any],
        control: Control | None = None,
        on_step: Callable[[Plan, int, list[Any], list[Any]], None] | None = None,
        times: list[tuple[float, float]] | None = None,
        kept: Sequence[int] | None = None,
    ) -> tuple[Plan, list[Any]]:
        """Runs the plan that suits the feeds. The last four arguments are those of `Plan.run_with`."""
        recorder = self._recorder if times is None else None
        stamps = [] if recorder else times
        while True:
            plan = self._plan_for(variant)
            try:
                observer = on_step and functools.partial(on_step, plan)
                outputs = plan.native.run_with(feeds, control, observer, stamps, kept)
                if recorder and stamps:
                    recorder.add(plan.steps, stamps)
                return plan, outputs
            except StepFailed as failure:
                plan.reraise(failure)
            except DimensionsDiffer:
                variant = replace(variant, trust_names=False)
            except InitializersFed as fed:
                variant = replace(variant, overridden=variant.overridden | fed.names)

    def _plan_for(self, variant: Variant) -> Plan:
        plan = self._plan if variant == Variant() else self._plans.get(variant)
        if plan is not None:
            return plan
        with self._building:
            if variant not in self._plans:
                if len(self._plans) >= _MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
                self._plans[variant] = self._builder.build(variant)[0]
            return self._plans[variant]
