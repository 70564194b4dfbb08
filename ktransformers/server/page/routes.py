"""The page's files, and who gets them."""

import re
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.types import Scope

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FOLDER = files(__package__) / "static"
# Read once, so that an upgrade under a running server does not mix two versions.
_PAGE = (_FOLDER / "index.html").read_bytes()
_FILES = {
    f"/page/{file.name}": (file.read_bytes(), kind)
    for file in _FOLDER.iterdir()
    if (kind := _TYPES.get(file.name.rpartition(".")[2]))
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # the browser then refuses to parse any string as HTML
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def is_for_page(scope: Scope) -> bool:
    """Such a request needs no key: a browser has to have the page before it can ask for one."""
    path = scope["path"]
    return scope["method"] in ("GET", "HEAD") and (path in _FILES or (path == "/" and _accepts_html(Request(scope))))


def page_or(other: Response, request: Request) -> Response:
    """The answer to `GET /`."""
    response = Response(_PAGE, headers=_HEADERS, media_type="text/html") if _accepts_html(request) else other
    response.headers.add_vary_header("Accept")
    return response


def routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.api_route("/page/{name}", methods=["GET", "HEAD"])
    async def file(name: str) -> Response:
        if not (found := _FILES.get(f"/page/{name}")):
            raise HTTPException(404)
        return Response(found[0], headers=_HEADERS, media_type=found[1])

    return router


def _accepts_html(request: Request) -> bool:
    """By name, since nearly every program sends */*."""
    ranges = (item.split(";") for item in re.sub(r"\s", "", request.headers.get("accept", "")).lower().split(","))
    return any(
        kind == "text/html" and not any(re.fullmatch(r"q=0(\.0*)?", own) for own in parameters)
        for kind, *parameters in ranges
    )
