"""The application: its routes, and one clear message for whatever is refused."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from ktransformers.errors import GenerationError, RequestError
from ktransformers.server import openai
from ktransformers.server.transport import BodyLimit
from ktransformers.service import Service


def create_app(service: Service, placement: Mapping[str, object]) -> FastAPI:
    # The documentation pages would load scripts from the internet.
    app = FastAPI(title="ktransformers", docs_url=None, redoc_url=None)
    app.add_middleware(BodyLimit)
    app.include_router(openai.routes(service))

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> JSONResponse:
        if service.engine.alive:
            return JSONResponse({"status": "ok", "placement": placement})
        return JSONResponse({"status": "stopped", "placement": placement}, 503)

    @app.exception_handler(RequestError)
    async def refused(_: Request, error: RequestError) -> JSONResponse:
        return _error(400, str(error), error.parameter, error.code)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        return _error(400, *_explain(error.errors()[0]))

    @app.exception_handler(GenerationError)
    async def failed(_: Request, error: GenerationError) -> JSONResponse:
        return _error(500, str(error))

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> JSONResponse:
        message = error.detail
        if error.status_code in (404, 405):
            known = (
                f"{method.upper()} {path}" for path, methods in app.openapi()["paths"].items() for method in methods
            )
            message = f"There is no {request.method} {request.url.path}. The routes are: {', '.join(known)}."
        elif error.status_code == 400:
            message = "The body cannot be parsed. Send a JSON object in UTF-8."
        response = _error(error.status_code, message)
        response.headers.update(error.headers or {})
        return response

    return app


def _error(status: int, message: str, parameter: str | None = None, code: str | None = None) -> JSONResponse:
    return JSONResponse(openai.error_body(status, message, parameter, code), status)


def _explain(problem: Mapping[str, Any]) -> tuple[str, str | None]:
    """A message and a parameter's name, from one of pydantic's findings."""
    _, *place = problem["loc"]
    if problem["type"] == "json_invalid":
        return f"The body is not valid JSON: {problem['ctx']['error']} at character {place[0]}.", None
    if not place:
        return "The body must be a JSON object, sent with the header Content-Type: application/json.", None
    parameter = str(place[0])
    if problem["type"] == "missing":
        return f"{parameter} is required.", parameter
    if parameter in ("prompt", "stop"):  # pydantic reports each alternative of a union apart
        return f"{parameter} must be a string or a list{' of strings' if parameter == 'stop' else ''}.", parameter
    path = parameter + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place[1:])
    return f"{path} is wrong. {problem['msg']}.", parameter
