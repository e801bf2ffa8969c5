#!/usr/bin/env bash
# Builds the C++ for systems that this machine is not, with zig's clang and its headers for them.
# Usage: platforms.sh [macos] [windows] [wine] [workflow], by default all.
# SDK_BUILD names a folder that keeps the builds between runs.
set -euo pipefail
source "$(dirname "$0")/cpp_common.sh"

# conda NAME ARGUMENTS...: makes an environment from conda-forge.
conda() {
  [ -d "$builds/$1" ] ||
    micromamba create --quiet --yes --root-prefix "$builds/mamba" --prefix "$builds/$1" \
      --override-channels --channel conda-forge "${@:2}"
}

# cross NAME TRIPLE SYSTEM PROCESSOR [CMAKE OPTIONS]: builds with warnings as errors.
cross() {
  if [ ! -d "$builds/zig" ]; then
    python3 -m venv "$builds/zig"
    "$builds/zig/bin/pip" install --quiet "ziglang~=0.17.1" pybind11
  fi
  zig=$(echo "$builds"/zig/lib/python*/site-packages/ziglang/zig)
  export ZIG_GLOBAL_CACHE_DIR="$builds/zig/cache" ZIG_LOCAL_CACHE_DIR="$builds/zig/cache"
  # zig turns a sanitizer on unless it is told not to.
  printf '#!/bin/sh\nexec "%s" c++ -target %s -fno-sanitize=undefined -g0 "$@"\n' "$zig" "$2" > "$builds/$1-c++"
  printf '#!/bin/sh\nexec "%s" ar "$@"\n' "$zig" > "$builds/$1-ar"
  chmod +x "$builds/$1-c++" "$builds/$1-ar"
  build "$1" -DCMAKE_SYSTEM_NAME="$3" -DCMAKE_SYSTEM_PROCESSOR="$4" -DCMAKE_CXX_COMPILER="$builds/$1-c++" \
    -DCMAKE_AR="$builds/$1-ar" -DCMAKE_RANLIB="$(type -P true)" -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY "${@:5}"
}

# modules NAME PLATFORM HEADERS: compiles the two Python modules against that platform's own Python.h.
modules() {
  conda "$1-python" --platform "$2" --no-deps python=3.12
  local core="$root/packages/onnx-light-core" cpu="$root/packages/onnx-light-cpu"
  cd "$scratch" # zig leaves a copy of the object in the working folder.
  printf '%s\0' "$core/native/python/module.cpp" "$cpu/native/module.cpp" |
    xargs -0 -P "$jobs" -I SOURCE "$builds/$1-c++" -std=c++17 -Wall -Wextra -Werror -c SOURCE -o /dev/null \
      -I "$core/src/onnx_light/include" -I "$cpu/native" -I "$cpu/src/onnx_light_cpu/include" \
      -isystem "$builds/$1-python/$3" \
      -isystem "$("$builds/zig/bin/python" -c 'import pybind11; print(pybind11.get_include())')"
}

# Nothing is linked, not even by CMake's probe, since zig would first spend a minute on building libc++.
libraries_only=(-DONNX_LIGHT_BUILD_TESTS=OFF -DONNX_LIGHT_CPU_BUILD_TESTS=OFF -DCMAKE_CXX_COMPILER_ID_FLAGS_ALWAYS=-c)

macos() {
  flags=-O0 cross macos aarch64-macos Darwin arm64 "${libraries_only[@]}"
  modules macos osx-arm64 include/python3.12
}

windows() {
  flags=-O0 cross windows x86_64-windows-gnu Windows AMD64 "${libraries_only[@]}"
  modules windows win-64 include
}

# The C++ tests, built for Windows, at each level that the machine has.
wine() {
  need wine wine
  export WINEPREFIX="$builds/wine-prefix" WINEDEBUG=-all
  wineboot --init # Tests that start together would each try to make the prefix.
  flags=-O2 cross wine x86_64-windows-gnu Windows AMD64 -DCMAKE_CROSSCOMPILING_EMULATOR="$(type -P wine)"
  run_tests wine
}

workflow() {
  conda actionlint actionlint
  "$builds/actionlint/bin/actionlint" "$root"/.github/workflows/*.yml
}

[ $# -gt 0 ] || set -- macos windows wine workflow
for part in "$@"; do
  case "$part" in
    macos | windows | wine | workflow) ;;
    *) echo "unknown part '$part'; choose from macos, windows, wine and workflow" >&2 && exit 2 ;;
  esac
  SECONDS=0
  "$part"
  echo "$part passed in $SECONDS s"
done
