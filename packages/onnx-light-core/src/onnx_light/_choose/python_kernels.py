"""Sets up a kernel that is written in Python, and holds it to its outputs."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.dtypes import DType, as_runtime_value, dense
from .._base.errors import Decline
from .._base.mapped import settle
from .._contract.kernel import Kernel, is_op_run
from .._contract.libraries import BUILTIN
from .._graph import Node, Shape, Trait, Value
from .._native import ObjectKernel
from .meanings import onnx_attributes


class _Parameters(NamedTuple):
    positional: tuple[str, ...]
    any_inputs: bool
    keywords: frozenset[str]
    any_keywords: bool
    required: tuple[str, ...]


def _parameters(function: Callable[..., Any]) -> _Parameters:
    try:
        listed = list(inspect.signature(function).parameters.values())
    except (ValueError, TypeError):  # some functions written in C do not say
        return _Parameters((), True, frozenset(), False, ())
    kind = inspect.Parameter
    kinds = {p.kind for p in listed}
    named = [p for p in listed if p.kind not in (kind.VAR_POSITIONAL, kind.VAR_KEYWORD)]
    return _Parameters(
        tuple(p.name for p in named if p.kind != kind.KEYWORD_ONLY),
        kind.VAR_POSITIONAL in kinds,
        frozenset(p.name for p in named if p.kind != kind.POSITIONAL_ONLY),
        kind.VAR_KEYWORD in kinds,
        tuple(p.name for p in named if p.default is p.empty),
    )


def _takes_seed(node: Node) -> bool:
    """A Loop counts as random if its body does, and has no sequence of its own."""
    return "seed" in node.attributes or "seed" in (
        onnx_attributes(node.domain, node.op_type, node.opset) or ()
    )


class PythonKernels:
    """It serves one session."""

    def __init__(self) -> None:
        self._parameters: dict[Kernel, _Parameters] = {}
        self._random: dict[tuple[Kernel, str, str], Callable[..., Any]] = {}

    def set_up(self, kernel: Kernel, node: Node) -> Callable[..., Any]:
        """Returns a function of the node's inputs. Raises Decline."""
        if kernel.library != BUILTIN or Trait.RANDOM not in node.traits or not _takes_seed(node):
            return self._set_up(kernel, node)
        # A seed starts one sequence, which all of the session's plans draw from.
        key = kernel, node.name, repr(([value.name for value in node.outputs], node.attributes))
        return self._random.setdefault(key, self._set_up(kernel, node))

    def _set_up(self, kernel: Kernel, node: Node) -> Callable[..., Any]:
        target = kernel.target
        if is_op_run(target):
            from .reference import op_run

            return op_run(target, node)
        if isinstance(target, type):
            _settle_constants(node)
            instance = target(node)
            # The core's classes for strings and maps read the attributes, and may leave the rest to C++.
            if isinstance(compiled := getattr(instance, "compiled", None), ObjectKernel):
                return compiled
            if not callable(instance):
                raise ValueError(f"the class {target.__name__} needs a method __call__(self, *inputs)")
            return instance
        return self._bind_attributes(kernel, node)

    def _bind_attributes(self, kernel: Kernel, node: Node) -> Callable[..., Any]:
        """Declines unless the function's parameters fit the node's inputs and attributes."""
        target = kernel.target
        if kernel not in self._parameters:
            self._parameters[kernel] = _parameters(target)
        parameters, count = self._parameters[kernel], len(node.inputs)
        if count > len(parameters.positional) and not parameters.any_inputs:
            raise Decline(f"it takes {len(parameters.positional)} inputs, and the node has {count}")
        filled = parameters.positional[:count]
        keywords = dict(node.attributes)
        for name in keywords:
            if name in filled or not (name in parameters.keywords or parameters.any_keywords):
                raise Decline(f"it does not take the attribute {name!r}")
        if "node" in parameters.keywords and "node" not in parameters.positional:
            _settle_constants(node)
            keywords["node"] = node
        for name in parameters.required:
            if name not in filled and name not in keywords:
                raise Decline(f"it needs {name!r}, which the node does not give")
        return functools.partial(target, **keywords) if keywords else target


def _settle_constants(node: Node) -> None:
    """Copies them out of the model's file, because the kernel may keep them."""
    for value in node.inputs:
        if value is not None and value.constant is not None:
            value.constant = settle(value.constant)


def _checked(index: int, value: Any, expected: DType, shape: Shape | None) -> Any:
    value = as_runtime_value(value)
    if isinstance(value, np.ndarray):
        found = DType.of(value.dtype)
        if not found or (expected and found != expected):
            wanted = expected.numpy if expected else "a type that ONNX has"
            raise ValueError(f"it returned {value.dtype} as output {index}, and {wanted} is expected")
        if shape is not None and value.shape != shape and not _fits(value.shape, shape):
            dims = ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in shape)
            raise ValueError(
                f"it returned shape {list(value.shape)} as output {index}, and [{dims}] is expected"
            )
    elif expected or not (value is None or isinstance(value, list | dict)):
        wanted = f"an array of {expected.numpy}" if expected else "an array, a list, a dict or None"
        raise ValueError(f"it returned {type(value).__name__} as output {index}, and {wanted} is expected")
    return value


def _fits(sizes: tuple[int, ...], shape: Shape) -> bool:
    return len(sizes) == len(shape) and all(
        size == dim for size, dim in zip(sizes, shape, strict=True) if isinstance(dim, int)
    )


def with_checks(
    function: Callable[..., Any], outputs: Sequence[Value], most: int, *, shapes: bool
) -> Callable[..., tuple[Any, ...]]:
    """Wraps a function so that it gives one checked value for each of `outputs`. It may return `most`."""
    count = len(outputs)
    if isinstance(function, ObjectKernel) and [value.dtype for value in outputs] == [function.output_dtype]:
        return function
    dtypes = [value.dtype if value.name else DType.UNDEFINED for value in outputs]
    expected = [value.shape if shapes and value.name else None for value in outputs]

    # One array of this dtype, the usual result, needs no other check.
    usual = dtypes[0].numpy if count == 1 and dtypes[0] and expected[0] is None else None
    quietly = np.errstate(all="ignore")(operator.call)  # cheaper than entering a new one in every step

    def step(*inputs: Any) -> tuple[Any, ...]:
        try:
            result = quietly(function, *inputs)
        except Decline as reason:
            raise ValueError(f"it declined during a run ({reason}); only a class's __init__ can") from reason
        if type(result) is np.ndarray and result.dtype is usual:
            return (dense(result),)
        results = result if isinstance(result, tuple) else (result,)
        if not count <= len(results) <= max(most, count, 1):
            given = "one list" if isinstance(result, list) else f"{len(results)} output(s)"
            hint = "; several outputs go in a tuple" if isinstance(result, list) else ""
            raise ValueError(f"it returned {given}, and the node has {count}{hint}")
        return tuple(map(_checked, range(count), results, dtypes, expected))

    return step


def by_dtype(dtypes: Sequence[DType], function: Callable[..., Any], otherwise: Any) -> Callable[..., Any]:
    """Makes a step that calls `function` if the first input has one of these types, or else `otherwise`."""

    def step(*inputs: Any) -> Any:
        first = inputs[0] if inputs else None
        found = DType.of(first.dtype) if isinstance(first, np.ndarray) else None
        if found in dtypes:
            return function(*inputs)
        if not callable(otherwise):
            names = ", ".join(dtype.name for dtype in dtypes)
            raise ValueError(f"it takes {names}, and the input is {found.name if found else 'no tensor'}")
        return otherwise(*inputs)

    return step
