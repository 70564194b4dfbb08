"""Text in and text out, over the engine: what the Python class, the server and the commands all call."""

import asyncio
import queue
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from ktransformers.engine.loop import Engine
from ktransformers.engine.request import Event, Finish, Request
from ktransformers.errors import GenerationError, RequestError
from ktransformers.graph.sampling import Sampling
from ktransformers.text.chat_template import Message
from ktransformers.text.stream import Detokenizer, StopStrings
from ktransformers.text.tokenizer import Tokenizer

_MOST_STOPS, _LONGEST_STOP = 64, 1024
_SLICE = 1 << 16  # characters


@dataclass(frozen=True)
class Options:
    max_tokens: int | None = None  # None, or more than fits, runs to the end of the context
    sampling: Sampling = field(default_factory=Sampling)
    stop: str | Sequence[str] | None = None
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        limit: object = self.max_tokens
        if limit is not None and not (isinstance(limit, Integral) and int(limit) > 0):
            raise RequestError(f"max_tokens must be a positive integer, not {limit!r}.", "max_tokens")
        if isinstance(self.stop, Iterator):  # it can be read only once
            object.__setattr__(self, "stop", list(self.stop))
        stops = self.stop_strings
        if len(stops) > _MOST_STOPS or not all(isinstance(stop, str) and len(stop) <= _LONGEST_STOP for stop in stops):
            raise RequestError(
                f"stop must be at most {_MOST_STOPS} strings of up to {_LONGEST_STOP} characters.", "stop"
            )

    @property
    def stop_strings(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) or not isinstance(self.stop, Iterable) else self.stop
        return [stop for stop in stops if stop]


class Generation:
    """One request that has been checked. It runs while one of its two streams is being read."""

    def __init__(
        self,
        engine: Engine,
        prompt: list[int],
        max_tokens: int,
        options: Options,
        stop_tokens: frozenset[int],
        detokenizer: Detokenizer,
    ) -> None:
        self.prompt_tokens = len(prompt)
        self.token_ids: list[int] = []
        self.first_token_time = self.last_token_time = 0.0  # by time.monotonic
        self.failed = False
        self._request: Request | None = None
        self.finish_reason: Finish | None = None
        self._engine, self._prompt, self._max_tokens = engine, prompt, max_tokens
        self._sampling, self._stop_tokens = options.sampling, stop_tokens
        self._detokenizer, self._stops = detokenizer, StopStrings(options.stop_strings)

    @property
    def cached_tokens(self) -> int:
        """Those of the prompt that were not computed again."""
        return (self._request and self._request.reused) or 0

    def pieces(self) -> Generator[str, None, None]:
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        request = self._submit(events.put)
        try:
            while not self.finish_reason:
                if piece := self._text_of(events.get()):
                    yield piece
        finally:
            self._engine.cancel(request)

    async def pieces_async(self) -> AsyncGenerator[str, None]:
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Event] = asyncio.Queue()
        request = self._submit(lambda event: loop.call_soon_threadsafe(events.put_nowait, event))
        try:
            while not self.finish_reason:
                if piece := self._text_of(await events.get()):
                    yield piece
        finally:
            self._engine.cancel(request)

    def _submit(self, emit: Callable[[Event], object]) -> Request:
        self._request = request = Request(self._prompt, self._max_tokens, emit, self._sampling, self._stop_tokens)
        try:
            self._engine.submit(request)
        except GenerationError as error:
            emit(Event(error=error))
        return request

    def _text_of(self, event: Event) -> str:
        if event.error:
            self.failed = True
            raise event.error
        text = ""
        if event.token is not None:
            self.last_token_time = time.monotonic()
            self.first_token_time = self.first_token_time or self.last_token_time
            self.token_ids.append(event.token)
            if event.finish != "stop":
                text = self._detokenizer.push(event.token)
        if event.finish:
            text = self._stops.push(text + self._detokenizer.flush()) + self._stops.flush()
        else:
            text = self._stops.push(text)
        self.finish_reason = "stop" if self._stops.found else event.finish
        return text


@dataclass(frozen=True)
class Service:
    name: str
    engine: Engine
    tokenizer: Tokenizer
    vocabulary: int
    context: int

    def complete(self, prompt: str | Iterable[int], options: Options) -> Generation:
        ids = self._checked(self._encoded(prompt, "prompt") if isinstance(prompt, str) else prompt, "prompt", room=1)
        return self._generation(ids, options, Detokenizer(self.tokenizer, ids))

    def chat(self, messages: Sequence[Message], options: Options) -> Generation:
        # The template writes the special tokens itself, and the answer is a new text with no leading space.
        ids = self._encoded(self.tokenizer.chat_template.render(messages), "messages", add_special_tokens=False)
        return self._generation(self._checked(ids, "messages", room=1), options, Detokenizer(self.tokenizer))

    def logits(self, token_ids: Iterable[int]) -> NDArray[np.float32]:
        ids = self._checked(token_ids, "token_ids", room=0)
        logits, row = np.empty((len(ids), self.vocabulary), np.float32), 0
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        request = Request(ids, max_tokens=0, emit=events.put)
        self.engine.submit(request)
        try:
            while row < len(logits):
                event = events.get()
                if event.error:
                    raise event.error
                if event.logits is not None:
                    logits[row : row + len(event.logits)] = event.logits
                    row += len(event.logits)
        finally:
            self.engine.cancel(request)
        return logits

    def _generation(self, ids: list[int], options: Options, detokenizer: Detokenizer) -> Generation:
        max_tokens = min(options.max_tokens or self.context, self.context - len(ids))
        stop_tokens = frozenset() if options.ignore_eos else self.tokenizer.stop_ids
        return Generation(self.engine, ids, max_tokens, options, stop_tokens, detokenizer)

    def _encoded(self, text: str, parameter: str, add_special_tokens: bool = True) -> list[int]:
        # Tokenizing takes 300 bytes a character, so a huge text is first counted in slices, and refused early.
        count = 0
        for start in range(0, len(text) - _SLICE, _SLICE):
            count += len(self.tokenizer.encode(text[start : start + _SLICE], add_special_tokens=False))
            if count > 2 * self.context:  # far more than the cuts could have added
                raise self._too_long(f"over {count // 2:,}", parameter, room=1)
        return self.tokenizer.encode(text, add_special_tokens)

    def _too_long(self, count: str, parameter: str, room: int) -> RequestError:
        return RequestError(
            f"The prompt has {count} tokens, but the maximum context length is {self.context:,} tokens"
            f"{', including the answer' if room else ''}. Shorten it, or load the model with a larger context.",
            parameter,
            "context_length_exceeded",
        )

    def _checked(self, tokens: Iterable[object], parameter: str, room: int) -> list[int]:
        if not isinstance(tokens, Iterable) or isinstance(tokens, bytes | bytearray):
            raise RequestError(f"{parameter} must be a list of token ids, not {tokens!r:.40}.", parameter)
        given = list(tokens)
        if not given:
            raise RequestError(f"{parameter} is empty. Give at least one token.", parameter)
        if len(given) + room > self.context:
            raise self._too_long(f"{len(given):,}", parameter, room)
        ids = []
        for token in given:
            if not isinstance(token, int | np.integer) or isinstance(token, bool) or not 0 <= token < self.vocabulary:
                raise RequestError(
                    f"{parameter} holds {token!r:.40}, but token ids are integers from 0 to {self.vocabulary - 1}.",
                    parameter,
                )
            ids.append(int(token))
        return ids
