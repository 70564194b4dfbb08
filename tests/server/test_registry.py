"""Several models in one server."""

import contextvars
import gc
import math
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime, timezone

import httpx
import ollama
import pytest

from ktransformers import LLM
from ktransformers.chat import cancellation
from ktransformers.chat.grammar.constraint import GrammarVocabulary
from ktransformers.errors import ModelError, RequestError
from ktransformers.server.ollama.keep_alive import seconds_of
from ktransformers.server.registry import Registry, Slot
from support.scripted import byte_tokenizer, in_this_process, scripted_service

TOKENIZER = byte_tokenizer()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def description():
    with scripted_service(TOKENIZER, 1000) as (service, _):
        return service.description


@pytest.fixture
def serve(description, monkeypatch):
    """Models a, b and c, of one byte each, which answer with their own names."""
    monkeypatch.setattr("gc.collect", lambda: 0)  # slow in a process that has run many tests

    @contextmanager
    def serve(memory, idle_seconds=math.inf, on_gpu=""):
        def load(name):
            server.loads.append(name)
            while not server.may_load.wait(0.005):
                cancellation.check()
            if name in server.broken:
                raise ModelError("Its file is gone.")
            service, server.runners[name] = stack.enter_context(scripted_service(TOKENIZER, 1000))
            server.runners[name].say(name)
            vars(service := replace(service, name=name))["description"] = description
            return service

        slots = [Slot(n, (), lambda n=n: load(n), None, description, 1, n in on_gpu) for n in "abc"]
        with ExitStack() as stack, in_this_process(Registry(slots, idle_seconds, lambda: memory)) as server:
            http = server.http = stack.enter_context(httpx.Client(base_url=server.url, timeout=30))
            server.loads, server.runners, server.broken, server.may_load = [], {}, set(), threading.Event()
            server.may_load.set()
            server.post = lambda name, **more: http.post(
                "/api/generate", json={"model": name, "prompt": "x", "raw": True, "stream": False, **more}
            )
            server.ask = lambda name, **more: server.post(name, **more).json()["response"]
            server.running = lambda: "".join(model["name"][0] for model in http.get("/api/ps").json()["models"])
            server.states = lambda: [model["state"] for model in http.get("/status").json()["models"]]
            yield server

    return serve


def test_all_are_listed_and_each_loads_on_its_first_request(serve):
    with serve(3) as server:
        assert [model["id"] for model in server.http.get("/v1/models").json()["data"]] == ["a", "b", "c"]
        assert [model.model for model in ollama.Client(server.url).list().models] == [
            "a:latest",
            "b:latest",
            "c:latest",
        ]
        assert server.http.post("/api/show", json={"model": "c"}).json()["model_info"]["general.basename"] == "c"
        assert (server.post("d").status_code, server.http.get("/health").status_code, server.loads) == (404, 200, [])
        assert [server.ask(name) for name in ("b", "c:latest", "b", None)] == ["b", "c", "b", "a"]
        assert server.loads == ["b", "c", "a"]


def test_the_least_recently_used_makes_room(serve):
    with serve(2) as server:
        assert [server.ask(name) for name in "abac"] == [*"abac"]
        assert server.running() == "ac"


def test_models_take_turns_on_the_gpu(serve):
    with serve(3, on_gpu="ac") as server:
        assert [server.ask(name) for name in "bac"] == [*"bac"]
        assert server.running() == "bc"


def test_a_request_in_flight_finishes_first_and_later_ones_wait_their_turn(serve):
    with serve(1) as server, ThreadPoolExecutor() as threads:
        server.ask("a")
        server.runners["a"].released.clear()
        first = threads.submit(server.ask, "a")
        until(lambda: server.service.slots[0].users)
        other = threads.submit(server.ask, "b")
        until(lambda: server.service.slots[0].is_leaving)
        later = threads.submit(server.ask, "a")
        until(lambda: server.service.slots[0].waiting)
        assert (server.states(), server.loads) == (["loaded", "loading", "unloaded"], ["a"])
        server.runners["a"].released.set()
        assert [future.result() for future in (first, other, later)] == ["a", "b", "a"]
        assert server.loads == ["a", "b", "a"]


