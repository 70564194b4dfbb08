"""The shape of an error."""

from collections.abc import Mapping
from typing import Any

from starlette.responses import JSONResponse

UNREADABLE = "The body cannot be parsed. Send a JSON object in UTF-8."


def error_body(status: int, message: str, parameter: str | None = None, code: str | None = None) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    # A message may quote the request, and half of a surrogate pair cannot be encoded.
    printable = message.encode(errors="backslashreplace").decode()
    return {"error": {"message": printable, "type": kind, "param": parameter, "code": code}}


def refusal(
    status: int,
    message: str,
    parameter: str | None = None,
    code: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    return JSONResponse(error_body(status, message, parameter, code), status, headers)
