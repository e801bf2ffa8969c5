#!/usr/bin/env bash
# Builds stripped manylinux_2_28 wheels of the three packages for this machine's processor, without Docker.
# Usage: ci/wheels.sh FOLDER [PYTHON...]     (default: 3.11 3.12 3.13 3.14 3.14t)
#
# It needs micromamba, with which it fetches GCC, glibc 2.28 and the Pythons from conda-forge.
# WHEEL_TOOLS names a folder that keeps those and the compiler's cache between runs.
set -euo pipefail
if [ $# -eq 0 ] || ! command -v micromamba > /dev/null; then
    echo "usage: ci/wheels.sh FOLDER [PYTHON...], with micromamba on the PATH" >&2
    exit 2
fi
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p -- "$1"
folder=$(cd -- "$1" && pwd)
shift
[ $# -gt 0 ] || set -- 3.11 3.12 3.13 3.14 3.14t

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tools=${WHEEL_TOOLS:-$work/tools}
processor=$(uname -m)
unset PYTHONPATH CXXFLAGS
export PIP_QUIET=1 PIP_ROOT_USER_ACTION=ignore

# environment NAME PACKAGE...
environment() {
    [ -d "$tools/$1" ] ||
        micromamba create --quiet --yes --root-prefix "$tools/mamba" --prefix "$tools/$1" \
            --override-channels --channel conda-forge "${@:2}"
}

environment compiler "gxx_impl_linux-${processor/x86_/}=14" "sysroot_linux-${processor/x86_/}=2.28" ccache patchelf
python3 -m venv "$tools/build"
"$tools/build/bin/pip" install auditwheel cmake ninja
export PATH="$tools/build/bin:$tools/compiler/bin:$PATH"
export CXX="$processor-conda-linux-gnu-g++"
# Only the files that include Python.h differ between Pythons, so the cache serves the rest.
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR="$tools/ccache" CCACHE_BASEDIR="$work" CCACHE_NOHASHDIR=1
# The C++ library is newer than manylinux_2_28 allows, so each module has a copy, which it does not export.
echo '{ global: PyInit_*; local: *; };' > "$work/exports"
export LDFLAGS="-s -static-libstdc++ -Wl,--gc-sections -Wl,--version-script=$work/exports"

# A copy keeps what earlier builds left in the checkout out of the wheels.
tar -C "$root" --exclude=build --exclude='*.egg-info' --exclude='*.so' --exclude=__pycache__ -c packages |
    tar -C "$work" -x

# wheel PYTHON PACKAGE FOLDER
wheel() {
    "$1" -m pip wheel --no-deps --no-build-isolation --no-cache-dir --wheel-dir "$3" "$work/packages/$2"
}

for version in "$@"; do
    if [[ $version == *t ]]; then
        environment "$version" "python-freethreading=${version%t}" pip
    else
        environment "$version" "python=$version" pip
    fi
    python="$tools/$version/bin/python"
    "$python" -m pip install "setuptools>=77" "pybind11>=2.13"
    for package in onnx-light-core onnx-light-cpu; do
        rm -rf "$work/packages/$package/build" "$work/built"
        wheel "$python" "$package" "$work/built"
        auditwheel repair --plat "manylinux_2_28_$processor" --only-plat --wheel-dir "$folder" "$work"/built/*.whl \
            2> "$work/log" || { cat "$work/log" >&2; exit 1; }
    done
    echo "built for Python $version"
done
wheel "$python" yaourt-fused-ops "$folder"
ls "$folder"/*.whl
