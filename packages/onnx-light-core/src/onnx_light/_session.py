"""InferenceSession."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from . import _native
from ._build import Builder, Variant
from ._errors import InputError
from ._feeds import InitializersFed, own
from ._graph import ValueType
from ._kernel import Kernel
from ._limits import Limits
from ._plan import Plan, Step
from ._registry import Registry
from ._threads import default_threads
from ._tuning import ActiveValues

if TYPE_CHECKING:
    from ._load import ModelLike

PRECISIONS = ("float32", "bfloat16")
_MOST_PLANS = 8  # besides the first; each holds its own packed weights


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]

    @classmethod
    def _of(cls, name: str, declared: ValueType) -> NodeArg:
        return cls(name, str(declared), list(declared.shape or ()))


def _count(name: str, value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}")
    return operator.index(value)


class InferenceSession:
    """A model, ready to run from any number of threads.

    Args:
        model: A path, bytes or an `onnx.ModelProto`.
        threads: By default the cores that this process may use.
        kernels: For this session only; they win over everything.
        plugins: Names of `onnx_light.session_kernels` entry points to use in this session.
        libraries: The only libraries to use, in order of preference.
        optimize: False turns folding and fusion off.
        precision: "bfloat16" lets matrix products round their operands, where the processor is faster so.
        memory_limit: The most bytes that the tensors of its runs may take at once, weights aside.
        limits: Bounds on what loading the model may take.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        threads: int | None = None,
        kernels: Iterable[Kernel | type] | None = None,
        plugins: Iterable[str] | None = None,
        libraries: Sequence[str] | None = None,
        optimize: bool = True,
        precision: str = "float32",
        memory_limit: int | None = None,
        limits: Limits | None = None,
    ) -> None:
        from ._load import Source

        self._threads = default_threads() if threads is None else min(_count("threads", threads), 256)
        registry = Registry(kernels or (), plugins or (), libraries)
        if precision not in PRECISIONS:
            raise InputError(f"precision must be {' or '.join(map(repr, PRECISIONS))}, not {precision!r}")
        most = 0 if memory_limit is None else min(_count("memory_limit", memory_limit), 2**62)
        resources = _native.Resources(self._threads, most)
        self._start(
            Builder(
                Source.of(model),
                registry,
                resources,
                ActiveValues(self._threads),
                optimize,
                precision,
                limits or Limits(),
            )
        )

    def _start(self, builder: Builder) -> None:
        self._builder = builder
        self._plan, self._interface = builder.build(Variant())
        self._plans: dict[Variant, Plan] = {}
        self._building = threading.Lock()
        self._output_names = [name for name, _ in self._interface.outputs]
        self._positions = {name: position for position, name in enumerate(self._output_names)}
        hook = builder.registry.hook
        self._hooked = bool(
            hook.onnx_light_before_run.get_hookimpls() or hook.onnx_light_after_run.get_hookimpls()
        )
        hook.onnx_light_session_built(session=self)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Computes the named values, or with None the model's outputs. The results belong to the caller.

        Any value of the main graph may be named. One that is no output takes a second plan, which is kept.
        """
        if not self._hooked and (
            output_names is None or (output_names.__class__ is list and output_names == self._output_names)
        ):
            try:
                return self._plan.native.run(input_feed)
            except _native.StepFailed as failure:
                self._plan.reraise(failure)
            except (_native.DimensionsDiffer, InitializersFed):
                pass
        if not self._hooked:
            return self._run(output_names, input_feed)
        hook = self._builder.registry.hook
        hook.onnx_light_before_run(session=self, feeds=input_feed)
        outputs = self._run(output_names, input_feed)
        hook.onnx_light_after_run(session=self, feeds=input_feed, outputs=outputs)
        return outputs

    def explain(self) -> list[Step]:
        """The steps of the plan, in running order."""
        return list(self._plan.steps)

    def get_inputs(self) -> list[NodeArg]:
        """Those without an initializer."""
        return [NodeArg._of(*entry) for entry in self._interface.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg._of(*entry) for entry in self._interface.outputs]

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
        control: _native.Control | None = None,
        on_step: Callable[[Plan, int, list[Any], list[Any]], None] | None = None,
        times: list[tuple[float, float]] | None = None,
        kept: Sequence[int] | None = None,
    ) -> tuple[Plan, list[Any]]:
        """Runs the plan that suits the feeds. The last four arguments are those of `Plan.run_with`."""
        while True:
            plan = self._plan_for(variant)
            try:
                observer = on_step and functools.partial(on_step, plan)
                return plan, plan.native.run_with(feeds, control, observer, times, kept)
            except _native.StepFailed as failure:
                plan.reraise(failure)
            except _native.DimensionsDiffer:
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
