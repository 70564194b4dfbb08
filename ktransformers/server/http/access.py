"""Who may ask: the key, and the rules that keep other people's web pages away from a server on this machine."""

import hashlib
import hmac
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ktransformers.server.http.errors import ErrorResponse

# Nobody can register these, so no web page can be served under them and then pointed at this machine.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


@dataclass(frozen=True)
class Access:
    key: str | None = field(default=None, repr=False)
    origins: Collection[str] = ()  # of the web pages that may call; * for any
    hosts: Collection[str] = ()  # the further names that are known to be this server's
    is_public: bool = False  # it listens beyond loopback, and so answers to any name


class HostGuard:
    """Outside the CORS middleware, so that a foreign name gets no answer to a preflight either."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, access, app = Headers(scope=scope), self._access, self._app
        host, origin = headers.get("host"), headers.get("origin")
        is_known = not host or _is_local(name := _name_in(host)) or name in access.hosts
        is_same_origin = origin in (f"http://{host}", f"https://{host}")
        is_listed = bool({"*", origin} & {*access.origins})
        # Anyone can serve a page under a name of their own, and then point that name here. Only a key stops them.
        if not is_known and (not access.is_public or (is_same_origin and not access.key and not is_listed)):
            app = ErrorResponse(
                403, f"This server does not answer to the name {host:.100}. Start it with --allow-host NAME."
            )
        # Desktop programs send origins of their own kinds, such as vscode-file://. A sandboxed page sends null.
        elif origin and origin.startswith(("http:", "https:", "null")) and not is_same_origin and not is_listed:
            app = ErrorResponse(
                403, f"Pages from {origin:.100} may not call this server. Start it with --allow-origin ORIGIN."
            )
        await app(scope, receive, send)


class KeyGuard:
    """Only /health, and the requests that `is_open` picks, need no key."""

    def __init__(self, app: ASGIApp, key: str, is_open: Callable[[Scope], bool]) -> None:
        self._app, self._digest, self._is_open = app, _digest(key), is_open

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app = Headers(scope=scope), self._app
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = (bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        needs_key = scope["path"] != "/health" and not self._is_open(scope)
        if needs_key and not any(hmac.compare_digest(_digest(key.strip()), self._digest) for key in offered):
            message = (
                "The API key is missing or wrong. Send the server's as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            )
            app = ErrorResponse(401, message, code="invalid_api_key", headers={"www-authenticate": "Bearer"})
        await app(scope, receive, send)


def _digest(key: str) -> bytes:
    """Of one length, so that a comparison's time tells nothing of the key's."""
    return hashlib.sha256(key.encode()).digest()


def _name_in(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").rstrip(".") if "@" not in host else ""
    except ValueError:
        return ""


def _is_local(name: str) -> bool:
    """An address is, since only a name can be pointed somewhere else."""
    try:
        ip_address(name)
    except ValueError:
        return name in _LOCAL_NAMES or name.endswith(".localhost")
    return True
