"""The application: its routes, and one clear message for whatever is refused."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from ktransformers.errors import RequestError
from ktransformers.server import openai
from ktransformers.server.access import Access, HostGuard, KeyGuard
from ktransformers.server.limits import Limits
from ktransformers.server.metrics import Metrics, Recorder
from ktransformers.server.refusals import UNREADABLE, refusal
from ktransformers.service import Service


def create_app(service: Service, placement: Mapping[str, object], access: Access) -> FastAPI:
    # The documentation pages would load scripts from the internet.
    app = FastAPI(title="ktransformers", docs_url=None, redoc_url=None)
    metrics = Metrics(service.engine)
    # The last to be added is the first to see a request.
    app.add_middleware(Limits)
    if access.key:
        app.add_middleware(KeyGuard, access.key)
    if access.origins:  # a preflight has no key
        app.add_middleware(CORSMiddleware, allow_origins=[*access.origins], allow_methods=["*"], allow_headers=["*"])
    app.add_middleware(HostGuard, access)
    app.include_router(openai.routes(service))

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> JSONResponse:
        status = "stopped" if not service.engine.alive else "stuck" if service.engine.stuck else "ok"
        return JSONResponse({"status": status, "placement": placement}, 200 if status == "ok" else 503)

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestError)
    async def refused(_: Request, error: RequestError) -> JSONResponse:
        return refusal(400, str(error), error.parameter, error.code)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        return refusal(400, *_explain(error.errors()[0]))

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> JSONResponse:
        message = error.detail
        if error.status_code in (404, 405):
            known = (
                f"{method.upper()} {path}" for path, methods in app.openapi()["paths"].items() for method in methods
            )
            message = f"There is no {request.method} {request.url.path}. The routes are: {', '.join(known)}."
        elif error.status_code == 400:
            message = UNREADABLE
        return refusal(error.status_code, message, headers=error.headers)

    app.add_middleware(Recorder, metrics, set(app.openapi()["paths"]))
    return app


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
