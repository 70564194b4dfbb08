"""Traces an answer's parts back to its tokens: which of them spell its text, and how many were reasoning."""

from collections import deque
from collections.abc import Callable

from ktransformers.chat.parsing.reader import Reader, Reading
from ktransformers.chat.reply import Kind, Part
from ktransformers.chat.think_tags import THINK_TAGS

_REASONING_ENDS = (*(tags.end for tags in THINK_TAGS), "<|end|>")  # the last is gpt-oss's


class TracingReader(Reader):
    """Tokens are known by their places in the answer. A character's source is those that were decoded together."""

    def __init__(self, parser: Callable[[Reader], Reading[None]]) -> None:
        super().__init__(parser)
        self.reasoning_tokens = 0  # with the tags around it
        self._sources: list[range] = []  # of each character that has not been taken
        self._held: deque[range] = deque()  # of each character of text that a stop string may still claim
        self._decoded = self._spelled = self._counted = 0  # how far the tokens are decoded, released and counted
        self._may_be_thinking = True

    def read(self, text: str, tokens: int, last: bool) -> list[Part]:
        """`tokens` is how many there have been, with those of this text."""
        if text:
            self._sources += [range(self._decoded, tokens)] * len(text)
            self._decoded = tokens
        return self.push(text, last)

    def release(self, characters: int) -> list[int]:
        """The tokens that are new in so many more characters of the text."""
        places: list[int] = []
        for _ in range(characters):
            if (source := self._held.popleft()).stop > self._spelled:
                places += source
                self._spelled = source.stop
        return places

    def silent_end(self, tokens: int) -> range:
        """The tokens at the very end that spell nothing, unless they follow something other than text."""
        return range(self._spelled, tokens if self._spelled == self._decoded else 0)

    def emit(self, kind: Kind, text: str) -> None:
        super().emit(kind, text)
        if not text:
            return
        # A parser passes prose on before it takes it. What it writes itself has no source.
        sources = self._sources[: len(text)] if self._text.startswith(text) else [range(0)] * len(text)
        self._may_be_thinking = kind == "reasoning"
        self._count(sources[-1].stop)
        if kind == "text":
            self._held += sources

    def take(self, count: int) -> str:
        taken = super().take(count)
        if self._may_be_thinking and taken in _REASONING_ENDS:
            self._count(self._sources[len(taken) - 1].stop)
        del self._sources[:count]
        return taken

    def rewrite(self, count: int, text: str) -> None:
        super().rewrite(count, text)
        self._sources[:count] = [range(self._sources[0].start, self._sources[count - 1].stop)] * len(text)

    def _count(self, tokens: int) -> None:
        if tokens > self._counted:
            self.reasoning_tokens += tokens - self._counted if self._may_be_thinking else 0
            self._counted = tokens
