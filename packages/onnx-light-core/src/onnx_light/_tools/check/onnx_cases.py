"""ONNX's node tests, and larger copies of them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ..._contract.kernel import Kernel
from ..._graph import canonical_domain
from .case import Case

_STRETCHED_SIZES = (17, 67)  # These sizes leave a tail with every vector width.
_MOST_ELEMENTS = 20_000
# Its expected values count padding that the node does not have.
_WRONG_TESTS = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}


def _module_key(name: str) -> str:
    return name.rpartition(".")[2].replace("_", "").lower().removesuffix("op")  # Range is in rangeop.py.


def _value(item: Any) -> Any:
    if isinstance(item, onnx.TensorProto):
        item = numpy_helper.to_array(item)
    if isinstance(item, list):
        return [_value(element) for element in item]
    if item is None or isinstance(item, dict):
        return item
    array = np.asarray(item)
    if array.dtype.kind not in "OUS":
        return array
    texts = [text.decode() if isinstance(text, bytes) else text for text in array.ravel().tolist()]
    return np.array(texts, object).reshape(array.shape)


def _collect(op_type: str | None) -> list[Any]:
    """ONNX makes its cases as their modules are imported. All of them take seconds, so we pick."""
    from onnx.backend.test.case import node

    state = np.random.get_state()  # Those modules seed the global generator.
    try:
        with warnings.catch_warnings(action="ignore"):
            if op_type is None or not hasattr(node, "_NodeTestCases"):
                return list(node.collect_testcases(None))
            for name in _modules().get(_module_key(op_type), ()):
                importlib.import_module(name)
            return list(node._NodeTestCases)
    finally:
        np.random.set_state(state)


@functools.cache
def _modules() -> dict[str, list[str]]:
    from onnx.backend.test.case import node

    found: dict[str, list[str]] = {}
    for module in pkgutil.walk_packages(node.__path__, f"{node.__name__}."):
        found.setdefault(_module_key(module.name), []).append(module.name)
    return found


def onnx_cases(op_type: str | None = None) -> Iterator[Case]:
    """Yields the tests of one operator or of all, with ONNX's expansions of them into other operators."""
    tests = _collect(op_type)
    own = {test.name for test in tests if op_type is None or test.model.graph.node[0].op_type == op_type}
    for test in tests:
        if test.name.partition("_expanded")[0] in own:
            names = [info.name for info in test.model.graph.input]
            for inputs, outputs in test.data_sets:
                feeds = dict(zip(names, map(_value, inputs), strict=True))
                expected = [_value(output) for output in outputs]
                case = Case(test.model, feeds, expected, test.name, stated_tolerance=(test.rtol, test.atol))
                yield replace(case, expected=None) if test.name in _WRONG_TESTS else case


def _guess(case: Case, model: onnx.ModelProto, feeds: Mapping[str, Any], change: str) -> Case:
    return Case(model, feeds, name=f"{case.name} {change}", guessed=True)


def at_opset(case: Case, kernel: Kernel) -> Case:
    """Returns the same node at the kernel's last opset, where it may mean something else or be invalid."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for entry in model.opset_import:
        if canonical_domain(entry.domain) == kernel.domain:
            entry.version = kernel.until or entry.version
    return _guess(case, model, case.feeds, f"at opset {kernel.until}")


def stretched(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """ONNX's tensors are too small to have a tail. This lengthens one size wherever an input has it."""
    data = {
        name: value
        for name, value in case.feeds.items()
        # A list of integers is most often a shape or axes.
        if isinstance(value, np.ndarray) and value.size and (value.dtype.kind == "f" or value.ndim > 1)
    }
    sizes = sorted({size for value in data.values() for size in value.shape} - {1})
    for old, new in ((old, new) for old in sizes for new in _STRETCHED_SIZES if old < new):
        shapes = {name: [new if size == old else size for size in x.shape] for name, x in data.items()}
        if any(np.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
            continue
        feeds = dict(case.feeds)
        for name, shape in shapes.items():
            if tuple(shape) != data[name].shape:
                feeds[name] = rng.choice(data[name].ravel(), shape)
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for info in (*model.graph.input, *model.graph.output):
            if info.type.HasField("tensor_type") and (info.name in shapes or info.name not in feeds):
                info.type.tensor_type.ClearField("shape")
                for size in shapes.get(info.name, ()):
                    info.type.tensor_type.shape.dim.add().dim_value = size
        yield _guess(case, model, feeds, f"with size {old} as {new}")
