"""The server's log, on standard error."""

import sys
import time
from contextlib import suppress


def log(line: str) -> None:
    with suppress(OSError):  # a full disk or a closed pipe is no reason to stop serving
        print(time.strftime("%Y-%m-%d %H:%M:%S"), line, file=sys.stderr)


def harmless(text: str) -> str:
    """A client's text must not begin a line or steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
