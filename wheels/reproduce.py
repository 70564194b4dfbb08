"""Builds a target twice. The second build shares no folder with the first, and all around it is hostile."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from wheels.build import build
from wheels.locks import digest
from wheels.process import run
from wheels.targets import ROOT, Failure, Target
from wheels.toolchain import CACHE, Toolchains

_MAIN = "import sys; sys.path.insert(0, '.'); from wheels.commands import main; main()"
_TOOLS = ("as", "c++", "cc", "cmake", "g++", "gcc", "git", "ld", "ninja", "nvcc", "pip", "python", "python3", "strip")


def build_twice(target: Target) -> dict[str, str]:
    """Returns each wheel's hash."""
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        first, second = build(target, Toolchains(), Path(one)), _build_elsewhere(target, Path(other))
        for wheel in first:
            if wheel.read_bytes() != (second / wheel.name).read_bytes():
                kept = ROOT / "build/unreproduced"
                for name, file in (("first", wheel), ("second", second / wheel.name)):
                    (kept / name).mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, kept / name)
                raise Failure(f"Two builds of {wheel.name} differ. Both are in {kept}, for diffoscope.")
        return {wheel.name: digest(wheel.read_bytes()) for wheel in first}


def _build_elsewhere(target: Target, folder: Path) -> Path:
    """Returns the wheelhouse."""
    checkout, bad = folder / "another checkout", folder / "hostile"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".conda", ".nox", ".venv", "build", "wheelhouse"))
    (checkout / "CMakeCache.txt").write_text("CMAKE_CXX_COMPILER:FILEPATH=/gone/c++\n")
    for path in (bad / "bin", folder / "cache/ktransformers", folder / "longer-temporary"):
        path.mkdir(parents=True)
    (folder / "cache/ktransformers/packages").symlink_to(CACHE / "packages")  # the downloads, but not where they go
    for name in _TOOLS:
        (bad / "bin" / name).write_text("#!/bin/sh\nexit 1\n")
        (bad / "bin" / name).chmod(0o755)
    for name in ("sitecustomize.py", "Python.h", "cstdint"):
        (bad / name).write_text("raise SystemExit('a hostile file was read')\n")

    hostile = dict.fromkeys(("PYTHONPATH", "CUDA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV", "CPATH", "PIP_TARGET"), str(bad))
    hostile |= dict.fromkeys(("CC", "CXX", "CUDACXX", "CUDAHOSTCXX"), f"{bad}/bin/cc")
    hostile |= {"PATH": f"{bad}/bin", "CXXFLAGS": "-O0 -march=native", "CUDAARCHS": "50", "KT_CUDA": "OFF"}
    hostile |= {"CMAKE_ARGS": "-DCMAKE_BUILD_TYPE=Debug", "SOURCE_DATE_EPOCH": "1700000000", "TZ": "Asia/Kathmandu"}
    hostile |= {"XDG_CACHE_HOME": f"{folder}/cache", "TMPDIR": f"{folder}/longer-temporary"}
    run(sys.executable, "-I", "-c", _MAIN, "wheels", *str(target).split(), env=os.environ | hostile, cwd=checkout)
    return checkout / "wheelhouse"
