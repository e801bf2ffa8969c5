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

# The manual's C++ makes one program. Its fragments go into a function that has the names which they use.
manual() { python3 "$root/ci/example.py" "$@"; }
mkdir "$scratch/manual"
cat > "$scratch/manual/app.cpp" <<END
#include <include_reduction_kernels.h>
$(manual docs/cpp.md skeleton)
$(manual docs/cpp.md graph)
struct Project : rt::KernelBase {
  using KernelBase::KernelBase;
  void Run(rt::KernelCall&) const override {}
};
bool RunFragments() {
  rt::KernelList list("manual");
  AddKernels(list);
  $(manual docs/tuning.md tunable)
  rt::RuntimeContext context(rt::KernelContext(rt::DefaultOpset(18)));
  $(manual docs/cpp.md custom-kernel)
  const rt::Tensor x = rt::Tensor::FromFloat("x", {2, 2}, {1, 2, 3, 4});
  $(manual docs/cpp.md reductions)
  if (total.AsFloat()[0] != 10 || rows.AsFloat()[1] != 7) throw rt::Error("the manual's sums are wrong");
  return true;
}
const bool kFragmentsRan = RunFragments();
END
cat > "$scratch/manual/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.19)
project(manual CXX)
add_executable(app app.cpp)
$(manual docs/cpp.md link)
END
cmake -S "$scratch/manual" -B "$scratch/manual/build" -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix" --log-level=WARNING
cmake --build "$scratch/manual/build"
"$scratch/manual/build/app"
