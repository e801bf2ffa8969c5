"""What a set of tuned values is valid for: one tuning schema on one kind of machine."""

from __future__ import annotations

import functools
import itertools
import sys
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from .._base.dtypes import DType
from .._contract.kernel import CPU, Kernel
from .._contract.tuning import Parameter

Values = dict[str, int]

_SIMD_FLAGS = {"avx512f": "avx512", "avx2": "avx2", "avx": "avx", "sse2": "sse2", "asimd": "neon"}
# Virtual machines give many generations one name. Clock speed and microcode change, so they are left out.
_IDENTIFYING_FIELDS = (
    "vendor_id",
    "cpu family",
    "model",
    "cache size",
    "CPU implementer",
    "CPU part",
    "cpu",
    "uarch",
)


class Machine(NamedTuple):
    processor: str
    simd: str
    """The best level that the processor has. The level that a kernel uses is its implementation."""
    threads: int


class Key(NamedTuple):
    library: str
    kernel: str
    implementation: str
    element_type: int
    device: int
    tuning_abi: int


class Tunable(NamedTuple):
    """One tuning schema: a kernel's parameters for one element type."""

    kernel: Kernel
    dtype: DType

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(self.kernel.tuning.parameters) if self.kernel.tuning else ()

    @property
    def defaults(self) -> Values:
        return {parameter.name: parameter.default for parameter in self.parameters}

    @property
    def key(self) -> Key:
        """It names the kernel that owns the values, which may be another."""
        kernel, tuning = self.kernel, self.kernel.tuning
        assert tuning is not None
        domain, _, op_type = (tuning.shared_with or f"{kernel.domain}:{kernel.op_type}").rpartition(":")
        owner = f"{domain or 'ai.onnx'}:{op_type}"
        return Key(kernel.library, owner, kernel.implementation, int(self.dtype), kernel.device, tuning.abi)

    @property
    def calibratable(self) -> bool:
        tuning = self.kernel.tuning
        return bool(tuning and tuning.workloads and not tuning.shared_with and self.kernel.device == CPU)

    def owner(self, kernels: Iterable[Kernel]) -> Tunable:
        """Returns the tuning schema whose values this one reads: itself, or that of one of `kernels`."""
        key = self.key
        for kernel in (self.kernel, *kernels):
            owns = kernel.tuning and not kernel.tuning.shared_with
            if owns and self.dtype in (kernel.dtypes or DType) and Tunable(kernel, self.dtype).key == key:
                return Tunable(kernel, self.dtype)
        return self

    def __str__(self) -> str:
        return f"{self.key.kernel} ({self.kernel.library}, {self.kernel.implementation}, {self.dtype.name})"


def describe_processor(cpuinfo: str) -> tuple[str, str]:
    """Returns the processor's name and SIMD level, from the first block of Linux's /proc/cpuinfo."""
    lines = (line.partition(":") for line in cpuinfo.splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    digest = zlib.crc32("|".join(fields.get(name, "") for name in _IDENTIFYING_FIELDS).encode())
    simd = next((level for flag, level in _SIMD_FLAGS.items() if flag in flags), "none")
    return f"{fields.get('model name', 'processor')} #{digest:08x}", simd


@functools.cache
def _cpuinfo() -> str | None:
    """Returns the first block of /proc/cpuinfo, or None if this is not Linux."""
    try:
        with open("/proc/cpuinfo", errors="replace") as lines:
            return "".join(itertools.takewhile(str.strip, lines))
    except OSError:
        return None


@functools.cache
def _processor() -> tuple[str, str]:
    if (cpuinfo := _cpuinfo()) is not None:
        return describe_processor(cpuinfo)
    import platform
    import subprocess

    name = ""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        name = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return f"{name or platform.processor()} {platform.machine()}".strip(), "unknown"


def processor_features() -> list[str]:
    """Returns the lines that list them. A virtual machine may hide some of those that its processor has."""
    return [line for line in (_cpuinfo() or "").splitlines() if line.startswith(("flags", "Features"))]


def this_machine(threads: int) -> Machine:
    return Machine(*_processor(), threads)
