"""How an answer is shown: to a pipe, on a dumb terminal, or on one that can redraw."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rich.text import Text

from ktransformers.chat.reply import Part
from ktransformers.cli.chat.screen import Screen, supports_cursor_movement
from ktransformers.cli.chat.stream import MarkdownStream

Show = Callable[[Part], None]

_FRAME_SECONDS = 0.05  # however fast the tokens come
_GUTTER = "│ "  # marks the reasoning also where nothing can be dimmed


class PipeView:
    shows_reasoning = False

    @contextmanager
    def showing(self) -> Iterator[Show]:
        began = False

        def show(part: Part) -> None:
            nonlocal began
            if part.kind == "text":
                began = True
                print(part.text, end="", flush=True)

        try:
            yield show
            began = True  # an empty answer has its line too
        finally:
            print(end="\n" * began, flush=True)

    def note(self, text: str) -> None:
        print(text, file=sys.stderr)


class DumbView(PipeView):
    shows_reasoning = True

    @contextmanager
    def showing(self) -> Iterator[Show]:
        kind = None

        def show(part: Part) -> None:
            nonlocal kind
            if part.kind != kind:
                print("\n" * bool(kind), "[reasoning]" if part.kind == "reasoning" else "[answer]", sep="\n")
                kind = part.kind
            print(part.text, end="", flush=True)

        try:
            yield show
        finally:
            print(flush=True)


class LiveView:
    shows_reasoning = True

    def __init__(self) -> None:
        self._screen = Screen()

    @contextmanager
    def showing(self) -> Iterator[Show]:
        """Another thread draws, so that Ctrl-C never tears a frame."""
        self._screen.draw([Text()])
        painter = _Painter(self._screen)
        with ThreadPoolExecutor(1) as pool:
            painting = pool.submit(painter.run)

            def show(part: Part) -> None:
                if painting.done():
                    painting.result()  # raises its exception
                painter.arrived.append(part)

            try:
                yield show
            finally:
                painter.ended.set()
                painting.result()

    def note(self, text: str) -> None:
        self._screen.draw([_dimmed(Text(text))])


def view_for_stdout() -> PipeView | LiveView:
    return LiveView() if supports_cursor_movement(sys.stdout) else DumbView() if sys.stdout.isatty() else PipeView()


class _Painter:
    def __init__(self, screen: Screen) -> None:
        self.arrived: deque[Part] = deque()
        self.ended = threading.Event()
        self._screen = screen
        self._stream: MarkdownStream | None = None
        self._kind = ""

    def run(self) -> None:
        while not self.ended.wait(_FRAME_SECONDS):
            if self.arrived:
                self._screen.draw(self._finished(), self._styled(self._stream.live()) if self._stream else [])
        self._screen.draw(self._finished() + self._closing())

    def _finished(self) -> list[Text]:
        lines = []
        for _ in range(len(self.arrived)):
            kind, text = self.arrived.popleft()
            if not self._stream or kind != self._kind:
                lines += self._closing()
                self._stream, self._kind = MarkdownStream(self._screen.console), kind
            # The last column stays free, since terminals differ in when they wrap.
            self._stream.width = self._screen.size.columns - 1 - len(_GUTTER) * (kind == "reasoning")
            lines += self._styled(self._stream.push(text))
        return lines

    def _closing(self) -> list[Text]:
        if not self._stream:
            return []
        return self._styled(self._stream.close()) + [Text()] * self._stream.has_output

    def _styled(self, lines: list[Text]) -> list[Text]:
        return [_dimmed(Text(_GUTTER + line.plain)) for line in lines] if self._kind == "reasoning" else lines


def _dimmed(text: Text) -> Text:
    text.stylize("dim")
    return text
