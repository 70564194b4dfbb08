"""Runs the application under uvicorn."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI

from ktransformers.errors import GenerationError
from ktransformers.server.registry import Registry

# systemd waits 90 s before it kills. A person at a terminal does not.
_DRAIN_SECONDS = {signal.SIGTERM: 60, signal.SIGINT: 5}
_STOPPING = "The server is stopping. Send the request again once it is back."


def run_server(app: FastAPI, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    registry: Registry = app.state.registry

    class Server(uvicorn.Server):
        drain_seconds = _DRAIN_SECONDS[signal.SIGINT]

        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            on_ready()

        async def on_tick(self, counter: int) -> bool:
            app.state.activity.tick()
            return bool(registry.why_closed) or await super().on_tick(counter)

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            if self.should_exit and sig == signal.SIGINT:
                os._exit(128 + sig)  # uvicorn would cancel each answer, with a traceback
            if self.should_exit:
                registry.stop(_STOPPING)
            elif sig == signal.SIGTERM:  # uvicorn would raise it again at the end, and the exit code is to be 0
                self.drain_seconds, self.should_exit = _DRAIN_SECONDS[signal.SIGTERM], True
            else:
                super().handle_exit(sig, frame)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            if self.server_state.tasks:
                print(f"Stopping: answers get {self.drain_seconds} s to finish. Ctrl-C quits now.", file=sys.stderr)
            # Answers that take longer end with an error that their clients can read.
            deadline = asyncio.get_running_loop().call_later(self.drain_seconds, registry.stop, _STOPPING)
            self.config.timeout_graceful_shutdown = self.drain_seconds + 10  # for a client that does not read
            await super().shutdown(sockets)
            deadline.cancel()

    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
    (server := Server(config)).run([listener])
    if not server.should_exit:  # so that whatever started the process starts it again
        raise GenerationError(registry.why_closed)
