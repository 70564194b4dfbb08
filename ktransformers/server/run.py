"""Runs the application under uvicorn."""

import asyncio
import socket
from collections.abc import Callable

import uvicorn

from ktransformers.server.app import create_app
from ktransformers.service import Service

_DRAIN_SECONDS = 5


def run_server(service: Service, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            on_ready()

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # Answers that take longer end with an error that their clients can read.
            deadline = asyncio.get_running_loop().call_later(_DRAIN_SECONDS, service.engine.close)
            await super().shutdown(sockets)
            deadline.cancel()

    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=3 * _DRAIN_SECONDS,
    )
    Server(config).run([listener])
