"""The queue, keep-alives, health and metrics. The server runs in this process, over a runner that can be held."""

import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.engine import loop
from ktransformers.engine.loop import Engine
from ktransformers.errors import GenerationError
from ktransformers.frontend.service import Service
from ktransformers.server.http import limits, transport
from ktransformers.server.http.listener import listen
from ktransformers.server.run import run_server
from ktransformers.tokenizer.tokenizer import Tokenizer
from support.hashing import POISON, HashingRunner
from support.scripted import app_of, in_this_process


@pytest.fixture
def server(tiny_gguf):
    runner = HashingRunner(100, 2, recurrent=False)
    service = Service("tiny", engine := Engine(runner, 100), Tokenizer.of(Checkpoint.open(tiny_gguf)), 2000, 400)
    with in_this_process(service) as served, httpx.Client(base_url=served.url, timeout=60) as http:

        def ask(prompt=(1,), **more):
            return http.post(
                "/v1/completions", json={"prompt": list(prompt), "max_tokens": 3, "ignore_eos": True} | more
            )

        yield SimpleNamespace(http=http, ask=ask, runner=runner, engine=engine, address=served.address)
        runner.released.set()
    engine.close()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def metrics(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {(s.name, *s.labels.values()) if s.labels else s.name: s.value for f in families for s in f.samples}


def begin(server, body, length=None):
    connection = socket.create_connection(server.address, timeout=60)
    head = "POST /v1/completions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json"
    connection.sendall(f"{head}\r\ncontent-length: {length or len(body)}\r\n\r\n{body}".encode())
    return connection


def test_a_full_queue_answers_429_and_a_client_that_leaves_frees_its_place(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUESTS", 3)
    with ThreadPoolExecutor() as pool:
        staying = [pool.submit(server.ask, [token]) for token in (1, 2)]
        with begin(server, '{"prompt": [3]}'):
            until(lambda: sum(server.engine.stats[:2]) == 3)
            for stream in (False, True):
                refused = server.ask(stream=stream)
                assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
            assert server.http.get("/health").status_code == 200
            assert metrics(server)["kt_requests_waiting"] >= 1
            assert metrics(server)["kt_requests_total", "/v1/completions", "429"] == 2
        until(lambda: ("kt_requests_total", "/v1/completions", "499") in metrics(server))
        late = pool.submit(server.ask)
        until(lambda: sum(server.engine.stats[:2]) == 4)
        server.runner.released.set()
        assert [future.result().status_code for future in (*staying, late)] == [200] * 3


def test_a_body_that_never_ends_loses_its_place(server, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.05)
    with begin(server, "{", length=100) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1", (0, 0, 1)),
        ('{"a": [[1], {"b": [2, 3]}]}', (4, 5, 10)),
        (r'["[[[", "\"[,[", "\\", [0]]', (2, 2, 6)),
        ('["{:", "é]]]", [[0]]]', (3, 3, 6)),
    ],
)
def test_the_shape_is_measured_outside_strings(text, shape):
    assert limits.shape_of(text.encode()) == shape


def test_a_body_may_be_deep_but_not_too_deep(server):
    server.runner.released.set()
    nested = json.loads("[" * 63 + "]" * 63)
    assert server.ask(metadata=nested).status_code == 200
    refused = server.ask(metadata=[nested])
    assert (refused.status_code, "64 levels" in refused.text) == (400, True)


@pytest.mark.parametrize("prompt", [[1], [POISON]], ids=["answer", "failure"])
@pytest.mark.parametrize(("stream", "filler"), [(True, b": keep-alive\n\n"), (False, b" ")])
def test_a_client_hears_something_while_it_waits(server, stream, filler, prompt, monkeypatch):
    monkeypatch.setattr(transport, "KEEP_ALIVE_SECONDS", 0.02)
    monkeypatch.setattr(transport, "HEADERS_DELAY_SECONDS", 0.02)
    with server.http.stream("POST", "/v1/completions", json={"prompt": prompt, "stream": stream}) as response:
        parts, heard = response.iter_raw(), b""
        while not heard.startswith(filler * 3):
            heard += next(parts)
        server.runner.released.set()
        last = (heard + b"".join(parts)).replace(b": keep-alive\n\n", b"").decode()
    document = json.loads(last.split("\n\n")[-3].removeprefix("data: ") if stream else last)
    assert ("error" in document, "choices" in document) == (POISON in prompt, POISON not in prompt)


