"""Routes whose requests are parsed and prepared on a thread of their own, for as long as their client waits."""

import asyncio
import json
import re
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_type_hints

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError

from ktransformers.chat import cancellation
from ktransformers.errors import GenerationError, RequestError
from ktransformers.server.fields import Fields
from ktransformers.server.http.errors import ErrorResponse
from ktransformers.server.http.limits import MAX_REQUESTS, check_shape
from ktransformers.server.http.metrics import CLIENT_LEFT
from ktransformers.server.http.transport import unless_disconnected
from ktransformers.server.http.validation import explain
from ktransformers.server.registry import Registry

_JSON_TYPE = re.compile(r"\s*application/([^;]*\+)?json\s*(;.*)?", re.IGNORECASE)
_NO_OBJECT = "The body must be a JSON object, sent with the header Content-Type: application/json."
_UNREADABLE = "The body cannot be parsed. Send a JSON object in UTF-8."
_threads = ThreadPoolExecutor(MAX_REQUESTS, "kt-request")


class JsonRoute(APIRoute):
    """An endpoint with a body is a plain function of `body` and `request`, and returns a Response."""

    checks_content_type = True

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if not (model := get_type_hints(self.endpoint).get("body")):
            return super().get_route_handler()

        endpoint: Callable[..., Response] = self.endpoint

        async def handle(request: Request) -> Response:
            if self.checks_content_type and not _JSON_TYPE.fullmatch(request.headers.get("content-type", "")):
                raise RequestError(_NO_OBJECT)
            data = await request.body() or model.when_absent
            return await _prepared(request, lambda: endpoint(body=_validated(model, data), request=request))

        return handle


class AlwaysJsonRoute(JsonRoute):
    """Ollama and llama.cpp document `curl -d`, whose body is a form. A page's form is stopped by its origin."""

    checks_content_type = False


async def _prepared(request: Request, prepare: Callable[[], Response]) -> Response:
    registry: Registry = request.app.state.registry
    has_left = threading.Event()

    def work() -> Response:
        cancellation.is_cancelled.set(lambda: has_left.is_set() or bool(registry.why_closed))
        try:
            return prepare()
        except cancellation.CancelledError:
            return ErrorResponse(500, registry.why_closed or "").response(request.scope["path"])
        except GenerationError as error:
            return ErrorResponse(500, str(error)).response(request.scope["path"])

    async def result() -> Response:
        return await asyncio.wrap_future(_threads.submit(work))

    try:
        return await unless_disconnected(request.receive, result()) or Response(status_code=CLIENT_LEFT)
    finally:
        has_left.set()


def _validated(model: type[Fields], data: bytes) -> Fields:
    if not isinstance(body := data and _parsed(data), dict):
        raise RequestError(_NO_OBJECT)
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise RequestError(*explain(error.errors(), body)) from None


def _parsed(data: bytes) -> object:
    check_shape(data)
    try:
        # Given bytes, it would also parse UTF-16, whose shape was not measured. The hook lets other threads run.
        return json.loads(data.decode("utf-8-sig", "surrogatepass"), object_hook=_unless_cancelled)
    except json.JSONDecodeError as error:
        message = f"The body is not valid JSON: {error.msg} at character {error.pos}."
        raise RequestError(_UNREADABLE if b"\0" in data else message) from None
    except ValueError:
        raise RequestError(_UNREADABLE) from None


def _unless_cancelled(fields: object) -> object:
    cancellation.check()
    return fields
