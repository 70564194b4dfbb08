"""The CUDA kernel's source on the CPU, and the real extension as far as this machine allows."""

import ctypes
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from doctor.facts.machine import Machine
from ktransformers.backends import cuda_selftest

EMULATION = Path(__file__).with_name("emulation")
Q8_0 = gguf.GGMLQuantizationType.Q8_0


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "kernels.so"
    compiler = shlex.split(f"{os.environ.get('CXX', 'c++')} {os.environ.get('KT_TEST_CXXFLAGS', '')}")
    includes = ["-I", EMULATION, "-I", Path(__file__).parents[2] / "csrc"]
    flags = ["-std=c++20", "-O1", "-pthread", "-shared", "-fPIC"]
    subprocess.run([*compiler, *flags, *includes, EMULATION / "kernels.cpp", "-o", path], check=True)
    kernel = ctypes.CDLL(str(path)).multiply_q8_0
    return lambda device, stored, x, y: kernel(stored.ctypes, x.ctypes, y.ctypes, len(y), len(x))


@pytest.fixture
def cuda():
    return pytest.importorskip("ktransformers._cuda", reason="this build has no CUDA code")


@pytest.fixture(params=["emulated", "gpu"])
def multiply(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    if not Machine().driver.gpus:
        pytest.skip("needs a GPU")
    return request.getfixturevalue("cuda").multiply_q8_0


def self_test(monkeypatch, multiply):
    monkeypatch.setitem(sys.modules, "ktransformers._cuda", SimpleNamespace(multiply_q8_0=multiply))
    return cuda_selftest.probe(0)


def test_the_kernel_agrees_with_float64(monkeypatch, multiply):
    assert self_test(monkeypatch, multiply) is None


def test_every_code_and_scale_is_exact_and_no_other_row_is_written(multiply, random):
    blocks = random.integers(0, 256, (6, 9, 34), np.uint8)
    blocks[0, :8, 2:] = np.arange(256).reshape(8, 32)
    blocks[..., :2].view(np.float16)[:] = np.array([1, -0.5, 0, 2**-24, 32768, 2**-14])[:, None, None]
    stored, x = blocks.reshape(6, -1), random.integers(-8, 9, 9 * 32).astype(np.float32)
    y = np.full(8, 7, np.float32)
    multiply(0, stored, x, y[:6])
    assert y.tolist() == [*(gguf.quants.dequantize(stored, Q8_0).astype(np.float64) @ x), 7, 7]


@pytest.mark.parametrize("spoil", [lambda y: y[-1] * 1.01, lambda y: np.nan], ids=["slightly off", "NaN"])
def test_the_self_test_notices_one_wrong_row(monkeypatch, emulated, spoil):
    def wrong(device, stored, x, y):
        emulated(device, stored, x, y)
        y[-1] = spoil(y) if len(y) == 257 else y[-1]

    assert self_test(monkeypatch, wrong) == "257 x 1056 Q8_0"


@pytest.mark.parametrize(("size", "columns", "rows"), [(34, 32, 2), (34, 33, 1), (0, 0, 1), (0, 32, 0)])
def test_sizes_that_disagree_are_refused_before_any_launch(cuda, size, columns, rows):
    with pytest.raises(ValueError, match="no Q8_0 matrix"):
        cuda.multiply_q8_0(0, np.zeros(size, np.uint8), np.zeros(columns, np.float32), np.zeros(rows, np.float32))


def test_with_no_driver_it_imports_and_a_call_says_so(cuda):
    if Machine().driver.libcuda.path:
        pytest.skip("this machine has a driver")
    with pytest.raises(RuntimeError, match="CUDA error 35"):
        cuda.multiply_q8_0(0, np.zeros(34, np.uint8), np.zeros(32, np.float32), np.zeros(1, np.float32))