def test_a_model_that_fits_passes_one_that_waits_for_the_gpu(serve):
    with serve(3, on_gpu="ab") as server, ThreadPoolExecutor() as threads:
        server.ask("a")
        server.runners["a"].released.clear()
        threads.submit(server.ask, "a")
        until(lambda: server.service.slots[0].users)
        blocked = threads.submit(server.ask, "b")
        until(lambda: server.service.slots[0].is_leaving)
        try:
            assert server.ask("c") == "c"
        finally:
            server.runners["a"].released.set()
        assert blocked.result() == "b"


def test_closing_ends_a_load(serve, tiny_gguf):
    with serve(1) as server, ThreadPoolExecutor() as threads:
        server.may_load.clear()
        waiting = threads.submit(server.post, "a")
        until(lambda: server.loads)
        server.service.close()
        assert waiting.result().status_code == 500
    context = contextvars.copy_context()
    context.run(cancellation.is_cancelled.set, lambda: True)
    with pytest.raises(cancellation.CancelledError):
        context.run(LLM, tiny_gguf)


def test_many_clients_of_models_that_do_not_fit_together_all_get_their_answers(serve, random):
    names = random.choice([*"abc"], 60).tolist()
    with serve(2, idle_seconds=0) as server, ThreadPoolExecutor(12) as threads:
        assert list(threads.map(server.ask, names)) == names


def test_an_idle_model_leaves_unless_it_is_kept_alive(serve):
    with serve(3, idle_seconds=0.01) as server:
        server.ask("a", keep_alive="1h"), server.ask("b", keep_alive=-1), server.ask("a"), server.ask("c")
        until(lambda: server.running() == "ab")
        hour, for_ever = (m.expires_at - datetime.now(timezone.utc) for m in ollama.Client(server.url).ps().models)
        assert 3500 < hour.total_seconds() <= 3600 < 36500 < for_ever.days
        assert server.post("a", prompt="", keep_alive=0).json()["done_reason"] == "unload"
        assert server.post("c", prompt="", keep_alive=0).json()["done_reason"] == "unload"
        assert (server.running(), server.loads) == ("b", ["a", "b", "c"])
        assert server.ask("b", keep_alive=0) == "b"
        until(lambda: not server.running())


def test_a_model_that_fails_spares_the_others_and_is_tried_again(serve):
    with serve(3) as server:
        server.broken.add("b")
        response = server.post("b")
        assert (response.status_code, response.json()) == (500, {"error": "b cannot be loaded. Its file is gone."})
        server.broken.clear()
        assert server.ask("b") == "b"
        server.service.slots[1].service.engine.stop("It broke.")
        assert (server.ask("a"), server.ask("b"), server.loads) == ("a", "b", ["b", "b", "a", "b"])


def test_a_client_that_leaves_during_the_load_holds_nothing(serve):
    with serve(1) as server:
        server.may_load.clear()
        with pytest.raises(httpx.TimeoutException):
            server.http.post("/v1/completions", json={"model": "a", "prompt": "x"}, timeout=0.2)
        server.may_load.set()
        assert server.ask("b") == "b"


def test_a_grammar_does_not_keep_an_unloaded_models_tokenizer():
    tokenizer = byte_tokenizer()
    GrammarVocabulary(tokenizer, tokenizer.size, ()).constraint('start: "a"', "tools")
    tokenizer = weakref.ref(tokenizer)
    gc.collect()
    assert tokenizer() is None


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(None, None), (1.5, 1.5), (-1, math.inf), ("0", 0), ("-0s", 0), ("1h30m", 5400), (".5s", 0.5), ("250ms", 0.25)],
)
def test_durations(given, seconds):
    assert seconds_of(given) == seconds


@pytest.mark.parametrize("given", ["", "soon", "5 m", "1d", True, [], math.nan])
def test_what_is_no_duration(given):
    with pytest.raises(RequestError, match="keep_alive must be"):
        seconds_of(given)
