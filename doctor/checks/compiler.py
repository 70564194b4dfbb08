from doctor.facts.compiler import Compiler
from doctor.finding import Finding

OLDEST = {"GCC": 11, "Clang": 14}  # CMakeLists.txt enforces the same
_INSTALL = (
    f"Install GCC {OLDEST['GCC']} or newer (`conda install -c conda-forge cxx-compiler`, `sudo apt install g++` or "
    "`sudo dnf install gcc-c++`), and point CXX at it if it is not the default."
)


def check_compiler(compiler: Compiler | None) -> Finding:
    """Only a source build needs one, so no fault here is a failure."""
    id = "build.compiler"
    if compiler is None:
        return Finding(id, "skip", "No C++ compiler. Only a build from source needs one.", _INSTALL)
    if compiler.error:
        return Finding(
            id, "warn", f"{compiler.command} does not work ({compiler.error}), so a source build would fail.", _INSTALL
        )
    described = f"{compiler.command} is {compiler.family} {compiler.version[0]}.{compiler.version[1]}"
    if compiler.version[0] < OLDEST[compiler.family]:
        return Finding(id, "warn", f"{described}, too old for C++20, so a source build would fail.", _INSTALL)
    return Finding(id, "ok", f"{described}.")
