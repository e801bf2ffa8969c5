#!/usr/bin/env bash
# Installs the project in each documented way, in fresh environments outside the checkout, and runs a model.
# Usage: ci/packaging.sh [path] [git] [wheels]     (default: all three)
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PIP_QUIET=1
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

by_path() {
    fresh
    (cd source && ../venv/bin/pip install .)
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
    venv/bin/pip uninstall --yes onnx-light-cpu
    expect_library onnx_light
}

for way in ${@:-path git wheels}; do
    SECONDS=0
    "by_$way"
    echo "install by $way: passed in $SECONDS s"
done
