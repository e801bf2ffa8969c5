# Sourced by sdk.sh, cpp_variants.sh and platforms.sh.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
builds="${SDK_BUILD:-$scratch}"
jobs="$(getconf _NPROCESSORS_ONLN)"
unset ONNX_LIGHT_CPU_SIMD

# need COMMAND PACKAGE: installs a Debian package unless its command is there.
need() {
  command -v "$1" > /dev/null && return
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
}

# build NAME [CMAKE OPTIONS]: both libraries and their tests, with `flags` for the compiler.
build() {
  need c++ g++
  need cmake cmake
  need ninja ninja-build
  cmake -S "$root" -B "$builds/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-Werror ${flags:-}" -DONNX_LIGHT_BUILD_PYTHON=OFF -DONNX_LIGHT_BUILD_TESTS=ON \
    -DONNX_LIGHT_CPU_BUILD_PYTHON=OFF -DONNX_LIGHT_CPU_BUILD_TESTS=ON -DONNX_LIGHT_CPU_WITH_ONNX_LIGHT=ON "${@:2}"
  cmake --build "$builds/$1" --parallel "$jobs" | sed '/^\[[0-9]*\/[0-9]*\]/d'
}

# run_tests NAME [CTEST OPTIONS]
run_tests() {
  (cd "$builds/$1" && ctest --output-on-failure --no-tests=error --parallel "$jobs" "${@:2}")
}
