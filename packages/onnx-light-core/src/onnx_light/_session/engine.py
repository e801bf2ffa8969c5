"""The plans of one model, and the running of them. The session, the state and the tools work through it."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from .._base.errors import InputError
from .._base.locks import ForkSafeLock
from .._base.pausing import collector_paused
from .._native import Control, DimensionsDiffer, StepFailed
from .._plan.builder import Builder, Interface, Variant
from .._plan.feeds import InitializersFed, ScalarsWidened, own
from .._plan.plan import Plan
from .settings import Settings

if TYPE_CHECKING:
    from .._cache.cache import PlanCache
    from .._ort.recorder import Recorder

StepObserver: TypeAlias = Callable[[Plan, int, list[Any], list[Any]], None]
"""It is called after each step with the plan, the step's index, its inputs and its outputs."""

BodyObserver: TypeAlias = Callable[[int, int, list[Any], list[Any]], None]
"""It is the same for subgraphs, with the plan's `native.id`. Index -1 announces a run, with its inputs."""

_RUN_HOOKS = [f"onnx_light_{name}" for name in ("before_run", "after_step", "after_run", "run_failed")]
_USUAL = Variant()
_MOST_FURTHER_PLANS = 8  # Each may hold packed weights of its own.


class Engine:
    """It builds the usual plan at once, and the others when a run first needs them."""

    def __init__(self, builder: Builder, settings: Settings, *, cached: bool = True) -> None:
        self.builder = builder
        self.settings = settings
        self.cache: PlanCache | None = None
        if cached and (folder := settings.cache_folder()):
            from .._cache.cache import PlanCache

            self.cache = PlanCache(folder, builder)
        self.plan, self.interface = self._make(Variant())
        self.further_plans: OrderedDict[Variant, Plan] = OrderedDict()
        """The least recently used is first."""
        self.output_names = [name for name, _ in self.interface.outputs]
        self.output_positions = {name: position for position, name in enumerate(self.output_names)}
        self.recorder: Recorder | None = None
        """While there is one, it receives the step times of every run."""
        hooks = self.hooks = builder.registry.hook
        self.has_run_hooks = any(getattr(hooks, name).get_hookimpls() for name in _RUN_HOOKS)
        self._building = ForkSafeLock()

    @property
    def threads(self) -> int:
        return self.builder.resources.threads

    def rebuilt(self, **changes: Any) -> Engine:
        """Returns an engine for the same model with some fields of its `Builder` replaced."""
        return Engine(replace(self.builder, **changes), self.settings, cached=False)

    def pickled_state(self, threads: int | None = None, *, nearby: bool = False) -> dict[str, Any]:
        """`Shipped` explains the arguments."""
        from .._pickling import pack

        settings = replace(self.settings, threads=threads or self.settings.threads)
        return pack(self.builder, vars(settings), self.plan.steps, nearby=nearby)

    def with_hooks(
        self, session: object, feeds: Mapping[str, Any], run: Callable[[StepObserver | None], list[Any]]
    ) -> list[Any]:
        """Calls `run` between the plugins' hooks. Nothing else in the engine calls them."""
        if not self.has_run_hooks:
            return run(None)
        hooks = self.hooks

        def on_step(plan: Plan, index: int, inputs: list[Any], outputs: list[Any]) -> None:
            hooks.onnx_light_after_step(
                session=session, step=plan.steps[index], inputs=inputs, outputs=outputs
            )

        hooks.onnx_light_before_run(session=session, feeds=feeds)
        try:
            outputs = run(on_step if hooks.onnx_light_after_step.get_hookimpls() else None)
        except Exception as error:
            hooks.onnx_light_run_failed(session=session, feeds=feeds, error=error)
            raise
        hooks.onnx_light_after_run(session=session, feeds=feeds, outputs=outputs)
        return outputs

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        *,
        control: Control | None = None,
        on_step: StepObserver | None = None,
    ) -> list[Any]:
        """Computes the named values of the main graph. None or an empty list names the model's outputs."""
        names = _checked_names(output_names) or tuple(self.output_names)
        if not all(name in self.output_positions for name in names):
            return self.execute(Variant(outputs=names), feeds, control=control, on_step=on_step)[1]
        outputs = self.execute(Variant(), feeds, control=control, on_step=on_step)[1]
        selected = [outputs[self.output_positions[name]] for name in names]
        if len(set(names)) < len(names):  # An output that is named twice must not be one array.
            return [own(output) for output in selected]
        return selected

    def execute(
        self,
        variant: Variant,
        feeds: Mapping[str, Any],
        *,
        control: Control | None = None,
        on_step: StepObserver | None = None,
        times: list[tuple[float, float]] | None = None,
        kept: Sequence[int] | None = None,
        on_body_step: BodyObserver | None = None,
        body_seconds: dict[int, list[float]] | None = None,
    ) -> tuple[Plan, list[Any]]:
        """Runs the plan that suits the feeds, and returns that plan and all its outputs.

        Args:
            control: Lets another thread stop the run.
            times: Receives the start and end of each step, in seconds. Such a run is left out of the profile.
            kept: The positions of the outputs to return as `StateTensor`, for a later run to read.
            body_seconds: Receives the total time of each step of each subgraph, by its plan's `native.id`.
        """
        recorder = self.recorder if times is None else None
        if recorder:
            times = []
        while True:
            plan = self.plan_for(variant)
            observer = functools.partial(on_step, plan) if on_step else None
            try:
                outputs = plan.native.run_with(
                    feeds, control, observer, times, kept, on_body_step, body_seconds
                )
            except StepFailed as failure:
                plan.reraise(failure)
            except DimensionsDiffer:
                variant = variant._replace(trust_names=False)
            except InitializersFed as fed:
                variant = variant._replace(overridden=variant.overridden | fed.names)
            except ScalarsWidened as fed:
                variant = variant._replace(any_shape=variant.any_shape | fed.names)
            else:
                if recorder and times:
                    recorder.add(plan.steps, times)
                return plan, outputs

    def plan_for(self, variant: Variant) -> Plan:
        if variant == _USUAL:
            return self.plan
        with contextlib.suppress(KeyError):  # Another thread may drop the plan at any time.
            self.further_plans.move_to_end(variant)
            return self.further_plans[variant]
        with self._building:
            if variant not in self.further_plans:
                if len(self.further_plans) >= _MOST_FURTHER_PLANS:
                    self.further_plans.popitem(last=False)
                self.further_plans[variant] = self._shortened(variant) or self._make(variant)[0]
            return self.further_plans[variant]

    def _shortened(self, variant: Variant) -> Plan | None:
        """Returns the plan for the last position, if it can be made out of one that is there."""
        whole = variant._replace(last_position=None)
        plan = self.plan if whole == _USUAL else self.further_plans.get(whole)
        if plan is None or variant.last_position is None:
            return None
        from .._plan.shortening import shortened

        with self.builder.naming_errors(), collector_paused():
            return shortened(plan, self.builder, variant.last_position)

    def _make(self, variant: Variant) -> tuple[Plan, Interface]:
        return self.cache.plan(variant) if self.cache else self.builder.build(variant)


def _checked_names(output_names: Sequence[str] | None) -> tuple[str, ...]:
    if output_names is None:
        return ()
    if isinstance(output_names, Iterable) and not isinstance(output_names, str):
        names = tuple(output_names)
        if all(isinstance(name, str) for name in names):
            return names
    raise InputError(f"output_names must be None or a list of names, not {output_names!r}")
