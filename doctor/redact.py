"""Takes secrets and user names out of a report."""

import getpass
import os
import re
from contextlib import suppress
from typing import Any

_SECRET_NAME = r"(?:token|secret|passw(?:or)?d|api[-_]?key|access[-_]?key|credential)s?(?<!tokens)"
_RULES = (
    (r"\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA)[\w-]{12,}", "<secret>"),
    (r"(?i)\b(bearer|basic) [\w.~+/=-]{12,}", r"\1 <secret>"),
    (r"://[^\s/@]+@", "://<secret>@"),
    (
        rf"(?i)((?:\b|_)(?:{_SECRET_NAME}|signature|sig)[\"']?(?:=|: ?(?=[\"'])|(?<=key): ?)[\"']?)[^\s\"'&,]+",
        r"\1<secret>",
    ),
    (rf"(?i)(--[\w-]*{_SECRET_NAME} +)\S+", r"\1<secret>"),
    (r"(?i)(/home/|/Users/|[\\]+Users[\\]+)[^\s/\\\"':]+", r"\1<user>"),
    (r"\b[\w.-]+@[\w.-]+(?=:[~/]| [~\w-]+\][$#])", "<user>@<host>"),  # a shell's prompt
)
_FIXED_KEYS = ("id", "status")  # our own words, which a user may happen to be named after


def redacted(value: Any) -> Any:
    """A copy of a JSON document."""
    if isinstance(value, dict):
        return {key: item if key in _FIXED_KEYS else redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item) for item in value]
    return _redact(value) if isinstance(value, str) else value


def _redact(text: str) -> str:
    for name, secret in os.environ.items():
        if len(secret) >= 8 and re.search(rf"(?i)(?:^|_)(?:{_SECRET_NAME}|key)$", name):
            text = text.replace(secret, "<secret>")
    home = os.environ.get("HOME", "").rstrip("/")
    for folder in filter(None, {home, home and os.path.realpath(home)}):
        text = re.sub(rf"(?<![\w.~-]){re.escape(folder)}(?![\w-])", "~", text)
    for pattern, replacement in _RULES:
        text = re.sub(pattern, replacement, text)
    for user in _user_names():
        text = re.sub(rf"(?<![^\W_]|<){re.escape(user)}(?![^\W_]|>)", "<user>", text)
    return text


def _user_names() -> set[str]:
    names = {os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    return names - {"", "root"}
