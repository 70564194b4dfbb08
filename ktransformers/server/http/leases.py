"""A request holds its model, which keeps that loaded, until its response has ended."""

import threading

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from ktransformers.chat.cancellation import CancelledError
from ktransformers.frontend.service import Service
from ktransformers.server.registry import Registry, Slot

_LEASE = "kt.lease"  # a key of the scope


def service_for(request: Request, model: str | None, keep_alive: float | None = None) -> Service:
    """Call it on the request's own thread, once: it may wait for the model to load."""
    lease: _Lease = request.scope[_LEASE]
    return lease.take(model, keep_alive)


class Leases:
    def __init__(self, app: ASGIApp, registry: Registry) -> None:
        self._app, self._registry = app, registry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        lease = scope[_LEASE] = _Lease(self._registry)
        try:
            await self._app(scope, receive, send)
        finally:
            lease.end()


class _Lease:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._lock, self._has_ended = registry, threading.Lock(), False
        self._slot: Slot | None = None

    def take(self, model: str | None, keep_alive: float | None) -> Service:
        found = self._registry.find(model)
        service = self._registry.acquire(found, keep_alive)
        with self._lock:
            if not self._has_ended:
                self._slot = found.slot
                return service
        self._registry.release(found.slot)  # its client has left meanwhile
        raise CancelledError

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
        if self._slot:
            self._registry.release(self._slot)
