"""An answer in Ollama's shape, whole or as lines of JSON."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from starlette.responses import Response

from ktransformers.chat.prompt.template import Message
from ktransformers.chat.reply import Block, Part, joined, text_of
from ktransformers.errors import GenerationError
from ktransformers.frontend.generation import Generation
from ktransformers.server.http.errors import ErrorResponse
from ktransformers.server.ollama.catalog import tagged
from ktransformers.server.ollama.context import packed
from ktransformers.server.wire import Json, TokenBytes, call_id, to_json, token_logprobs

# A route's own fields for some blocks, given how many calls came before them.
Fields = Callable[[Sequence[Block], int], Json]


def chat_fields(blocks: Sequence[Block], earlier_calls: int) -> Json:
    message: Json = {"role": "assistant", "content": text_of(blocks)} | _thinking(blocks)
    if calls := [_call(block, index) for index, block in enumerate(_whole_calls(blocks), earlier_calls)]:
        message["tool_calls"] = calls
    return {"message": message}


def generate_fields(blocks: Sequence[Block], earlier_calls: int) -> Json:
    return {"response": text_of(blocks)} | _thinking(blocks)


def loaded(model: str, fields: Fields, unloads: bool) -> Response:
    """For a request with nothing to answer, which has Ollama load or unload a model."""
    return json_response(
        _header(model) | fields((), 0) | {"done": True, "done_reason": "unload" if unloads else "load"}
    )


@dataclass
class Reply:
    fields: Fields
    arrival: float  # by time.monotonic
    loaded: float  # when it had its model
    generation: Generation
    history: Sequence[Message] = ()  # given if a `context` is to be returned
    _parts: list[Part] = field(default_factory=list)
    _sent_parts: int = 0
    _sent_calls: int = 0

    async def at_once(self, token_bytes: TokenBytes) -> Response:
        async with aclosing(self.generation.parts_async()) as parts:
            self._parts = [part async for part in parts]
        return await asyncio.to_thread(lambda: json_response(self._unsent(token_bytes) | self._ending()))

    async def lines(self, token_bytes: TokenBytes) -> AsyncGenerator[str, None]:
        try:
            async with aclosing(self.generation.parts_async()) as parts:
                async for part in parts:
                    if part.kind != "arguments" and self._holds_call:
                        yield _line(self._unsent(token_bytes))
                    self._parts.append(part)
                    if not self._holds_call:
                        yield _line(self._unsent(token_bytes))
        except GenerationError as error:
            yield _line(ErrorResponse(500, str(error)).body("/api/"))
        else:
            if self._holds_call:  # some clients take only the counts from the last line
                yield _line(self._unsent(token_bytes))
            yield _line(self._unsent(token_bytes) | self._ending())

    def filler(self) -> str:
        """A piece with no text, since clients parse every line, even a blank one."""
        return _line(self._piece(()))

    @property
    def _holds_call(self) -> bool:
        """A call is sent whole, so it waits for whatever follows its arguments."""
        return self._sent_parts < len(self._parts) and self._parts[self._sent_parts].kind == "call"

    def _piece(self, blocks: Sequence[Block]) -> Json:
        return _header(tagged(self.generation.model)) | self.fields(blocks, self._sent_calls) | {"done": False}

    def _unsent(self, token_bytes: TokenBytes) -> Json:
        piece = self._piece(blocks := joined(self._parts[self._sent_parts :]))
        if scored := self.generation.new_logprobs():
            piece["logprobs"] = token_logprobs(token_bytes, scored)
        self._sent_parts = len(self._parts)
        self._sent_calls += len(_whole_calls(blocks))
        return piece

    def _ending(self) -> Json:
        generation = self.generation
        ending: Json = {
            "done": True,
            "done_reason": "length" if generation.finish_reason == "length" else "stop",
            "total_duration": _nanoseconds(self.arrival, time.monotonic()),
            "load_duration": _nanoseconds(self.arrival, self.loaded),
            "prompt_eval_count": generation.prompt_tokens,
            "prompt_eval_duration": _nanoseconds(self.loaded, generation.first_token_time),
            "eval_count": len(generation.token_ids),
            "eval_duration": _nanoseconds(generation.first_token_time, generation.last_token_time),
        }
        if self.history:
            ending["context"] = packed([*self.history, chat_fields(joined(self._parts), 0)["message"]])
        return ending


def json_response(data: Json) -> Response:
    """Also a stream of one line, for a client that asked for a stream."""
    return Response(_line(data), media_type="application/json")


def timestamp(seconds_from_now: float = 0) -> str:
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds_from_now)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _line(data: Json) -> str:
    # In ASCII, because the Python client also ends a line at characters such as U+2028.
    return to_json(data, separators=(",", ":")) + "\n"


def _header(model: str) -> Json:
    return {"model": model, "created_at": timestamp()}


def _thinking(blocks: Sequence[Block]) -> Json:
    return {"thinking": thinking} if (thinking := text_of(blocks, "reasoning")) else {}


def _whole_calls(blocks: Sequence[Block]) -> list[Block]:
    """Half of an object cannot be sent, and a client would run a call that had only some of its arguments."""
    return [block for block in blocks if block.kind == "call" and block.parsed_arguments is not None]


def _call(block: Block, index: int) -> Json:
    # Ollama has the inner index. Some releases of Open WebUI read the outer, and without it merge the calls into one.
    function = {"index": index, "name": block.text, "arguments": block.parsed_arguments}
    return {"id": call_id(), "index": index, "function": function}


def _nanoseconds(start: float, end: float) -> int:
    return max(1, round((end - start) * 1e9))  # clients divide by it
