name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # .ci/run installs Debian's packages. ThreadSanitizer turns address randomization off, which
      # the default seccomp profile forbids, and PyTorch's workers and Ray need shared memory.
      image: python:3.11-bookworm
      options: --init --shm-size=2g --security-opt seccomp=unconfined
    steps:
      - uses: actions/checkout@v5
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1" # a second copy of CUDA may not fit on the disk

  installs:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        command: [make test-core, make test-floors, .ci/install-check, .ci/resolve-check]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ${{ matrix.command }}

  wheels:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v5
      - run: pipx run cibuildwheel==4.4.0 --output-dir dist
      - if: runner.arch == 'X64'
        run: pipx run build --sdist
      - uses: actions/upload-artifact@v5
        with:
          name: dist-${{ runner.arch }}
          path: dist
          if-no-files-found: error
