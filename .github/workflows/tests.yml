name: tests

on:
  push:
    branches: ["**"]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    env:
      KT_WERROR: "ON"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ktransformers/ccache
            ~/.cache/pip
            .nox/.cache/mypy
          key: tests-${{ matrix.runner }}-${{ github.sha }}
          restore-keys: tests-${{ matrix.runner }}-
      - run: sudo apt-get update -q && sudo apt-get install -qy ccache
      - if: runner.arch == 'X64' # for the kernels of other processors
        run: sudo apt-get update -q && sudo apt-get install -qy g++-aarch64-linux-gnu libsimde-dev qemu-user
      - run: python3 bootstrap.py nox
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # the default torch brings 5 GB of CUDA
      - if: runner.arch == 'X64' # whose image has Chromium
        run: python3 bootstrap.py nox -s browser
      - run: python3 bootstrap.py nox -s wheels -- cpu cp312 "$(uname -m)"
      - run: python3 bootstrap.py nox -s installs
      - if: runner.arch == 'X64'
        run: python3 bootstrap.py nox -s arm
