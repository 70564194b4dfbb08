"""The installed `kt` command, run as a user would, away from the source tree."""

import os
import re
import subprocess
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

KT = str(Path(sysconfig.get_path("scripts")) / "kt")


def _where(env, cwd=None):
    """None unsets a variable."""
    variables = {key: str(value) for key, value in (dict(os.environ) | (env or {})).items() if value is not None}
    return {"cwd": cwd or sysconfig.get_path("scripts"), "env": variables}


def kt(*arguments, env=None, cwd=None, input="", program=(KT,)):
    command = [*program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, errors="surrogateescape", input=input, **_where(env, cwd))
    assert "Traceback" not in result.stderr, result.stderr
    return result


@contextmanager
def serving(*arguments, env=None):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        with log.open("w") as sink:
            process = subprocess.Popen([KT, "serve", *map(str, arguments), "--port", "0"], stderr=sink, **_where(env))
        try:
            while not (ready := re.search(r"Ready at (\S+)/v1", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield SimpleNamespace(url=ready[1], process=process, log=log.read_text)
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in log.read_text(), log.read_text()


def process_status(pid, name):
    """A size from /proc, in bytes."""
    return 1024 * int(re.search(rf"{name}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])


def wait_until_idle(pid, seconds=60):
    """True once the process has used no processor time for half a second."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        if ticks == last:
            return True
        last = ticks
        time.sleep(0.5)
    return False
