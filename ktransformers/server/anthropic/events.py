"""An answer as Anthropic's stream of events."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ktransformers.chat.reply import Block, Part
from ktransformers.errors import GenerationError
from ktransformers.server.anthropic.answer import Answer
from ktransformers.server.http.errors import ErrorResponse
from ktransformers.server.http.transport import event

# Anthropic's clients drop pings before a watchdog above them, such as Claude Code's, can see one. An empty delta
# gets through, but needs a block, which may then stay empty. So only a wait as long as this opens one.
PINGS_ONLY_SECONDS = 60.0
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class Events:
    """The filler also moves the stream on, so all the events of one change of state are sent as one text."""

    def __init__(self, answer: Answer, expects_reasoning: bool) -> None:
        self._answer, self._expects_reasoning = answer, expects_reasoning
        self._arrival, self._has_started = time.monotonic(), False
        self._block: Block | None = None
        self._index = -1

    async def all(self) -> AsyncGenerator[str, None]:
        try:
            async with aclosing(self._answer.parts()) as parts:
                async for part in parts:
                    if events := self._start() + self._of(part):
                        yield events
        except GenerationError as error:
            yield event(ErrorResponse(500, str(error)).body("/v1/messages"), "error")
        else:
            ending = _event("message_delta", delta=self._answer.ending(), usage=self._answer.usage())
            yield self._start() + self._close() + ending + _event("message_stop")

    def filler(self) -> str:
        events = self._start() + _event("ping")
        if not self._block and time.monotonic() - self._arrival >= PINGS_ONLY_SECONDS:
            events += self._open(Block("reasoning" if self._expects_reasoning else "text", ""))
        return events + self._delta("")

    def _start(self) -> str:
        """It waits for something else to send, by when the cached tokens are known unless the request is queued."""
        had_started, self._has_started = self._has_started, True
        return "" if had_started else _event("message_start", message=self._answer.opening())

    def _of(self, part: Part) -> str:
        if part.kind == "call":
            return self._open(Block("call", part.text))
        if part.kind == "arguments":
            return self._delta(part.text)
        assert part.kind != "progress"  # which no request on this route can ask for
        block = self._block if self._block and self._block.kind == part.kind else Block(part.kind, "")
        events = "" if block is self._block else self._open(block)
        block.text += part.text
        return events + (self._delta(part.text) if part.kind == "text" or self._answer.shows_reasoning else "")

    def _open(self, block: Block) -> str:
        closing = self._close()
        self._block, self._index = block, self._index + 1
        content = self._answer.content(block) | ({"signature": ""} if block.kind == "reasoning" else {})
        return closing + _event("content_block_start", index=self._index, content_block=content)

    def _delta(self, text: str) -> str:
        if not self._block:
            return ""
        kind, field = _DELTAS[self._block.kind]
        return _event("content_block_delta", index=self._index, delta={"type": kind, field: text})

    def _close(self) -> str:
        if not self._block:
            return ""
        stop = _event("content_block_stop", index=self._index)
        if self._block.kind != "reasoning":
            return stop
        delta = {"type": "signature_delta", "signature": self._answer.content(self._block)["signature"]}
        return _event("content_block_delta", index=self._index, delta=delta) + stop


def _event(name: str, **fields: object) -> str:
    return event({"type": name, **fields}, name)
