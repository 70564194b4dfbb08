#!/usr/bin/env python3
"""Does all the set-up on a fresh machine, inside this folder.

python3 bootstrap.py serve MODEL    install into .venv, then run `kt serve MODEL` (or any other kt command)
python3 bootstrap.py test           run the linters, the type checker and the tests
python3 bootstrap.py nox ARGUMENTS  run any nox session, as in `nox -s wheels -- cpu`
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SOURCES = ("CMakeLists.txt", "pyproject.toml", "cmake/*", "csrc/**/*")


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"error: This is Python {sys.version.split()[0]}. Run the command with Python 3.10 or newer.")
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    if sys.argv[1] in ("test", "nox"):
        os.environ.pop("PYTHONPATH", None)  # its packages would stand in for those of nox's environments
        scripts = install(ROOT / ".nox/nox", "nox>=2025.2.9", version="1")
        command = [str(scripts / "nox"), "--noxfile", str(ROOT / "noxfile.py"), *sys.argv[2:]]
    else:
        # Editable, or else this folder would hide the install from a Python that starts here.
        command = [str(install(ROOT / ".venv", "-e", str(ROOT), version=source_hash()) / "kt"), *sys.argv[1:]]
    os.execv(command[0], command)


def install(environment: Path, *requirement: str, version: str) -> Path:
    """Installs into a virtual environment, unless this version is there. Returns its folder of commands."""
    scripts, stamp = environment / "bin", environment / "installed-version"
    if stamp.exists() and stamp.read_text() == version:
        return scripts
    if sys.argv[1] != "nox":  # the locked builds bring their own compilers
        from doctor.gates import before_build

        before_build()
    if not (scripts / "pip").exists():
        run([sys.executable, "-m", "venv", str(environment)], "Debian and Ubuntu need python3-venv for it.")
    print(f"Installing into {environment}. A build takes a minute or two.", file=sys.stderr)
    run([str(scripts / "python"), "-m", "pip", "install", "--quiet", *requirement], "Its reason is above.")
    stamp.write_text(version)
    return scripts


def run(command: "list[str]", cure: str) -> None:
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"error: `{' '.join(command)}` failed. {cure}")


def source_hash() -> str:
    digest = hashlib.sha256(bytes(ROOT))
    for path in sorted(path for pattern in SOURCES for path in ROOT.glob(pattern) if path.is_file()):
        digest.update(bytes(path) + path.read_bytes())
    return digest.hexdigest()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
