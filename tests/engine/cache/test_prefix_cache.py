"""No prefix is computed twice, and no answer depends on what was cached."""

import numpy as np
import pytest

from ktransformers.engine import loop
from ktransformers.engine.cache.manager import CacheManager
from ktransformers.engine.cache.pages import PagePool
from ktransformers.engine.cache.states import MAX_SNAPSHOTS, StatePool
from ktransformers.engine.loop import Engine
from ktransformers.engine.request import Request
from ktransformers.engine.scheduler import Scheduler
from ktransformers.errors import RequestError
from ktransformers.frontend.params import SamplingParams
from support.convert import ARCHITECTURES
from support.families import EVERY_FAMILY
from support.hashing import POISON, Client, expected, following
from support.hybrid import TENSOR_CORES, cpu_runner, hybrid
from support.invented import invent_tiny
from support.scripted import scripted_service

BOTH = pytest.mark.parametrize("recurrent", [False, True], ids=["pages", "recurrent"])


def ask(engine, prompt, count=1, **options):
    """The tokens that were found in the cache."""
    client = Client(engine, prompt, count, **options)
    assert client.read() == (expected(prompt, count), "length")
    return client.request.num_cached_tokens


def computed(runner):
    return sum(map(sum, runner.steps))


@BOTH
def test_a_second_turn_reuses_the_first_and_its_answer(start, recurrent):
    engine, runner = start(recurrent=recurrent, idle_tokens=4000)
    first = list(range(101))
    assert ask(engine, first, 20) == 0
    assert ask(engine, [*first, *expected(first, 20), 5, 6, 7]) == 120
    assert computed(runner) == 124


@pytest.mark.parametrize(("recurrent", "reused"), [(False, 96), (True, 92)])
def test_a_turn_whose_history_drops_the_opening_of_the_answer(start, recurrent, reused):
    engine, _ = start(recurrent=recurrent, idle_tokens=4000)
    ask(engine, range(101), 20)
    assert ask(engine, [*range(98), 900, 901, 902]) == reused


@pytest.mark.parametrize(("recurrent", "reused"), [(False, [0, 48, 48]), (True, [0, 0, 48])])
def test_conversations_share_a_system_prompt(start, recurrent, reused):
    engine, _ = start(recurrent=recurrent, idle_tokens=4000)
    assert [ask(engine, [*range(50), *[user] * 30]) for user in (700, 701, 702)] == reused


@BOTH
def test_requests_that_arrive_together_compute_their_prefix_once(start, recurrent):
    engine, runner = start(held=True, recurrent=recurrent)
    other = Client(engine, [1], 1)
    runner.entered.wait()
    prompts = [[*range(600), *range(600), user] for user in range(8)]
    clients = [Client(engine, prompt, 5) for prompt in prompts]
    runner.released.set()
    assert [client.read()[0] for client in (other, *clients)] == [expected([1], 1), *(expected(p, 5) for p in prompts)]
    assert computed(runner) == 1 + 1200 + 8 * 5


@BOTH
@pytest.mark.parametrize("case", ["behind another prompt", "known without a snapshot", "more than the slots"])
def test_a_burst_computes_its_prefix_once(start, recurrent, case):
    engine, runner = start(3000, recurrent=recurrent, idle_tokens=12000, states=6 if "slots" in case else 64)
    shared = [*range(800)] * 2
    runner.released.set()
    if "known" in case:
        ask(engine, [*shared, *[900] * 40])
    runner.released.clear()
    runner.entered.clear()
    other = Client(engine, [999] * (2000 if "behind" in case else 1), 1)
    runner.entered.wait()
    clients = [Client(engine, [*shared, user], 2) for user in range(12)]
    runner.released.set()
    assert [client.read()[1] for client in (other, *clients)] == ["length"] * 13
    assert sum(client.request.num_cached_tokens < len(shared) for client in clients) == (
        recurrent or "known" not in case
    )


def test_waiting_for_a_prefix_is_searched_once_and_not_held_up_by_the_leaders_length(monkeypatch):
    scheduler, searches = Scheduler(CacheManager(pages := PagePool(10_000, 4), StatePool(64))), []
    monkeypatch.setattr(pages, "find", lambda *given, find=pages.find: searches.append(1) or find(*given))
    prompts = [2] * 9000, [3] * 5000, [1] * 1000 + [4] * 8000, [1] * 1001
    for request in (requests := [Request(prompt, 1, print) for prompt in prompts]):
        scheduler.add(request)
    for _ in range(5):
        for request, count in scheduler.next_batch():
            scheduler.commit(request, count)
    assert (requests[-1].num_cached_tokens, len(searches)) == (1000, 5)


def test_seven_conversations_that_take_turns_keep_their_snapshots(start):
    engine, _ = start(recurrent=True, idle_tokens=4000)
    histories = [[number] for number in range(7)]
    for turn in range(5):
        for history in histories:
            known = len(history)
            history += [turn] * 30
            assert ask(engine, history, 9) == (known - 1) // 4 * 4
            history += expected(history, 9)


def test_a_failure_outside_a_step_closes_the_engine_with_its_reason(start):
    engine, runner = start(recurrent=True)
    runner.copy_state = lambda *_: 1 / 0
    assert "The engine failed: ZeroDivisionError" in Client(engine, range(40), 1).read()[1]
    assert not engine.alive


def test_the_same_page_after_another_beginning_is_another_page(start):
    engine, _ = start(idle_tokens=4000)
    ask(engine, [1, 2, 3, 4, 9, 9, 9, 9, 0])
    ask(engine, [5, 6, 7, 8, 0])
    assert ask(engine, [5, 6, 7, 8, 9, 9, 9, 9, 0]) == 4


