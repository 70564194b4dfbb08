"""llama.cpp's /infill, which its editor plugins use."""

import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import reduce
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from ktransformers.errors import GenerationError
from ktransformers.frontend.generation import Generation
from ktransformers.frontend.infill import Infill
from ktransformers.frontend.params import SamplingParams
from ktransformers.server.fields import NO_LIMIT, Fields, SamplingFields
from ktransformers.server.http.errors import ErrorResponse
from ktransformers.server.http.leases import service_for
from ktransformers.server.http.metrics import record
from ktransformers.server.http.routing import AlwaysJsonRoute
from ktransformers.server.http.transport import Awaited, Stream, event
from ktransformers.server.registry import Registry
from ktransformers.server.unsupported import refuse_unsupported
from ktransformers.server.wire import Json


class OtherFile(Fields):
    filename: str = "tmp"
    text: str


class InfillBody(SamplingFields):
    model: str | None = None
    input_prefix: str
    input_suffix: str
    input_extra: list[OtherFile] | None = None
    prompt: str | None = None  # the part of the cursor's line that is before it
    n_predict: Annotated[int, Field(ge=NO_LIMIT)] | None = None  # 0 only fills the prefix cache
    n_indent: Annotated[int, Field(ge=0, le=1000)] | None = None
    t_max_predict_ms: float | None = None
    ignore_eos: bool | None = None
    stream: bool | None = None
    response_fields: list[str] | None = None

    def params(self, defaults: SamplingParams) -> SamplingParams:
        refuse_unsupported(self.model_extra)
        limit = None if self.n_predict in (None, NO_LIMIT) else self.n_predict or 1
        return self.sampled(defaults).updated(max_tokens=limit, ignore_eos=self.ignore_eos)

    def infill(self) -> Infill:
        files = [(file.filename, file.text) for file in self.input_extra or ()]
        return Infill(self.input_prefix + (self.prompt or ""), self.input_suffix, files)


def routes(registry: Registry) -> APIRouter:
    router = APIRouter(route_class=AlwaysJsonRoute)

    @router.post("/infill")
    def infill(body: InfillBody, request: Request) -> Response:
        able = (slot.name for slot in registry.slots if "insert" in slot.description.capabilities)
        service = service_for(request, body.model or next(able, None))  # the plugins name no model
        generation, was_cut = service.infill(body.infill(), body.params(service.defaults), may_cut=True)
        record(request, service, generation)
        reply = _Reply(body, generation, was_cut)
        return Stream(reply.events()) if body.stream else Awaited(reply.at_once)

    return router


class _Reply:
    def __init__(self, body: InfillBody, generation: Generation, was_cut: bool) -> None:
        self._body, self._generation, self._was_cut = body, generation, was_cut
        self._text, self._hit_limit = "", False
        # The start of a line that leaves the cursor's block.
        self._outdent = re.compile(rf"\n[ \t]{{0,{body.n_indent - 1}}}(?=\S)" if body.n_indent else "(?!)")

    async def at_once(self) -> Response:
        async with aclosing(self._pieces()) as pieces:
            ending = self._ending("".join([piece async for piece in pieces]))
        paths = ((path, reduce(_field, path.split("/"), ending)) for path in self._body.response_fields or ())
        return JSONResponse({path: value for path, value in paths if value is not None} or ending)

    async def events(self) -> AsyncGenerator[str, None]:
        try:
            async with aclosing(self._pieces()) as pieces:
                async for piece in pieces:
                    yield event({"index": 0, "content": piece, "stop": False})
        except GenerationError as error:
            yield event(ErrorResponse(500, str(error)).body("/infill"))
        else:
            yield event(self._ending(""))

    async def _pieces(self) -> AsyncGenerator[str, None]:
        async with aclosing(self._generation.parts_async()) as parts:
            async for part in parts:
                sent, self._text = len(self._text), self._text + part.text * (self._body.n_predict != 0)
                if (end := self._end_after(sent)) is not None:
                    self._text, self._hit_limit = self._text[:end], True
                    self._generation.finish_reason = "length"
                if piece := self._text[sent:]:
                    yield piece
                if self._hit_limit:
                    return

    def _end_after(self, sent: int) -> int | None:
        if outdent := self._outdent.search(self._text, max(0, self._text.rfind("\n", 0, sent))):
            return max(sent, outdent.start())
        limit, seconds = self._body.t_max_predict_ms or 0, time.monotonic() - self._generation.first_token_time
        return at + 1 if 0 < limit < 1000 * seconds and (at := self._text.find("\n", sent)) >= 0 else None

    def _ending(self, content: str) -> Json:
        generation, progress = self._generation, self._generation.progress
        assert progress
        limited, tokens = generation.finish_reason == "length", len(generation.token_ids)
        timings = _timing("prompt", progress.total - progress.cached, progress.seconds)
        timings |= _timing("predicted", tokens, generation.last_token_time - generation.first_token_time)
        return {
            "index": 0,
            "content": content,
            "stop": True,
            "model": generation.model,
            "stop_type": "limit" if limited else "word" if generation.stop_string else "eos",
            "stopping_word": generation.stop_string or "",
            "has_new_line": "\n" in self._text,
            "truncated": self._was_cut,
            "tokens_predicted": tokens,
            "tokens_evaluated": progress.total,
            "tokens_cached": progress.cached,
            "timings": timings | {"cache_n": progress.cached},
        }


def _timing(name: str, tokens: int, seconds: float) -> Json:
    rates = {"per_token_ms": 1000 * seconds / max(1, tokens), "per_second": tokens / seconds if seconds > 0 else 0}
    return {f"{name}_{key}": value for key, value in ({"n": tokens, "ms": 1000 * seconds} | rates).items()}


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
