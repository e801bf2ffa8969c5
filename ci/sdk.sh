#!/usr/bin/env bash
# Builds and tests the C++ SDK, installs it in a temporary prefix, and runs both examples against that.
# SDK_BUILD names a folder that keeps the builds between runs.
set -euo pipefail
source "$(dirname "$0")/cpp_common.sh"

build release -DCMAKE_BUILD_TYPE=Release
run_tests release
cmake --install "$builds/release" --prefix "$scratch/prefix" > /dev/null

# Compares an example's output with standard input.
example() {
  cmake -S "$root/examples/$1" -B "$scratch/$1" -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" \
    -DCMAKE_CXX_FLAGS="-Wall -Wextra -Wpedantic -Werror" --log-level=WARNING
  cmake --build "$scratch/$1"
  "$scratch/$1/$1" | tee "$scratch/output"
  diff - "$scratch/output"
}

example register_custom_kernel <<'END'
Registered custom kernel class 'example:CPU:ai.onnx:Abs' for op_type 'Abs' (default domain, CPU device).
y = [1, 2, 3.5, 0]
PASS: the custom 'example:CPU:ai.onnx:Abs' kernel ran and produced the expected output.
END

example cpu_quick_start <<'END'
y = [3, 0]
onnx_light_cpu:CPU:ai.onnx:Gemm
onnx_light_cpu:CPU:ai.onnx:Relu
END
