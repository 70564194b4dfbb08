"""The engine's invariants, over a runner that needs no model."""

import pytest

from ktransformers.engine.cache.manager import CacheManager
from ktransformers.engine.cache.pages import PagePool
from ktransformers.engine.cache.states import StatePool
from ktransformers.engine.prefill_budget import PrefillBudget
from ktransformers.engine.request import Request
from ktransformers.engine.scheduler import Scheduler, step_size
from ktransformers.errors import GenerationError
from ktransformers.runner.step import MAX_BATCHED_TOKENS, MAX_NUM_SEQS
from support.hashing import CRASH, POISON, Client, expected, following


def test_a_long_prompt_is_chunked(start):
    engine, runner = start()
    assert Client(engine, range(1000), 3).read() == (expected(range(1000), 3), "length")
    assert runner.steps == [[MAX_BATCHED_TOKENS], [1000 - MAX_BATCHED_TOKENS], [1], [1]]


def test_a_short_prompt_passes_a_long_one_and_cannot_starve_it():
    scheduler = Scheduler(CacheManager(PagePool(10_000, 4), StatePool(64)))
    long, middle, short = (Request([length] * length, 1, print) for length in (5000, 1000, 10))
    for request in (long, middle, short):
        scheduler.add(request)
    assert scheduler.next_batch() == [
        (long, MAX_BATCHED_TOKENS // 2),
        (middle, MAX_BATCHED_TOKENS // 2 - 10),
        (short, 10),
    ]


@pytest.mark.parametrize(("waiting", "size"), [(300, 300), (1999, 512), (2000, 2000), (3000, 3000), (6003, 3000)])
def test_a_prompt_that_is_long_enough_takes_long_steps(waiting, size):
    assert step_size(waiting, range(2000, 3001)) == size


def test_no_long_step_holds_up_a_stream_or_computes_every_logit():
    def first_step(*requests):
        scheduler = Scheduler(CacheManager(PagePool(10_000, 4), StatePool(64)), long_steps=range(2000, 3001))
        for request in requests:
            scheduler.add(request)
        return sum(count for _, count in scheduler.next_batch())

    assert first_step(Request([1] * 1500, 1, print), Request([2] * 1000, 1, print)) == 2500
    assert first_step(Request([1] * 2500, 1, print), Request([1], 1, print)) == 1 + PrefillBudget().tokens
    assert (
        first_step(Request([1] * 2500, 0, print))
        == first_step(Request([1] * 2500, 1, print, scores_prompt=True))
        == 128
    )


@pytest.mark.parametrize(("per_token", "settled"), [(0.0001, 128), (0.004, 57), (0.1, 16)])
def test_the_chunks_beside_a_stream_settle_at_a_quarter_of_a_second(per_token, settled):
    budget = PrefillBudget()
    for _ in range(20):
        budget.record(budget.tokens, 0.02 + per_token * budget.tokens)
    assert budget.tokens == pytest.approx(settled, abs=1)
    before = budget.tokens
    budget.record(3, 0.05)
    assert budget.tokens == before


def test_a_new_request_joins_a_running_one_in_small_chunks(start, monkeypatch):
    monkeypatch.setattr("ktransformers.engine.prefill_budget._STEP_SECONDS", 1e9)
    engine, runner = start(held=True)
    first = Client(engine, [1], 20)
    runner.entered.wait()
    second = Client(engine, range(300), 2)
    runner.released.set()
    assert first.read()[0] == expected([1], 20)
    assert second.read()[0] == expected(range(300), 2)
    assert runner.steps[1:5] == [[1, 32], [1, 64], [1, 128], [1, 76]]
    assert [1, 1] in runner.steps


@pytest.mark.parametrize(("pages", "states"), [(1000, 1000), (1000, 3), (16, 5)])
def test_answers_do_not_depend_on_the_crowd_even_when_pages_run_out(start, pages, states, random):
    engine, runner = start(pages, held=True, states=states, recurrent=True)
    asks = [
        (random.integers(0, 1000, random.integers(1, 30)).tolist(), int(random.integers(0, 35))) for _ in range(100)
    ]
    clients = [Client(engine, *ask) for ask in asks]
    runner.released.set()
    for client, (prompt, count) in zip(clients, asks, strict=True):
        scores = [following(prompt[: i + 1]) for i in range(len(prompt))]
        assert client.read() == (expected(prompt, count) if count else scores, "length")
    computed, needed = sum(map(sum, runner.steps)), sum(len(prompt) + max(0, count - 1) for prompt, count in asks)
    assert (computed > needed) == (pages == 16), "only a shortage of pages makes tokens be recomputed"
    assert 1 < max(map(len, runner.steps)) <= min(states, MAX_NUM_SEQS)
    assert Client(engine, range(4 * min(pages, 200)), 1).read()[1] == "length", "every page came back"


def test_scoring_that_is_interrupted_repeats_no_row(start):
    engine, runner = start(pages=151, held=True)
    Client(engine, [1, 2, 3], 30)
    runner.entered.wait()
    scoring = Client(engine, range(600), 0)
    runner.released.set()
    assert scoring.read()[0] == [following(list(range(i + 1))) for i in range(600)]
    assert sum(map(sum, runner.steps)) > 632


def test_only_the_lowest_pages_are_ever_touched(start):
    engine, runner = start()
    for _ in range(5):
        Client(engine, range(10), 3).read()
    assert (runner.cache[3:] == -1).all()


def test_a_stop_token_ends_a_request(start):
    tokens = expected([7], 9)
    assert Client(start()[0], [7], 9, stop_tokens={tokens[3]}).read() == (tokens[:4], "stop")


def test_cancelling_works_in_the_queue_and_in_prefill(start):
    engine, runner = start(pages=250, held=True)
    running, queued = Client(engine, range(1000), 1), Client(engine, range(999), 1)
    engine.cancel(running.request)
    engine.cancel(queued.request)
    runner.released.set()
    assert running.read() == queued.read() == ([], "cancelled")
    assert len(runner.steps) <= 1


def test_failures_leave_the_engine_running(start):
    engine, runner = start(held=True)
    healthy, poisoned = Client(engine, [1], 50), Client(engine, [POISON], 5)
    engine.submit(Request([2], 900, emit=lambda event: 1 / 0))
    runner.released.set()
    assert "NaN" in poisoned.read()[1]
    assert healthy.read() == (expected([1], 50), "length")
    assert "no luck" in Client(engine, [CRASH], 5).read()[1]
    assert Client(engine, [3], 2).read() == (expected([3], 2), "length")
    assert len(runner.steps) < 60, "the request that nobody listens to was dropped"


def test_closing_fails_what_is_unfinished(start):
    engine, _ = start(pages=100_000)
    client = Client(engine, [1], 300_000)
    engine.close()
    assert "closed" in client.read()[1]
    with pytest.raises(GenerationError, match="closed"):
        Client(engine, [1], 1)
