"""Tests of the wheels in wheelhouse/. One that needs a wheel that is not built skips itself."""

import pytest

from doctor import matrix
from wheels.targets import HOST, WHEELHOUSE, Target, built_wheel


def pytest_sessionstart():
    if not any(WHEELHOUSE.glob("*.whl")):
        raise pytest.UsageError("There are no wheels to test. Build some with `nox -s wheels`.")


@pytest.fixture
def wheel_of():
    def find(variant, python=matrix.STABLE_ABI_FROM):
        wheel = built_wheel(Target(matrix.VARIANTS[variant], HOST, min(python, matrix.STABLE_ABI_FROM)))
        if not wheel.exists():
            pytest.skip(f"{wheel.name} is not built")
        return wheel

    return find
