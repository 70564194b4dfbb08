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
      - if: runner.arch == 'X64' # without these, the tests of other processors' kernels skip themselves
        run: sudo apt-get update -q && sudo apt-get install -qy libsimde-dev qemu-user
      - run: python3 bootstrap.py nox
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # the default torch brings 5 GB of CUDA
      - run: python3 bootstrap.py nox -s wheels -- cpu cp312 "$(uname -m)"
      - run: python3 bootstrap.py nox -s installs
