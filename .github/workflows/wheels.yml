# Builds the wheels for the platforms that ci/wheels.sh does not. docs/install.md says what has been tested.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  native:
    name: ${{ matrix.package }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        package: [onnx-light-core, onnx-light-cpu]
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install "cibuildwheel~=4.4"
      - run: cibuildwheel --config-file ci/cibuildwheel.toml --output-dir wheels packages/${{ matrix.package }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.package }}-${{ matrix.runner }}
          path: wheels/*.whl

  pure:
    name: yaourt-fused-ops
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --wheel --outdir wheels packages/yaourt-fused-ops
      - uses: actions/upload-artifact@v4
        with:
          name: yaourt-fused-ops
          path: wheels/*.whl
