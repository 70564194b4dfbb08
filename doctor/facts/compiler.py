"""The C++ compiler that a source build would use."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass

from doctor.facts.child import ProbeError, run_command


@dataclass(frozen=True)
class Compiler:
    command: str
    family: str = ""  # GCC or Clang
    version: tuple[int, int] = (0, 0)
    error: str | None = None


def collect_compiler() -> Compiler | None:
    command = os.environ.get("CXX") or next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None)
    if not command:
        return None
    try:
        # Its own macros, since the wording of --version differs between distributions.
        listing = run_command([*shlex.split(command), "-x", "c++", "-dM", "-E", "-"])
    except (ProbeError, ValueError) as error:
        return Compiler(command, error=str(error))
    macros = {name: int(value) for name, value in re.findall(r"^#define (\w+) (\d+)$", listing, re.MULTILINE)}
    for family, major, minor in (
        ("Clang", "__clang_major__", "__clang_minor__"),
        ("GCC", "__GNUC__", "__GNUC_MINOR__"),
    ):
        if major in macros:
            return Compiler(command, family, (macros[major], macros.get(minor, 0)))
    return Compiler(command, error="it is neither GCC nor Clang")
