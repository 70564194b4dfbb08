"""A terminal's scrollback, which is written once, and below it a few live rows, which are redrawn."""

import os
import sys
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.segment import Segments
from rich.text import Text
from rich.theme import Theme

_THEME = Theme({"markdown.code": "bold cyan"})  # rich's own has a black background
_ASCII = str.maketrans("•│▌─", "*||-")


def supports_cursor_movement(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM", "").lower() not in ("", "dumb", "unknown")


class Screen:
    """Not rich's Live, which redraws every row in each frame, and pads or breaks the lines of code."""

    def __init__(self) -> None:
        self.console = Console(force_terminal=True, theme=_THEME)
        self._live: list[Text] = []  # the cursor is at the start of the row below them

    @property
    def size(self) -> os.terminal_size:
        columns, lines = os.get_terminal_size(sys.stdout.fileno())
        return os.terminal_size((columns or 80, lines or 24))

    def draw(self, finished: Sequence[Text], live: Sequence[Text] = ()) -> None:
        """A finished line may have any length. A live row must fit the width."""
        columns, height = self.size
        # A row that scrolled off the top could not be taken back.
        live = list(live[-max(height - 2, 1) :])
        lines, same = [*finished, *live], 0
        while same < min(len(lines), len(self._live)) and lines[same] == self._live[same]:
            same += 1
        # A terminal that has been narrowed has wrapped them.
        stale = sum(max(-(-row.cell_len // columns), 1) for row in self._live[same:])
        erasure = f"\r\x1b[{stale}A\x1b[J" if stale else ""
        self._live = live
        # In one write, so that the erasure is never seen.
        sys.stdout.write(erasure + "".join(f"{self._encoded(line)}\n" for line in lines[same:]))
        sys.stdout.flush()

    def _encoded(self, line: Text) -> str:
        with self.console.capture() as capture:
            # As segments, which keep their tabs.
            self.console.print(Segments(line.render(self.console)), end="", crop=False)
        return capture.get() if self.console.encoding.startswith("utf") else capture.get().translate(_ASCII)
