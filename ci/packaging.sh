#!/usr/bin/env bash
# Installs the project in each documented way, in fresh environments outside the checkout, and runs a model.
# Usage: ci/packaging.sh [path] [git] [wheels] [release] [sources]     (default: the first three)
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PIP_QUIET=1 HF_HUB_DISABLE_TELEMETRY=1
# pip builds in temporary folders. Below CCACHE_BASEDIR, their names do not keep a compiler cache from matching.
export TMPDIR="$work" CCACHE_BASEDIR="$work"

git clone --quiet "$root" source
cat > model.onnxtxt <<'MODEL'
<ir_version: 10, opset_import: ["": 18]>
model (float[2] x) => (float[2] y) { y = Abs(x) }
MODEL

fresh() {
    rm -rf venv
    python3 -m venv venv
}

expect_library() {
    venv/bin/onnx-light run model.onnxtxt > /dev/null
    venv/bin/python - "$1" <<'SCRIPT'
import sys
import numpy as np
import onnx_light

session = onnx_light.InferenceSession("model.onnxtxt")
assert session.run(None, {"x": np.float32([-1, 2])})[0].tolist() == [1, 2]
assert [step.library for step in session.explain()] == sys.argv[1:], session.explain()
SCRIPT
}

# follow PAGE NAME: runs an example of the manual as it is typed, in the current folder.
follow() {
    python3 "$root/ci/example.py" "$1" "$2" > "$work/example.sh"
    PATH="$work/venv/bin:${path:-$PATH}" "$BASH" -e "$work/example.sh" > "$work/example.log" 2>&1
}

must_follow() {
    follow "$@" || { cat "$work/example.log"; exit 1; }
}

follow_guides() {
    local -x CXXFLAGS="-Wall -Wextra -Werror"
    venv/bin/pip install huggingface_hub
    must_follow docs/kernels.md package
    must_follow docs/guides/simd.md commands
    venv/bin/onnx-light explain hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx --json > plan.json
    [ "$(grep -o '"my_gelu:CPU:ai.onnx:Gelu"' plan.json | wc -l)" = 6 ]
    for level in none avx2; do
        ONNX_LIGHT_CPU_SIMD=$level venv/bin/onnx-light check --library my_gelu > /dev/null
    done
    if follow docs/guides/crashes.md commands; then
        echo "check passed a kernel that overruns its output"
        exit 1
    fi
    grep -q "overrun.*onnx-light run" example.log || { cat example.log; exit 1; }
    venv/bin/pip uninstall --yes my-kernels my-gelu faulty
}

by_path() {
    fresh
    (cd source && must_follow docs/install.md by-path)
    expect_library onnx_light_cpu
    # A second install must pick up an edit, not a cached wheel.
    echo "EDITED = True" >> source/packages/yaourt-fused-ops/src/yaourt/__init__.py
    (cd source && ../venv/bin/pip install .)
    venv/bin/python -c "from yaourt import EDITED"
    git -C source checkout --quiet .
}

by_git() {
    fresh
    venv/bin/pip install "git+file://$work/source"
    expect_library onnx_light_cpu
}

by_wheels() {
    fresh
    venv/bin/pip install build
    for package in source/packages/*; do
        venv/bin/python -m build --outdir dist "$package" > build.log 2>&1 || { cat build.log; exit 1; }
    done
    venv/bin/pip install dist/onnx_light_core-*.whl
    expect_library onnx_light
    venv/bin/pip install dist/onnx_light_cpu-*.whl dist/yaourt_fused_ops-*.whl
    expect_library onnx_light_cpu
    follow_guides
    venv/bin/pip uninstall --yes onnx-light-cpu
    expect_library onnx_light
}

by_release() {
    fresh
    (cd source && must_follow docs/install.md build-wheels)
    # Nothing but the new environment is on the PATH, so there is no compiler.
    (cd source && path=/nowhere must_follow docs/install.md install-wheels)
    PATH="$work/venv/bin" pip install --only-binary :all: "onnx-light-core[text]"
    PATH="$work/venv/bin" python source/examples/similarity.py | grep "kernels from .*onnx_light_cpu"
    venv/bin/pip install auditwheel
    for wheel in source/wheels/onnx_light_*.whl; do
        venv/bin/auditwheel show "$wheel" | grep -E '"manylinux_2_([0-9]|1[0-9]|2[0-8])_'
    done
}

by_sources() {
    fresh
    (cd source && must_follow CONTRIBUTING.md editable)
    expect_library onnx_light_cpu
    venv/bin/pip uninstall --yes onnx-light-core onnx-light-cpu yaourt-fused-ops
    git -C source clean --quiet -dfx
    (cd source && must_follow docs/import-failures.md rebuild)
    git -C source clean --quiet -dfx
    (cd source && HOME="$work" must_follow docs/cpp.md install)
    [ -f .local/include/onnx_light/abi.h ]
}

for way in ${@:-path git wheels}; do
    SECONDS=0
    "by_$way"
    echo "install by $way: passed in $SECONDS s"
done
