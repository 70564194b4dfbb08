"""`kt doctor` itself, on this machine and beside staged faults."""

import json
import os
import shlex
import subprocess

import pytest

from doctor.examine import CHECKS
from support.commands import kt, serving

STUB_DRIVER = """
#include <cstring>
extern "C" {
int nvmlInitWithFlags(unsigned) { return INIT; }
const char* nvmlErrorString(int) { return "error"; }
int nvmlSystemGetDriverVersion(char* out, unsigned) { return strcpy(out, "550.54"), 0; }
int nvmlSystemGetCudaDriverVersion(int* out) { return *out = 12040, 0; }
int nvmlDeviceGetCount_v2(unsigned* out) { return *out = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned, void** out) { return *out = out, 0; }
int nvmlDeviceGetName(void*, char* out, unsigned) { return strcpy(out, "Tesla V100"), 0; }
int nvmlDeviceGetCudaComputeCapability(void*, int* major, int* minor) { return *major = 7, *minor = 0, 0; }
}
"""


def doctor(**env):
    result = kt("doctor", "--json", env=env)
    document = json.loads(result.stdout)
    assert document["schema"] == 1
    assert result.returncode == any(check["status"] == "fail" for check in document["checks"])
    return {check["id"]: check for check in document["checks"]}


def library(path, source="", *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path]
    subprocess.run([*command, *flags, "-x", "c++", "-"], input=source, text=True, check=True)
    return path


def stage_driver(folder, init=0):
    library(folder / "libnvidia-ml.so.1", STUB_DRIVER, f"-DINIT={init}")
    return folder


def stage_torch(folder, cuda, architectures=""):
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/__init__.py").write_text(
        f"__version__ = '2.13.0'\nclass version: cuda = {cuda!r}\n"
        f"class _C: _cuda_getArchFlags = lambda: {architectures!r}"
    )
    return folder


def test_this_machine_can_serve():
    checks = doctor()
    assert list(checks) == list(CHECKS)
    assert all(check.keys() == {"id", "status", "summary", "fix"} for check in checks.values())
    assert {checks[id]["status"] for id in ("library.extension", "library.cudart", "build.compiler")} == {"ok"}


def test_the_report_fits_80_columns_and_has_no_colour_in_a_pipe():
    result = kt("doctor", env={"COLUMNS": 80, "KT_ISA": "sse9"})
    assert result.returncode == 1
    assert "fix: Unset it" in result.stdout
    assert "\x1b" not in result.stdout
    assert max(len(line) for line in result.stdout.splitlines() if "fix:" not in line) <= 80


def test_a_missing_libcudart_is_named_and_a_found_one_is_located(tmp_path):
    runtime = library(tmp_path / "cuda/libcudart.so.11.0")
    packages = stage_torch(tmp_path / "packages", "11.8")
    library(packages / "torch/lib/libc10_cuda.so", "", "-Wl,--no-as-needed", runtime)
    missing = doctor(PYTHONPATH=packages)["library.cudart"]
    assert missing["status"] == "warn"
    assert "torch needs libcudart.so.11.0, which the loader cannot find" in missing["summary"]
    found = doctor(PYTHONPATH=packages, LD_LIBRARY_PATH=runtime.parent)["library.cudart"]
    assert (found["status"], found["summary"]) == ("ok", f"torch finds libcudart.so.11.0 at {runtime}.")


def test_a_libcudart_newer_than_the_driver(tmp_path):
    runtime = library(stage_driver(tmp_path) / "libcudart.so.13")
    library(stage_torch(tmp_path, "13.0") / "torch/lib/libc10_cuda.so", "", "-Wl,--no-as-needed", runtime)
    summary = doctor(PYTHONPATH=tmp_path, LD_LIBRARY_PATH=tmp_path)["library.cudart"]["summary"]
    assert "needs CUDA 13, but driver 550.54 runs CUDA 12 at most" in summary


@pytest.mark.parametrize(
    ("cuda", "architectures", "status", "words"),
    [
        (None, "", "warn", "is a CPU build"),
        ("12.8", "sm_75 sm_80", "warn", "no code for Tesla V100 (compute capability 7.0)"),
        ("12.6", "sm_70 sm_80", "ok", "has code for Tesla V100"),
    ],
)
def test_a_v100_beside_each_torch(tmp_path, cuda, architectures, status, words):
    check = doctor(LD_LIBRARY_PATH=stage_driver(tmp_path), PYTHONPATH=stage_torch(tmp_path, cuda, architectures))
    assert check["gpu.architecture"]["status"] == status
    assert words in check["gpu.architecture"]["summary"]


def test_a_driver_upgraded_under_a_running_kernel(tmp_path):
    assert "Reboot" in doctor(LD_LIBRARY_PATH=stage_driver(tmp_path, init=18))["gpu.use"]["fix"]


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_serving_beside_a_gpu_says_that_it_goes_unused(tmp_path, tiny_gguf, device):
    with serving(tiny_gguf, "--device", device, env={"LD_LIBRARY_PATH": stage_driver(tmp_path)}) as server:
        assert ("Tesla V100 will go unused" in server.log()) == (device == "auto")


@pytest.mark.parametrize(
    ("script", "words"),
    [("echo '#define __GNUC__ 9'", "is GCC 9.0, too old"), ("echo 'cannot run cc1plus' >&2; exit 1", "cc1plus")],
)
def test_a_compiler_that_cannot_build_us(tmp_path, script, words):
    compiler = tmp_path / "g++"
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o755)
    check = doctor(CXX=compiler)["build.compiler"]
    assert check["status"] == "warn"
    assert words in check["summary"]


def test_a_machine_with_no_tools_is_still_fit_to_serve(tmp_path):
    checks = doctor(PATH=tmp_path, CXX="")
    assert (checks["build.compiler"]["status"], checks["library.extension"]["status"]) == ("skip", "ok")


def test_it_works_when_the_extension_and_numpy_do_not(tmp_path, tiny_gguf):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules['ktransformers._core'] = sys.modules['numpy'] = None"
    )
    checks = doctor(PYTHONPATH=tmp_path)
    assert (checks["library.extension"]["status"], checks["cpu.threads"]["status"]) == ("fail", "ok")
    assert "fail  library.extension" in kt("serve", tiny_gguf, "--port", 0, env={"PYTHONPATH": tmp_path}).stderr