@pytest.mark.parametrize("stream", [True, False])
def test_the_official_client_reads_past_the_filler(server, stream, monkeypatch):
    monkeypatch.setattr(transport, "KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr(transport, "HEADERS_DELAY_SECONDS", 0.01)
    threading.Timer(0.3, server.runner.released.set).start()
    with openai.OpenAI(base_url=f"{server.http.base_url}/v1", api_key="none") as client:
        answer = client.completions.create(model="", prompt=[1], max_tokens=2, stream=stream)
        assert (list(answer)[-1] if stream else answer).choices[0].finish_reason == "length"


def test_a_client_that_never_reads_loses_its_stream(monkeypatch):
    monkeypatch.setattr(transport, "SEND_TIMEOUT_SECONDS", 0.01)
    closed = []

    async def events():
        try:
            while True:
                yield "more"
        finally:
            closed.append(True)

    async def send(message):
        await asyncio.sleep(999 * ("body" in message))

    asyncio.run(transport.Stream(events())({}, lambda: asyncio.sleep(999), send))
    assert closed


def test_a_cancellation_that_meets_the_end_of_a_send_is_not_lost():
    async def late():
        async def send(message):
            asyncio.get_running_loop().call_soon(sending.cancel)

        sending = asyncio.create_task(transport._send_part(send, b" "))
        await asyncio.wait([sending])
        return sending.cancelled()

    assert asyncio.run(late())


def test_the_server_ends_with_an_error_once_its_engine_has(tiny_gguf):
    engine = Engine(HashingRunner(100, 2))
    service = Service("tiny", engine, Tokenizer.of(Checkpoint.open(tiny_gguf)), 2000, 400)
    with listen("127.0.0.1", 0) as listener, pytest.raises(GenerationError, match="It broke"):
        run_server(app_of(service), listener, lambda: engine.stop("It broke."))


def test_a_quick_failure_keeps_its_status(server):
    server.runner.released.set()
    assert server.ask([POISON]).status_code == 500
    server.engine.stop("It has stopped.")
    assert server.ask().json()["error"]["message"] == "It has stopped."


def test_health_fails_while_the_engine_is_stuck(server, monkeypatch):
    monkeypatch.setattr(loop, "STUCK_SECONDS", 1e-9)
    server.runner.quiet = 1
    with begin(server, '{"prompt": [3]}'):
        server.runner.entered.wait()
        health = server.http.get("/health")
        assert (health.status_code, health.json()["status"]) == (503, "stuck")
        server.runner.released.set()
        until(lambda: server.http.get("/health").status_code == 200)


def test_usage_metrics_and_the_log_agree_and_hold_no_content(server, capsys):
    server.runner.released.set()
    usages = [server.ask([*range(700, 710)], user="private").json()["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 8]
    # A request is logged a moment after its answer, so a quick one could overtake it.
    until(lambda: metrics(server).get(("kt_requests_total", "/v1/completions", "200")) == 2)
    server.http.get("/private?key=private")
    server.ask([POISON], stream=True)
    until(lambda: ("kt_requests_total", "/v1/completions", "500") in metrics(server))
    found = metrics(server)
    assert [found[f"kt_{name}_tokens_total"] for name in ("prompt", "cached", "generated")] == [20, 8, 6]
    assert found["kt_requests_total", "/v1/completions", "200"] == found["kt_time_to_first_token_seconds_count"] == 2
    assert [found[f"kt_kv_{name}_tokens"] for name in ("used", "capacity")] == [0, 400]
    log = capsys.readouterr().err
    assert [line.split()[2:5] for line in log.splitlines()] == [
        *[["POST", "/v1/completions", "200"]] * 2,
        ["GET", "other", "404"],
        ["POST", "/v1/completions", "500"],
    ]
    assert "10 prompt tokens (8 cached), first token in" in log
    assert "private" not in log
