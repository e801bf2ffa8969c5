#!/usr/bin/env bash
# Installs the runtime under BUILD/prefix, then builds this example against it and runs it.
# Usage: build.sh [BUILD], by default build-register-custom-kernel at the repository's root.
set -euo pipefail
example="$(cd "$(dirname "$0")" && pwd)"
root="$(cd "$example/../.." && pwd)"
mkdir -p "${1:-$root/build-register-custom-kernel}"
build="$(cd "${1:-$root/build-register-custom-kernel}" && pwd)"

cmake -S "$root" -B "$build/runtime" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$build/prefix" \
  -DONNX_LIGHT_BUILD_PYTHON=OFF -DONNX_LIGHT_BUILD_CPU=OFF
cmake --build "$build/runtime" --parallel "$(getconf _NPROCESSORS_ONLN)"
cmake --install "$build/runtime"

cmake -S "$example" -B "$build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$build/prefix"
cmake --build "$build"
"$build/register_custom_kernel"
