"""OpenAI's models, completions and chat completions routes."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from ktransformers.errors import GenerationError
from ktransformers.server.metrics import GENERATION
from ktransformers.server.openai_schema import Body, ChatBody, CompletionBody
from ktransformers.server.refusals import error_body, refusal
from ktransformers.server.transport import Awaited, EventStream
from ktransformers.service import Generation, Service

Json = dict[str, Any]

_COMPLETION_TOKENS = 16  # OpenAI's default, for completions only


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")
    started = int(time.time())

    @router.get("/models/{model:path}")
    async def describe(model: str) -> Json:
        described = {"id": service.name, "object": "model", "created": started, "owned_by": "ktransformers"}
        return described | {"max_model_len": service.context}

    @router.get("/models")
    async def models() -> Json:
        return {"object": "list", "data": [await describe(service.name)]}

    # Each request is tokenized and checked before its response starts, so every refusal has a proper status.
    @router.post("/completions")
    async def completions(body: CompletionBody, request: Request) -> Response:
        options = body.options(_COMPLETION_TOKENS if body.max_tokens is None else body.max_tokens)
        generation = await asyncio.to_thread(service.complete, body.only_prompt(), options)
        return _CompletionReply(service.name, generation).respond(body, request)

    @router.post("/chat/completions")
    async def chat_completions(body: ChatBody, request: Request) -> Response:
        options = body.options(body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens)
        generation = await asyncio.to_thread(service.chat, body.messages, options)
        return _ChatReply(service.name, generation).respond(body, request)

    return router


class _CompletionReply:
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"
    opening: Json | None = None

    def __init__(self, model: str, generation: Generation) -> None:
        self._generation = generation
        self._header = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}

    def whole(self, text: str) -> Json:
        return {"text": text}

    def part(self, text: str) -> Json:
        return {"text": text}

    def respond(self, body: Body, request: Request) -> Response:
        request.scope[GENERATION] = self._generation
        if body.stream:
            return EventStream(self._events(bool(body.stream_options and body.stream_options.include_usage)))
        return Awaited(self._at_once)

    async def _at_once(self) -> Response:
        try:
            text = "".join([piece async for piece in self._generation.pieces_async()])
        except GenerationError as error:
            return refusal(500, str(error))
        choices = _choices(self.whole(text), self._generation.finish_reason)
        return JSONResponse(self._header | {"object": self.whole_object, "choices": choices, "usage": self._usage()})

    async def _events(self, include_usage: bool) -> AsyncGenerator[str, None]:
        header = self._header | {"object": self.chunk_object} | ({"usage": None} if include_usage else {})
        if self.opening:
            yield json.dumps(header | {"choices": _choices(self.opening)})
        try:
            async with aclosing(self._generation.pieces_async()) as pieces:
                async for piece in pieces:
                    yield json.dumps(header | {"choices": _choices(self.part(piece))})
        except GenerationError as error:
            yield json.dumps(error_body(500, str(error)))
        else:
            yield json.dumps(header | {"choices": _choices(self.part(""), self._generation.finish_reason)})
            if include_usage:
                yield json.dumps(header | {"choices": [], "usage": self._usage()})
        yield "[DONE]"

    def _usage(self) -> Json:
        prompt, completion = self._generation.prompt_tokens, len(self._generation.token_ids)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": self._generation.cached_tokens},
        }


class _ChatReply(_CompletionReply):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"
    opening = {"delta": {"role": "assistant", "content": ""}}  # noqa: RUF012

    def whole(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def part(self, text: str) -> Json:
        return {"delta": {"content": text} if text else {}}


def _choices(content: Json, finish_reason: str | None = None) -> list[Json]:
    return [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]
