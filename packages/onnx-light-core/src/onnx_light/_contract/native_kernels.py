"""Kernels written in C or C++."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from .._base.dtypes import DType
from .._base.errors import OnnxLightError
from .._graph import canonical_domain
from .._native import list_kernels
from .kernel import Kernel
from .tuning import Parameter, Tuning, Workload


def get_include() -> str:
    """Returns the folder of the headers, which are all that a native plugin needs to build."""
    return str(Path(__file__).parents[1] / "include")


@functools.cache
def _dtypes(mask: int) -> tuple[DType, ...] | None:
    return tuple(dtype for dtype in DType if mask & (1 << dtype)) or None


@functools.cache  # Most kernels are tuned like another.
def _tuning(abi: int, parameters: tuple[tuple[Any, ...], ...], workloads: str, shared_with: str) -> Tuning:
    return Tuning(
        tuple(Parameter(*fields) for fields in parameters),
        tuple(Workload(**fields) for fields in json.loads(workloads)),
        abi,
        shared_with,
    )


def native_kernels(capsule: object) -> list[Kernel]:
    """Returns the kernels in the capsule that an extension module made with `ExportKernels`."""
    try:
        described = list_kernels(capsule)
    except (RuntimeError, ValueError) as error:
        raise OnnxLightError(f"cannot use the native kernels: {error}") from None
    return [
        Kernel(
            handle,
            op_type,
            canonical_domain(domain),
            library=library,
            implementation=implementation,
            device=device,
            since=since,
            until=until or None,
            dtypes=_dtypes(mask),
            tuning=_tuning(*tuning) if tuning else None,
            native=True,
            any_layout=any_layout,
        )
        for (
            handle,
            library,
            implementation,
            domain,
            op_type,
            device,
            since,
            until,
            mask,
            tuning,
            any_layout,
        ) in described
    ]
