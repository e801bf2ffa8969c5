#!/usr/bin/env bash
# Runs the C++ tests under sanitizers, and for processors that an x86-64 machine with AVX2 is not.
# Usage: cpp_variants.sh [address] [thread] [aarch64] [nehalem] [avx512], by default all.
# SDK_BUILD names a folder that keeps the builds between runs; nehalem reuses sdk.sh's.
set -euo pipefail
source "$(dirname "$0")/cpp_common.sh"

# Every level that the machine has, and the emulated AVX-512.
address() {
  flags="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" \
    build address -DONNX_LIGHT_CPU_EMULATE_AVX512=ON
  run_tests address
}

thread() {
  flags="-O1 -g1 -fsanitize=thread" build thread
  TSAN_OPTIONS=halt_on_error=1 run_tests thread
  TSAN_OPTIONS=halt_on_error=1 ONNX_LIGHT_TEST_THREADS=64 run_tests thread -R cpu_
}

aarch64() {
  need aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
  need qemu-aarch64 qemu-user
  flags=-O1 build aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_EXE_LINKER_FLAGS=-static
  emulated aarch64 neon qemu-aarch64
}

# The release build on a processor without AVX, where any such instruction outside its own kernels is fatal.
nehalem() {
  need qemu-x86_64 qemu-user
  build release -DCMAKE_BUILD_TYPE=Release
  emulated release sse2 qemu-x86_64 -cpu Nehalem
}

# The 16-lane kernels and their tiles, built from AVX2 instructions.
avx512() {
  flags=-O1 build avx512 -DONNX_LIGHT_CPU_EMULATE_AVX512=ON
  run_tests avx512 -R avx512
}

# emulated BUILD LEVEL COMMAND...: the plugin must find that level by itself.
emulated() {
  "${@:3}" "$builds/$1/packages/onnx-light-core/onnx_light_tests"
  "${@:3}" "$builds/$1/packages/onnx-light-cpu/onnx_light_cpu_tests" | tee "$scratch/output"
  grep -qx "SIMD level: $2" "$scratch/output"
}

[ $# -gt 0 ] || set -- address thread aarch64 nehalem avx512
for variant in "$@"; do
  case "$variant" in
    address | thread | aarch64 | nehalem | avx512) ;;
    *) echo "unknown variant '$variant'; choose from address, thread, aarch64, nehalem and avx512" >&2 && exit 2 ;;
  esac
  SECONDS=0
  "$variant"
  echo "$variant passed in $SECONDS s"
done
