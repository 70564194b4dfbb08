"""The terminal's input modes."""

import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LFLAG = 3  # the index of the local modes in termios's attributes


@contextmanager
def echo_off() -> Iterator[None]:
    """Typed keys wait unseen for the next read, and Ctrl-C still raises SIGINT."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        yield
        return
    before, during = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    # Without NOFLSH, Ctrl-C would discard output that the terminal has not shown yet.
    during[_LFLAG] = during[_LFLAG] & ~(termios.ECHO | termios.ICANON) | termios.NOFLSH
    termios.tcsetattr(sys.stdin, termios.TCSANOW, during)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may have closed
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
