"""Anthropic's messages and token counting routes."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from ktransformers.chat.request import Chat
from ktransformers.errors import RequestError
from ktransformers.frontend.generation import Generation
from ktransformers.frontend.params import SamplingParams
from ktransformers.frontend.service import Service
from ktransformers.server.anthropic.answer import Answer
from ktransformers.server.anthropic.bodies import MessageBody, PromptBody
from ktransformers.server.anthropic.events import Events
from ktransformers.server.http.leases import service_for
from ktransformers.server.http.metrics import record
from ktransformers.server.http.routing import JsonRoute
from ktransformers.server.http.transport import Awaited, Stream
from ktransformers.server.registry import Registry


def routes(registry: Registry) -> APIRouter:
    router = APIRouter(prefix="/v1/messages", route_class=JsonRoute)

    @router.post("")
    def create(body: MessageBody, request: Request) -> Response:
        service = service_for(request, body.model)
        chat, params = body.chat(service.force_think), body.params(service.defaults)
        record(request, service, generation := _generation(service, chat, params))
        max_tokens = 0 if body.max_tokens == 0 else params.max_tokens
        answer = Answer(service.name, generation, max_tokens, body.shows_reasoning)
        if not body.stream:
            return Awaited(answer.at_once)
        events = Events(
            answer, expects_reasoning=bool(chat.thinking) and service.chat_format.thinks and not chat.continues
        )
        return Stream(events.all(), events.filler)

    @router.post("/count_tokens")
    def count_tokens(body: PromptBody, request: Request) -> Response:
        service = service_for(request, body.model)
        return JSONResponse({"input_tokens": service.count_tokens(body.chat(service.force_think))})

    return router


def _generation(service: Service, chat: Chat, params: SamplingParams) -> Generation:
    try:
        return service.chat(chat, params)
    except RequestError as error:
        if error.code != "context_length_exceeded":
            raise
        # Claude Code compacts its history on these very words, and reads the numbers. The answer needs one token.
        raise RequestError(
            f"prompt is too long: {service.count_tokens(chat)} tokens > {service.context - 1} maximum. "
            "Shorten it, or load the model with a larger context.",
            error.parameter,
            error.code,
        ) from None
