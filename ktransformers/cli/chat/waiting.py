"""The line on a terminal's stderr that says what the model is doing until its answer shows."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ktransformers.cli.chat.screen import supports_cursor_movement
from ktransformers.frontend.progress import Progress

_QUIET_SECONDS = 1.0  # so that it does not flash before a quick answer
_FRAME_SECONDS, _DUMB_FRAME_SECONDS = 0.125, 10.0
_ERASE = "\r\x1b[K"


class WaitingLine:
    def __init__(self) -> None:
        self.is_reasoning = False
        self._start, self._ended = time.monotonic(), threading.Event()
        self._latest: tuple[Progress, float] | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    @contextmanager
    def shown(self) -> Iterator[None]:
        if sys.stderr.isatty():
            self._thread.start()
        try:
            yield
        finally:
            self.end()

    def update(self, progress: Progress) -> None:
        self._latest = progress, time.monotonic()

    def end(self) -> None:
        """Returns once the line is erased."""
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        if self._ended.wait(_QUIET_SECONDS):
            return
        if not supports_cursor_movement(sys.stderr):
            while not self._ended.is_set():
                print(f"[{self._words()}]", file=sys.stderr, flush=True)
                self._ended.wait(_DUMB_FRAME_SECONDS)
            return
        frames = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏" if sys.stderr.encoding.lower().startswith("utf") else "|/-\\"
        while not self._ended.is_set():
            row = f"{frames[int(time.monotonic() / _FRAME_SECONDS) % len(frames)]} {self._words()}"
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(f"{_ERASE}\x1b[2m{row[: columns - 1]}\x1b[0m", end="", file=sys.stderr, flush=True)
            self._ended.wait(_FRAME_SECONDS)
        print(_ERASE, end="", file=sys.stderr, flush=True)

    def _words(self) -> str:
        now = time.monotonic()
        elapsed = f"{now - self._start:.0f} s"
        if self.is_reasoning:
            return f"Reasoning, {elapsed}"
        if not self._latest:
            return f"Waiting for the model, {elapsed}"
        progress, reported = self._latest
        if progress.seconds_left is None:
            return f"Reading the prompt of {progress.total:,} tokens, {elapsed}"
        # A chunk can take many seconds, and the time left counts down meanwhile.
        return str(progress._replace(seconds_left=progress.seconds_left - (now - reported)))
