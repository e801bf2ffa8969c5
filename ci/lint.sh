#!/usr/bin/env bash
# Run it as `tox -e lint`.
set -euo pipefail
cd "$(dirname "$0")/.."

ruff check
ruff format --check
mypy
PYTHONPATH="$(printf '%s:' packages/*/src)" lint-imports --no-cache
git ls-files -z '*.h' '*.cpp' '*.cc' '*.c' ':!*/templates/*' ':!*/plugin-0.1.0/*' | xargs -0 clang-format --dry-run -Werror
mkdocs build --strict
