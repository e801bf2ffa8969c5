#!/usr/bin/env bash
# Everything that gates a change. CONTRIBUTING.md lists the longer checks that are run by hand.
set -euo pipefail
cd "$(dirname "$0")/.."

export ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1 ONNX_LIGHT_WERROR=1

# Several steps install the packages. With a compiler cache, only the first compiles them.
if ! command -v ccache > /dev/null && command -v apt-get > /dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq && apt-get install -y -qq ccache
fi
if [ -d /usr/lib/ccache ]; then
    export PATH="/usr/lib/ccache:$PATH" CCACHE_NOHASHDIR=1 CCACHE_BASEDIR="$PWD"
fi

python3 -m venv .venv
. .venv/bin/activate
pip install --quiet cmake ninja

step() {
    local start=$SECONDS
    "$@"
    echo "== $*: passed in $((SECONDS - start)) s"
}

readme_tests() { python ci/example.py README.md tests | PIP_QUIET=1 bash -e; }

step readme_tests
step tox -e lint
step .tox/tests/bin/python ci/operator_table.py --check
step tox -e exporters
step tox -e clients
step bash ci/sdk.sh
step bash ci/cpp_variants.sh address thread
step bash ci/platforms.sh macos windows workflow
step bash ci/packaging.sh
