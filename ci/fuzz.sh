#!/usr/bin/env bash
# Builds both extensions with the address and undefined-behaviour sanitizers, and runs ci/fuzz.py on them.
# Needs GCC on Linux, and a Python that has the project, setuptools, pybind11, cmake and ninja installed.
# Arguments go to ci/fuzz.py. Set FUZZ_BUILD to a folder to keep the build there.
set -euo pipefail
cd "$(dirname "$0")/.."

work=${FUZZ_BUILD:-$(mktemp -d)}
[ -n "${FUZZ_BUILD:-}" ] || trap 'rm -rf "$work"' EXIT
mkdir -p "$work"
git ls-files -z --cached --others --exclude-standard packages | xargs -0 cp --parents -p -t "$work"

# A wrapper, because these flags must come after the -O3 of a release build.
cat > "$work/compiler" <<COMPILER
#!/bin/sh
exec g++ "\$@" -O1 -g1 -fno-omit-frame-pointer \\
    -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all
COMPILER
chmod +x "$work/compiler"
for package in onnx-light-core onnx-light-cpu; do
    (cd "$work/packages/$package" && unset ONNX_LIGHT_WERROR &&
        CC="$work/compiler" CXX="$work/compiler" CCACHE_BASEDIR="$work" \
            python setup.py build_ext --inplace --force > "$work/build.log" 2>&1) || { cat "$work/build.log"; exit 1; }
done

sources=$(printf '%s:' "$work"/packages/*/src)
sanitized() {
    # Python itself is not built with them, so the runtime has to be loaded first, and leaks cannot be told.
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=6 \
        UBSAN_OPTIONS=print_stacktrace=1 PYTHONPATH="${sources%:}" python "$@"
}
sanitized -c '
import sys
from onnx_light import _native
from onnx_light_cpu import _cpu
for module in (_native, _cpu):
    assert b"__asan_report" in open(module.__file__, "rb").read(), f"{module.__file__} is not sanitized"
'

status=0
sanitized ci/fuzz.py "$@" || status=1
if [ $# = 0 ]; then
    for level in avx2 none; do
        echo "with ONNX_LIGHT_CPU_SIMD=$level:"
        ONNX_LIGHT_CPU_SIMD=$level sanitized ci/fuzz.py --quick --first 10000 --count 1500 || status=1
    done
fi
exit $status
