"""A kernel: one library's way to compute one operator."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .._base.dtypes import DType, to_dtype
from .._base.errors import InputError, suggest
from .._graph import canonical_domain
from .tuning import Tuning

CPU, UNDEFINED_DEVICE = -1, -2
_LAST_GPU = 8191


def device_name(device: int) -> str:
    return {CPU: "CPU", UNDEFINED_DEVICE: "Undefined"}.get(device, f"GPU{device}")


def device_number(device: str | int) -> int:
    """Reads a device's name or number."""
    text = str(device)
    named = {"cpu": CPU, "undefined": UNDEFINED_DEVICE}
    if text.lower() in named:
        return named[text.lower()]
    match = re.fullmatch(r"(?:gpu)?([0-9]{1,9})|(-[12])", text.lower())
    if match and int(match[1] or match[2]) <= _LAST_GPU:
        return int(match[1] or match[2])
    raise InputError(
        f"there is no device {text!r}: expected CPU, Undefined, GPU0 to GPU{_LAST_GPU}, or a number "
        f"from -2 to {_LAST_GPU}.{'' if match else suggest(text, ['CPU', 'Undefined', 'GPU0'])}"
    )


@dataclass(frozen=True, eq=False)
class Kernel:
    """What `kernel` and `native_kernels` make. Calling it calls the decorated function or class."""

    _target: Any = field(repr=False)  # Stored pickles hold it under this name.
    op_type: str
    domain: str = ""
    library: str = ""
    """The registry sets it."""
    implementation: str = "python"
    device: int = CPU
    since: int = 1
    until: int | None = None
    dtypes: tuple[DType, ...] | None = None
    """The types that the first input may have, or None for any."""
    tuning: Tuning | None = None
    native: bool = False
    any_layout: bool = False
    """Whether it takes its operands in any order of axes."""

    @property
    def name(self) -> str:
        """Its name in `explain()`, as `<library>:<device>:<domain>:<op_type>`."""
        return f"{self.library}:{device_name(self.device)}:{self.domain or 'ai.onnx'}:{self.op_type}"

    @property
    def target(self) -> Any:
        """The decorated function or class, or the capsule of a native kernel."""
        return self._target

    def covers(self, opset: int) -> bool:
        """Returns whether the opset lies between `since` and `until`."""
        return self.since <= opset and (self.until is None or opset <= self.until)

    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        if self.native:
            raise InputError(f"{self.name} is native and runs only inside a session")
        return self._target(*inputs, **attributes)


def kernel(
    op_type: str,
    domain: str = "",
    *,
    dtypes: Iterable[Any] | None = None,
    since: int = 1,
    until: int | None = None,
    tuning: Tuning | None = None,
    any_layout: bool = False,
    device: str | int = "CPU",
) -> Callable[[Callable[..., Any]], Kernel]:
    """Makes a kernel of a function or a class. It registers nothing.

    A function takes the inputs by position and the attributes by keyword. A class is made with the `Node`,
    may raise `Decline`, and its instance is called with the inputs. `dtypes` limits the first input's type;
    `since` and `until` limit the opset, both inclusive. `any_layout` says that the order of the operands'
    axes is of no matter to it. With a `device` such as "GPU0", it runs in the sessions that ask for that one.
    """
    if not isinstance(op_type, str) or not op_type or not isinstance(domain, str):
        raise InputError('name the operator, as in @onnx_light.kernel("MyOp", domain="my.domain")')
    last = since if until is None else until
    if type(since) is not int or type(last) is not int or not 1 <= since <= last:
        raise InputError(f"the kernel for {op_type} needs 1 <= since <= until, not {since!r} and {until!r}")
    try:
        allowed = None if dtypes is None else _as_dtypes(dtypes)
    except (ValueError, TypeError) as error:
        raise InputError(f"dtypes of the kernel for {op_type}: {error}") from None
    number = device_number(device)

    def decorate(target: Callable[..., Any]) -> Kernel:
        target = target.target if isinstance(target, Kernel) and not target.native else target
        if not callable(target):
            raise InputError(f"the kernel for {op_type} must be a function or a class, not {target!r}")
        return Kernel(
            target,
            op_type,
            canonical_domain(domain),
            since=since,
            until=until,
            dtypes=allowed,
            tuning=tuning,
            device=number,
            any_layout=bool(any_layout),
        )

    return decorate


def _as_dtypes(given: Any) -> tuple[DType, ...]:
    is_single = isinstance(given, str) or not isinstance(given, Iterable)
    dtypes = tuple(map(to_dtype, [given] if is_single else given))
    if not dtypes or DType.UNDEFINED in dtypes:
        raise ValueError("expected one or more element types, or None for any")
    return dtypes


def is_op_run(target: object) -> bool:
    """Returns whether it is a subclass of onnx.reference's OpRun, without importing that."""
    return isinstance(target, type) and any(
        base.__name__ == "OpRun" and base.__module__.startswith("onnx.reference") for base in target.__mro__
    )


def as_kernel(candidate: Any) -> Kernel:
    """Takes a Kernel, or an OpRun class named `Op` or `Op_<first opset>`."""
    if isinstance(candidate, Kernel):
        return candidate
    if not is_op_run(candidate):
        raise InputError(
            f"{candidate!r} is not a kernel: decorate it with @onnx_light.kernel(op_type, domain)"
        )
    name, _, version = candidate.__name__.rpartition("_")
    if not (name and version.isdecimal()):
        name, version = candidate.__name__, "1"
    return kernel(name, candidate.op_domain or "", since=int(version))(candidate)


def as_kernels(candidates: Iterable[Any]) -> list[Kernel]:
    """Keeps the order given, except that the OpRun classes of one operator go from the newest opset down."""
    kernels = [as_kernel(candidate) for candidate in candidates]
    versions: dict[tuple[str, str], list[int]] = {}
    for position, found in enumerate(kernels):
        if is_op_run(found.target):
            versions.setdefault((found.domain, found.op_type), []).append(position)
    for positions in versions.values():
        newest_first = sorted((kernels[position] for position in positions), key=lambda found: -found.since)
        for position, found in zip(positions, newest_first, strict=True):
            kernels[position] = found
    return kernels
