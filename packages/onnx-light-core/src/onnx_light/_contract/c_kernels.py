"""Native kernels made of C functions, such as Numba's."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._base.dtypes import DType, to_dtype
from .._base.errors import Decline, InputError
from .._graph import Node
from .._native import Prepared, function_kernel, offer
from .kernel import Kernel, kernel

_MOST_INPUTS = 3  # This is kMostInputs in function_kernel.h.


def _address(function: Any) -> int:
    if isinstance(function, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined,unused-ignore]
        address = ctypes.cast(function, ctypes.c_void_p).value
    else:
        address = getattr(function, "address", function)
    if type(address) is not int or not 0 < address < 2**63:
        raise InputError(f"expected a Numba cfunc, a ctypes function or an address, got {function!r}")
    return address


def c_kernel(
    op_type: str,
    function: Any,
    domain: str = "",
    *,
    inputs: int = 1,
    dtype: Any = "float32",
    rows: bool = False,
    attributes: Mapping[str, Any] | None = None,
    since: int = 1,
    until: int | None = None,
) -> Kernel:
    """Makes a native kernel of a C function, which then runs without the GIL on the session's threads.

    Args:
        function: A Numba `cfunc`, a ctypes function or an address. It is `void f(x, y, int64 count)`, with a
            pointer for each input and one for the result, and is called for pieces of the elements, on
            several threads at once. It must not raise.
        inputs: From 1 to 3. They are broadcast, and have the type `dtype`, as the result has.
        rows: Makes it `void f(x, y, int64 rows, int64 width)`, for whole rows along the last axis.
        attributes: The values that the function computes. Attributes that are not named here must have their
            defaults, or the node is declined.
        since: The first opset that it takes.
        until: The last opset that it takes.
    """
    address, wanted = _address(function), dict(attributes or {})
    if type(inputs) is not int or not 1 <= inputs <= (1 if rows else _MOST_INPUTS):
        raise InputError(f"inputs must be from 1 to {_MOST_INPUTS}, and 1 with rows, not {inputs!r}")
    described = kernel(op_type, domain, dtypes=[dtype], since=since, until=until, any_layout=not rows)(print)
    element = to_dtype(dtype)
    if element == DType.STRING:
        raise InputError("a C function cannot take strings")

    def prepare(node: Node, keep_alive: object = function) -> Prepared:
        if len(node.inputs) != inputs or None in node.inputs or len(node.outputs) != 1:
            raise Decline(f"it takes {inputs} input(s), and gives one output")
        if any(value and value.dtype != element for value in node.inputs):
            raise Decline(f"it takes {element.name} only")
        if node.outputs[0].dtype not in (element, DType.UNDEFINED):
            raise Decline(f"it gives {element.name}, and the node {node.outputs[0].dtype.name}")
        _require_attributes(node, wanted, rows)
        settings = {"address": address, "by_rows": int(rows)}
        twin = Node(node.name, "", "Function", 1, node.inputs, [], settings)
        prepared = offer(function_kernel, twin, ())
        if isinstance(prepared, str):
            raise Decline(prepared)
        return prepared

    return replace(described, _target=prepare, implementation="c", native=True)


def _require_attributes(node: Node, wanted: dict[str, Any], rows: bool) -> None:
    """An attribute that is not named must have its default."""
    plain = Node(node.name, node.domain, node.op_type, node.opset, [], [], {})
    plain.defaults = node.defaults
    for name in {*wanted, *node.attributes}:
        if rows and name == "axis":
            continue
        expected, found = wanted.get(name, plain.attribute(name)), node.attribute(name)
        if isinstance(expected, float):  # A model stores 32 bits of it.
            expected = ctypes.c_float(expected).value
        if not (isinstance(found, int | float | str | list) and found == expected):
            raise Decline(f"it computes {name}={expected!r}, and the node has {found!r}")
    axis, rank = node.attribute("axis"), node.input(0).rank
    if rows and axis not in (None, -1) and axis + 1 != rank:
        raise Decline(f"it works along the last axis, and the node has axis={axis}")
