"""Turns a kernel's workloads into one-node models that run it with any values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ... import _native
from ..._base.dtypes import Array, DType
from ..._base.errors import KernelError, OnnxLightError
from ..._choose.tuning_keys import Tunable, Values
from ..._contract.kernel import Kernel
from ..._contract.libraries import SESSION
from ..._contract.tuning import Workload
from ..._limits import Limits
from ..._load import Source
from ..._plan.builder import Builder, Variant
from ..._plugins.discovery import SESSION_GROUP, plugins
from ..._plugins.registry import Registry
from .. import timer
from ..comparer import difference
from .checking import Rounding, overwrite

Run = Callable[[], list[Any]]


def _random(shape: Sequence[int], dtype: DType, random: np.random.Generator) -> Array:
    """The values are positive, so that Log and Div take them, and sums can be checked closely."""
    if dtype == DType.STRING:
        return np.full(shape, "text", object)
    if dtype == DType.BOOL:
        return np.asarray(random.integers(0, 2, shape, np.uint8)).astype(bool)
    if "INT" in dtype.name:
        largest = 1 if dtype == DType.INT2 else 3
        return np.asarray(random.integers(1, largest + 1, shape, np.uint8)).astype(dtype.numpy)
    array = np.asarray(random.random(shape, np.float32))
    array *= 0.5
    array += 0.5
    return array.astype(dtype.numpy, copy=False)


def _opsets(kernel: Kernel) -> list[int]:
    """Returns the opsets to try, in order: a workload may use an attribute that later became an input."""
    newest = kernel.until or (kernel.since if kernel.domain else onnx.defs.onnx_opset_version())
    return list(dict.fromkeys([max(newest, kernel.since), kernel.since]))


def _model(kernel: Kernel, opset: int, workload: Workload, inputs: dict[str, Array]) -> Source:
    constant = {name for index, name in enumerate(inputs) if index in workload.constants}
    try:
        node = helper.make_node(kernel.op_type, list(inputs), ["y"], domain=kernel.domain)
        for name, value in workload.attributes.items():
            stored = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(helper.make_attribute(name, stored))
    except (TypeError, ValueError, AttributeError) as error:
        raise KernelError(f"its attributes are not ONNX attributes: {error}") from None
    graph = helper.make_graph(
        [node],
        "workload",
        [
            helper.make_tensor_value_info(name, DType.of(array.dtype), array.shape)
            for name, array in inputs.items()
            if name not in constant
        ],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(array, name) for name, array in inputs.items() if name in constant],
    )
    opsets = {"": onnx.defs.onnx_opset_version(), kernel.domain: opset}
    return Source(helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()]))


def registry_for(kernel: Kernel) -> Registry:
    """Returns a registry in which the kernel comes first, with the operator schemas of its library."""
    optional = kernel.library in plugins().entry_points[SESSION_GROUP]
    return Registry([kernel], [kernel.library] if optional else [], [kernel.library])


def label(workload: Workload) -> str:
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in workload.inputs)


def input_bytes(workload: Workload, dtype: DType) -> list[int]:
    return [math.prod(shape) * dtype.numpy.itemsize for shape in workload.inputs]


@dataclass
class Case:
    """One workload, with what the kernel's defaults compute for it."""

    tunable: Tunable
    builder: Builder
    feeds: dict[str, Array]
    expected: Any = None
    seconds: float = 0
    """The time of the fastest run so far."""

    @classmethod
    def make(
        cls, tunable: Tunable, workload: Workload, registry: Registry, resources: _native.Resources
    ) -> Case:
        """Raises an OnnxLightError if the kernel declines the workload or fails on it."""
        random = np.random.default_rng(0)
        inputs = {f"x{i}": _random(shape, tunable.dtype, random) for i, shape in enumerate(workload.inputs)}
        feeds = {name: x for i, (name, x) in enumerate(inputs.items()) if i not in workload.constants}
        failures = []
        for opset in _opsets(tunable.kernel):
            try:
                source = _model(tunable.kernel, opset, workload, inputs)
                builder = Builder(source, registry, resources, _defaults, False, "float32", Limits())
                case = cls(tunable, builder, feeds)
                run = case._plan(tunable.defaults)
                start = timer.clock()
                case.expected = run()
                case.seconds = timer.clock() - start
                return case
            except OnnxLightError as error:
                failures.append(error)
        raise failures[0]

    def _plan(self, values: Values) -> Run:
        def tuned(kernel: Kernel, dtype: DType) -> Values:
            return dict(values) if kernel.library == SESSION else _defaults(kernel, dtype)

        plan = replace(self.builder, tuned=tuned).build(Variant())[0]
        if plan.choices[0].kernel.library != SESSION:
            raise KernelError(plan.choices[0].declined[0].partition(" ")[2])

        def run() -> list[Any]:
            try:
                return plan.native.run(self.feeds)
            except _native.StepFailed as failure:
                plan.reraise(failure)

        return run

    def checked(self, values: Values) -> Run:
        """Raises an OnnxLightError unless the kernel computes with these values what it does by default."""
        run = self._plan(values)
        overwrite(run())
        start = timer.clock()
        outputs = run()
        self.seconds = min(self.seconds, timer.clock() - start)
        if difference(outputs, self.expected, Rounding()):
            raise KernelError("its output differs from that of the defaults")
        return run

    def sample(self, run: Run) -> float:
        return min(timer.durations(run, fewest=timer.repeats_for(self.seconds)))


def _defaults(kernel: Kernel, dtype: DType) -> Values:
    return Tunable(kernel, dtype).defaults
