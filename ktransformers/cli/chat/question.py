"""The one message of a chat that is not interactive."""

import sys

from kt_machine.pipes import is_fed_by_a_command, is_readable
from ktransformers.errors import RequestError

_PATIENCE_SECONDS = 2.0


def only_message(question: str | None) -> str:
    """The piped input, and then the question."""
    piped = _piped(is_optional=bool(question)).lstrip("\N{ZERO WIDTH NO-BREAK SPACE}\n").rstrip()
    if "\0" in piped:
        raise RequestError("The piped input is binary, or in UTF-16. Convert it to UTF-8 text.")
    return "\n\n".join(filter(None, (piped, question)))


def _piped(is_optional: bool) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if is_optional and not is_readable(descriptor := sys.stdin.fileno(), _PATIENCE_SECONDS):
        if is_fed_by_a_command(descriptor):
            print("Waiting for the piped input.", file=sys.stderr)
        elif not is_readable(descriptor, 0):  # the command may have ended just now
            print(
                "warning: stdin is open but silent, so the question is asked alone. "
                "To wait for input, send the question through stdin too. To skip the wait, add </dev/null.",
                file=sys.stderr,
            )
            return ""
    return sys.stdin.read()
