name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      targets: ${{ steps.matrix.outputs.targets }}
    steps:
      - uses: actions/checkout@v5
      - id: matrix
        run: python3 bootstrap.py nox -s matrix -- "$GITHUB_REF_NAME"

  tests:
    needs: plan
    uses: ./.github/workflows/tests.yml

  wheels:
    needs: plan
    strategy:
      matrix:
        target: ${{ fromJSON(needs.plan.outputs.targets) }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: python3 bootstrap.py nox -s wheels -- ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheels ${{ matrix.target }}
          path: wheelhouse/*.whl

  sdist:
    needs: plan
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: python3 bootstrap.py nox -s sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: wheelhouse/*.tar.gz

  release:
    needs: [tests, wheels, sdist]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: wheelhouse
          merge-multiple: true
      - run: python3 bootstrap.py nox -s audit installs
      - run: python3 bootstrap.py nox -s release -- "$GITHUB_REF_NAME"

  # Apart from the release, which can be made only once, so that this can be run again.
  index:
    needs: release
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pages: write
      id-token: write
    environment: github-pages
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: wheels *
          path: wheelhouse
          merge-multiple: true
      - run: python3 bootstrap.py nox -s index -- --released
      - uses: actions/upload-pages-artifact@v4
        with:
          path: wheelhouse/index
      - uses: actions/deploy-pages@v4
