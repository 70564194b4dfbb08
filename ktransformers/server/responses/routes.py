"""OpenAI's responses route. It stores nothing, so each request has the whole conversation."""

from fastapi import APIRouter, Request, Response

from ktransformers.errors import RequestError
from ktransformers.server.http.errors import known_as
from ktransformers.server.http.leases import service_for
from ktransformers.server.http.metrics import record
from ktransformers.server.http.routing import JsonRoute
from ktransformers.server.http.transport import Awaited, Stream
from ktransformers.server.registry import Registry
from ktransformers.server.responses.body import ResponseBody
from ktransformers.server.responses.reply import OVERFLOW, Envelope, Reply

_NO_TRUNCATION = " This server does not truncate: the whole prompt would be computed again on every turn."


def routes(registry: Registry) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=JsonRoute)

    @router.post("/responses")
    def responses(body: ResponseBody, request: Request) -> Response:
        service = service_for(request, body.model)
        params, offers = body.params(service.defaults, service.context), body.offers()
        envelope = Envelope(service.name, body.settings(params))
        # Codex compacts its history only if an overflow comes as an event. After a 400 it would send the same for ever.
        is_codex = "originator" in request.headers
        try:
            with known_as(messages="input", response_format="text", reasoning_effort="reasoning"):
                generation = service.chat(body.chat(offers), params)
        except RequestError as error:
            if error.code == OVERFLOW and is_codex and body.stream:
                return Stream(envelope.refused(OVERFLOW, str(error)))
            message = str(error) + (_NO_TRUNCATION if error.code == OVERFLOW and body.truncation == "auto" else "")
            raise RequestError(message, error.parameter, error.code) from None
        record(request, service, generation)
        reply = Reply(envelope, generation, offers, None if params.logprobs is None else service.tokenizer.token_bytes)
        if body.stream:
            return Stream(reply.events(overflows_at=service.context if is_codex else None), reply.filler)
        return Awaited(reply.at_once)

    return router
