"""Numbered rows of data, and one report of all that are bad."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ktransformers.errors import RequestError

TOO_LONG = "context_length_exceeded"
_T_co = TypeVar("_T_co", covariant=True)
_U = TypeVar("_U")
_MAX_FAULTS, _MAX_NUMBERS = 10, 5
# What differs between two reports of one mistake: a position, a count, or the value that was found.
_PARTICULARS = re.compile(r"(?<=, not ).*|\d[\d,]*")


@dataclass(frozen=True)
class Rows(Generic[_T_co]):
    source: str
    unit: str  # "line" or "row"
    numbered: Sequence[tuple[int, _T_co]]

    def values(self) -> list[_T_co]:
        return [value for _, value in self.numbered]

    def converted(self, convert: Callable[[_T_co], _U]) -> "Rows[_U]":
        """Reports the mistakes together, so that they can be mended at once, and each only once."""
        good, faults = [], dict[str, list[tuple[int, str]]]()
        for number, value in self.numbered:
            try:
                good.append((number, convert(value)))
            except RequestError as error:
                kind = TOO_LONG if error.code == TOO_LONG else _PARTICULARS.sub("", str(error))
                faults.setdefault(kind, []).append((number, str(error)))
        if too_long := faults.get(TOO_LONG):  # the longest says how far to raise the context
            longest = max(too_long, key=lambda fault: (len(fault[1]), fault[1]))
            too_long.insert(0, too_long.pop(too_long.index(longest)))
        if kinds := list(faults.values()):
            unsaid = sum(map(len, kinds[_MAX_FAULTS:]))
            more = [f"And {unsaid:,} more, with other mistakes."] if unsaid else []
            raise RequestError("\n".join([*map(self._report, kinds[:_MAX_FAULTS]), *more]), "data")
        return Rows(self.source, self.unit, good)

    def _report(self, faults: list[tuple[int, str]]) -> str:
        (number, message), *others = faults
        report = f"{self.source}, {self.unit} {number}: {message}"
        if not others:
            return report
        numbers = ", ".join(str(other) for other, _ in others[:_MAX_NUMBERS])
        rest = f" and {len(others) - _MAX_NUMBERS:,} more" if others[_MAX_NUMBERS:] else ""
        return f"{report}\n  Likewise {self.unit}{'s' if others[1:] else ''} {numbers}{rest}."
