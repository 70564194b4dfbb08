"""Reasoning efforts. A client names one of six, and a template has its own few."""

import re
from collections.abc import Callable
from typing import NamedTuple

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
OFF = "none"
_USUAL, _UNKNOWN_EFFORT = ("low", "medium", "high"), "probed"


class Efforts(NamedTuple):
    """Those of one template."""

    levels: tuple[str, ...] = _USUAL
    has_off: bool = False
    refuses_others: bool = False
    stays_off: bool = False  # unless it is given a level, as in Mistral Small 4

    @classmethod
    def of(cls, source: str, render: Callable[[str | None], str]) -> "Efforts":
        """`render` gives a prompt at an effort, or nothing if the template refuses it."""
        if "reasoning_effort" not in source:
            return cls()
        prompts = {level: prompt for level in (OFF, *EFFORTS, _UNKNOWN_EFFORT) if (prompt := render(level))}
        other = prompts.pop(_UNKNOWN_EFFORT, None)
        own = [level for level in prompts if other is None or re.search(f"['\"]{level}['\"]", source)]
        if other and _UNKNOWN_EFFORT in other.lower():  # it writes whatever it is given
            own += _USUAL
        elif other and other not in map(prompts.get, own):  # an else, which stands for a level that it does not name
            own += [level for level in ("medium", "high", "low") if level not in own][:1]
        stays_off = OFF in own and len({*prompts.values()}) > 1 and render(None) == prompts[OFF]
        return cls(tuple(level for level in EFFORTS if level in own) or _USUAL, OFF in own, other is None, stays_off)

    def nearest(self, effort: str) -> str:
        """Of two, the higher."""
        if effort == OFF:
            return OFF if self.has_off else self.levels[0]
        return min(reversed(self.levels), key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)))
