"""What the protocols' answers share: their JSON, a call's id, and a token's logprobs."""

import asyncio
import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from starlette.responses import Response

from ktransformers.engine.request import Logprobs
from ktransformers.frontend.generation import Generation, TokenLogprobs

Json = dict[str, Any]
# Made only as it is written. The encoder lets other threads run only while it calls Python, and logprobs can be many.
Deferred = Callable[[], Json]
TokenBytes = Sequence[bytes] | None  # given if logprobs are wanted


def to_json(data: object, **style: Any) -> str:
    return json.dumps(data, default=lambda deferred: deferred(), **style)


async def in_worker_thread(make: Callable[[], Json]) -> Response:
    """A whole answer, built and written on a thread."""

    def response() -> Response:
        text = to_json(make(), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        return Response(text, media_type="application/json")

    return await asyncio.to_thread(response)


def prompt_progress(generation: Generation) -> Json:
    """As llama.cpp has it, and the time that is left."""
    progress = generation.progress
    assert progress
    left = None if progress.seconds_left is None else round(1000 * progress.seconds_left)
    counts = {"total": progress.total, "cache": progress.cached, "processed": progress.processed}
    return {"prompt_progress": counts | {"time_ms": round(1000 * progress.seconds), "time_left_ms": left}}


def call_id(prefix: str = "call") -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def bytes_of(token_bytes: TokenBytes, token: int) -> bytes:
    """A model may have more logits than its tokenizer has tokens."""
    return token_bytes[token] if token_bytes and token < len(token_bytes) else b""


def token_logprobs(token_bytes: TokenBytes, scored: Iterable[TokenLogprobs]) -> list[Deferred]:
    def entry(token: int, logprob: float) -> Json:
        spelled = bytes_of(token_bytes, token)
        return {"token": spelled.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(spelled)}

    def with_likeliest(token: int, found: Logprobs) -> Json:
        return entry(token, found.chosen) | {"top_logprobs": [entry(*pair) for pair in found.top]}

    return [partial(with_likeliest, *pair) for pair in scored]
