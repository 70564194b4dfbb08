"""How long a model stays loaded after a request: a number of seconds, or a duration as Go writes them."""

import math
import re

from ktransformers.errors import RequestError

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)}|$)", re.ASCII)


def seconds_of(given: object) -> float | None:
    """A negative one means for ever."""
    if given is None:
        return None
    if isinstance(given, int | float) and not isinstance(given, bool) and given == given:
        return float(given) if 0 <= given < 1e15 else math.inf
    if isinstance(given, str) and len(given) < 100 and (text := given.lstrip("+-")) and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS.get(unit, 1) for number, unit in _PART.findall(text))
        return math.inf if seconds and given.startswith("-") else seconds
    raise RequestError(f'keep_alive must be seconds, or a duration such as "10m", not {given!r:.40}.', "keep_alive")
