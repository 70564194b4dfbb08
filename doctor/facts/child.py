"""Running what might crash or hang somewhere else."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class ProbeError(Exception):
    """A child process failed. The message says how."""


def run_command(command: Sequence[str], timeout: float = 20) -> str:
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=os.environ | {"LC_ALL": "C.UTF-8"},  # the output is parsed
        )
    except subprocess.TimeoutExpired:
        raise ProbeError(f"no answer in {timeout:g} s") from None
    except OSError as error:
        raise ProbeError(f"{command[0]}: {error.strerror}") from None
    if child.returncode < 0:
        raise ProbeError(f"crashed with {signal.strsignal(-child.returncode)}")
    if child.returncode:
        raise ProbeError(child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}")
    return child.stdout


def run_probe(module: str, *arguments: object, timeout: float = 20) -> Any:
    """Returns module.probe(*arguments), from a new interpreter with this one's import path, through JSON."""
    code = (
        "import sys; sys.path[:] = sys.argv[3:]; import importlib, json; "
        "result = importlib.import_module(sys.argv[1]).probe(*json.loads(sys.argv[2])); "
        "print(); print(json.dumps(result))"
    )
    output = run_command([sys.executable, "-c", code, module, json.dumps(arguments), *sys.path], timeout)
    try:
        return json.loads(output.splitlines()[-1])  # a library may have printed before it
    except (IndexError, ValueError):
        raise ProbeError("it ended without an answer") from None


def package_folders(name: str) -> list[Path]:
    """Where a package lies, without importing it. An editable install has two folders."""
    spec = find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]
