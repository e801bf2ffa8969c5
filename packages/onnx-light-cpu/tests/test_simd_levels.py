"""The level is fixed when a process first uses the plugin, so other levels are tested in other processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import onnx_light
import onnx_light_cpu
from onnx_light_cpu import SimdLevel

ACTIVE = onnx_light_cpu.detect_simd_level()
# SSE2, AVX and NEON all run the baseline build, as NONE does.
LOWER = {SimdLevel.AVX512: ["avx2", "none"], SimdLevel.AVX2: ["none"]}.get(ACTIVE, [])
CPU_INFO = Path("/proc/cpuinfo")
if ACTIVE == SimdLevel.AVX2 and CPU_INFO.exists() and "avx_vnni" in CPU_INFO.read_text():
    LOWER.append("avx2")  # the cap turns AVX-VNNI off


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("level", LOWER)
def test_the_kernel_tests_pass_at_each_lower_level(level):
    here = Path(__file__)
    result = python(
        "-m",
        "pytest",
        "-x",
        "-p",
        "no:cacheprovider",
        str(here.parent),
        f"--ignore={here}",
        ONNX_LIGHT_CPU_SIMD=level,
    )
    assert result.returncode == 0, result.stdout[-4000:]


@pytest.mark.parametrize("cap", ["none", "SSE2", "avx2"])
def test_the_cap(cap):
    script = """
import onnx_light, onnx_light_cpu
print(onnx_light_cpu.detect_simd_level().name)
print(*{k.implementation for k in onnx_light.registered_kernels() if k.library == "onnx_light_cpu"})
"""
    wanted = ACTIVE if ACTIVE == SimdLevel.NEON and cap != "none" else min(ACTIVE, SimdLevel[cap.upper()])
    assert python("-c", script, ONNX_LIGHT_CPU_SIMD=cap).stdout.split() == [wanted.name, wanted.name.lower()]


def test_an_unknown_cap_is_named():
    result = python("-c", "import onnx_light; onnx_light.registered_kernels()", ONNX_LIGHT_CPU_SIMD="avx3")
    assert result.returncode == 0
    assert "ONNX_LIGHT_CPU_SIMD is 'avx3'; expected none, sse2" in result.stderr


def test_registering_again_changes_nothing():
    before = [kernel.name for kernel in onnx_light.registered_kernels()]
    onnx_light_cpu.register_kernels()
    onnx_light_cpu.register_kernels()
    assert onnx_light_cpu.has_cpu_kernels()
    assert "onnx_light_cpu:CPU:ai.onnx:Abs" in before
    assert [kernel.name for kernel in onnx_light.registered_kernels()] == before


def test_registering_overrides_a_disabled_entry_point():
    script = """
import onnx_light, onnx_light_cpu
def present(): return any(k.library == "onnx_light_cpu" for k in onnx_light.registered_kernels())
print(present())
onnx_light_cpu.register_kernels()
print(present())
"""
    assert python("-c", script, ONNX_LIGHT_DISABLE_PLUGINS="onnx_light_cpu").stdout.split() == [
        "False",
        "True",
    ]
