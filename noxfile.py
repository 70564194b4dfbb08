"""`nox` runs the quick sessions: lint, types and tests. The others are long, and run by name."""

import os
import shutil
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
MODELS = Path("build/models").absolute()


def install(session: nox.Session, *groups: str, defines: tuple[str, ...] = ()) -> None:
    """Builds a wheel of the checkout and installs that, as a user gets it, with some dependency groups."""
    wheels = Path(session.create_tmp()) / "wheel"
    shutil.rmtree(wheels, ignore_errors=True)
    settings = [f"--config-settings=cmake.define.{define}" for define in defines]
    session.run("python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, *settings, ".", silent=True)
    session.install(*PROJECT["project"]["dependencies"], *nox.project.dependency_groups(PROJECT, *groups))
    session.install("--force-reinstall", "--no-deps", *map(str, wheels.glob("*.whl")))


def llama_cpp_tool(session: nox.Session, name: str) -> str:
    path = shutil.which(name, path=os.environ.get("LLAMA_CPP"))
    if path is None:
        session.error(f"{name} is needed. Install llama.cpp, and put its tools on PATH or their folder in LLAMA_CPP.")
    return path


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, clang-format and import-linter."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    folders = ("benchmarks", "csrc", "tests")
    sources = sorted(path for folder in folders for path in Path(folder).rglob("*") if path.suffix in (".cpp", ".h"))
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """mypy, strictly, on everything but the tests."""
    session.install(*PROJECT["project"]["dependencies"], *nox.project.dependency_groups(PROJECT, "types"))
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests, against an installed wheel. Arguments after `--` go to pytest."""
    install(session, "test", "reference")
    session.run("pytest", *session.posargs)


@nox.session
def emulated(session: nox.Session) -> None:
    """The kernel tests on the AVX-512 source, on an AVX2 processor. Needs SIMDe's headers (libsimde-dev)."""
    install(session, "test", defines=("KT_EMULATE_AVX512=ON",))
    session.run("pytest", "tests/kernels", "-k", "avx512 or self_test", *session.posargs)


@nox.session
def sanitizers(session: nox.Session) -> None:
    """The kernel tests under AddressSanitizer and UBSan, and the pool's under ThreadSanitizer. Needs GCC."""
    install(session, "test", defines=("CMAKE_CXX_FLAGS=-fsanitize=address,undefined -fno-sanitize-recover=all",))
    compiler = os.environ.get("CXX", "c++")
    runtimes = (
        session.run(compiler, f"-print-file-name={name}", external=True, silent=True)
        for name in ("libasan.so", "libstdc++.so")
    )
    # Python itself is not instrumented, so the sanitizer and the C++ runtime that it hooks must be loaded first.
    environment = {"LD_PRELOAD": " ".join(str(path).strip() for path in runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    session.run("pytest", "tests/kernels", "--capture=sys", env=environment)
    session.run("pytest", "tests/native", env={"KT_TEST_CXXFLAGS": "-fsanitize=thread -g"})


@nox.session
def models(session: nox.Session) -> None:
    """Writes Granite as GGUF files into build/models. Needs llama.cpp's llama-quantize."""
    quantize = llama_cpp_tool(session, "llama-quantize")
    session.install("gguf", "safetensors", *nox.project.dependency_groups(PROJECT, "reference"))
    MODELS.mkdir(parents=True, exist_ok=True)
    session.run("python", "tests/support/convert.py", MODELS / "granite-bf16.gguf")
    for kind in ("Q8_0", "Q4_K_M"):
        session.run(
            quantize, MODELS / "granite-bf16.gguf", MODELS / f"granite-{kind}.gguf", kind, external=True, silent=True
        )


@nox.session
def quality(session: nox.Session) -> None:
    """Real Granite against transformers and llama.cpp. Needs `nox -s models` first, and llama-perplexity."""
    environment = {"KT_TEST_MODELS": str(MODELS), "KT_TEST_PERPLEXITY": llama_cpp_tool(session, "llama-perplexity")}
    install(session, "test", "reference")
    session.run("pytest", "tests/quality", "--capture=no", "--timeout=3600", *session.posargs, env=environment)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Speed beside the peers. Arguments after `--` go to benchmarks/compare.py."""
    install(session, "test")
    session.run("python", "benchmarks/compare.py", *session.posargs)