@BOTH
def test_only_requests_with_the_same_salt_share_a_prefix(start, recurrent):
    engine, _ = start(recurrent=recurrent, idle_tokens=4000)
    salts = "a", "b", "", "\ud800"
    assert [ask(engine, range(41), cache_salt=salt) for salt in salts] == [0] * 4
    assert [ask(engine, range(45), cache_salt=salt) for salt in salts] == [32 if recurrent else 40] * 4


def test_a_services_options_carry_the_salt():
    with scripted_service() as (service, _):
        generations = [service.complete("a" * 41, SamplingParams(1).updated(cache_salt=salt)) for salt in "aba"]
        for generation in generations:
            list(generation.parts())
    assert [generation.cached_tokens for generation in generations] == [0, 0, 40]
    with pytest.raises(RequestError, match="cache_salt must be a string"):
        SamplingParams().updated(cache_salt=5)


def test_a_request_neither_waits_for_nor_takes_the_pages_of_another_salt():
    scheduler = Scheduler(CacheManager(PagePool(100, 4), StatePool(64)))
    for request in (requests := [Request([1] * 41, 1, print, cache_salt=salt) for salt in "aba"]):
        scheduler.add(request)
    batch = scheduler.next_batch()
    assert batch == [(request, 41) for request in requests[:2]]
    for request, count in batch:
        scheduler.commit(request, count)
    assert not set(requests[0].pages) & set(requests[1].pages)


def test_the_cache_is_bounded_and_loses_the_oldest_ends_first(start):
    engine, runner = start(idle_tokens=100)
    old, new = [1] * 81, [2] * 41
    ask(engine, old)
    ask(engine, new)
    assert (engine.stats.used_tokens, engine.stats.idle_tokens) == (0, 100)
    assert ask(engine, old) == 60
    for token in range(3, 40):
        ask(engine, [token] * 41)
    assert (runner.cache[25 + 11 :] == -1).all(), "no more memory was touched than the bound and one request"


def test_snapshots_are_bounded(start):
    engine, runner = start(recurrent=True, idle_tokens=4000)
    for token in range(60):
        ask(engine, [token] * 21, 6)
    assert (runner.states != -1).sum() == MAX_SNAPSHOTS + 1
    assert (ask(engine, [59] * 21), ask(engine, [0] * 21)) == (12, 0)


def test_a_step_with_a_nan_leaves_nothing_to_build_on(start):
    engine, _ = start(idle_tokens=4000)
    assert "NaN" in Client(engine, [1, 2, POISON, 4, 5], 1).read()[1]
    assert engine.stats.idle_tokens == 0


def test_logits_are_computed_for_tokens_that_are_cached(start):
    engine, _ = start(idle_tokens=4000)
    ask(engine, range(30))
    assert Client(engine, range(30), 0).read()[0] == [following(list(range(i + 1))) for i in range(30)]


@BOTH
@pytest.mark.parametrize(("pages", "states", "idle_tokens"), [(1000, 64, 4000), (24, 64, 96), (30, 3, 40), (24, 1, 96)])
def test_a_crowd_of_related_requests_gets_right_answers_and_returns_every_page(
    start, recurrent, pages, states, idle_tokens, random
):
    engine, _ = start(pages, states=states, recurrent=recurrent, idle_tokens=idle_tokens)
    known, reused = [[0]], 0
    for _ in range(30):
        asks = []
        for _ in range(random.integers(1, 12)):
            base = known[random.integers(len(known))]
            prompt = (
                base[: random.integers(len(base) // 2, len(base) + 1)]
                + random.integers(0, 3, random.integers(1, 15)).tolist()
            )
            asks.append((prompt[:60], int(random.integers(1, 30))))
        clients = [Client(engine, *one) for one in asks]
        engine.cancel(clients[0].request)
        for client, (prompt, count) in zip(clients, asks, strict=True):
            tokens, finish = client.read()
            assert tokens == expected(prompt, len(tokens) if finish == "cancelled" else count)
            known.append(prompt + tokens)
            reused += client.request.num_cached_tokens or 0
        assert engine.stats[:3] == (0, 0, 0)
        assert engine.stats.idle_tokens <= idle_tokens
    assert bool(reused) == (states > 1 or not recurrent)


@pytest.mark.parametrize("back_end", ["cpu", "hybrid"])
@pytest.mark.parametrize(
    "family",
    ["gpt_oss", "deepseek_v3", "qwen3_next", *(family for family in EVERY_FAMILY if family not in ARCHITECTURES)],
)
def test_a_model_continues_from_the_cache_as_it_would_without(family, back_end, request):
    graph = invent_tiny(family, config={"tie_word_embeddings": False})
    first = np.random.default_rng(0).integers(0, 275, 100).tolist()

    def converse(idle_tokens):
        gpus = [request.getfixturevalue("open_gpu")(TENSOR_CORES)] if back_end == "hybrid" else []
        engine = Engine(hybrid(graph, gpus, [1], 2) if gpus else cpu_runner(graph), idle_tokens)
        second = Client(engine, [*first, *Client(engine, first, 40).read()[0], 7, 8], 20)
        tokens = second.read()[0]
        engine.close()
        return tokens, second.request.num_cached_tokens

    (warm, reused), (cold, none) = converse(1000), converse(0)
    assert (warm, reused, none) == (cold, 128, 0)
    assert len(set(warm)) > 3


def test_an_engine_is_stuck_only_while_a_step_makes_no_progress(start, monkeypatch):
    monkeypatch.setattr(loop, "STUCK_SECONDS", 1e-9)
    engine, runner = start(held=True)
    runner.quiet = 1
    assert not engine.stuck
    client = Client(engine, [1], 1)
    runner.entered.wait()
    assert engine.stuck
    runner.quiet = 0
    assert not engine.stuck
    runner.released.set()
    assert client.read()[1] == "length"
