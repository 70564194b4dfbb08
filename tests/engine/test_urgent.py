"""A keystroke's request beside a long prompt."""

import pytest

from ktransformers.engine import scheduler
from ktransformers.engine.prefill_budget import MAX_TOKENS
from support.hashing import Client, expected

LONG, SHORT = list(range(1000)) * 3, [5, 6, 7]


def steps_beside_a_long_prompt(start, **sizes):
    engine, runner = start(held=True, idle_tokens=10_000, **sizes)
    long = Client(engine, LONG, 2)
    runner.entered.wait()
    urgent = Client(engine, SHORT, 4, is_urgent=True)
    runner.released.set()
    assert urgent.read() == (expected(SHORT, 4), "length")
    assert long.read() == (expected(LONG, 2), "length")
    return runner.steps[1:]


@pytest.mark.parametrize("sizes", [{}, {"pages": 751}, {"states": 1}], ids=["room", "no pages", "no state"])
def test_the_long_prompt_pauses_and_then_takes_short_steps(start, sizes, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_PAUSE_SECONDS", 1000)
    steps = steps_beside_a_long_prompt(start, **sizes)
    assert steps[:4] == [[3], [1], [1], [1]]
    assert max(map(sum, steps)) <= MAX_TOKENS
    assert sum(map(sum, steps)) < len(LONG)  # it goes on where it was


def test_the_long_prompt_is_not_starved(start, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_PAUSE_SECONDS", 0)
    assert [len(step) for step in steps_beside_a_long_prompt(start)[:4]] == [2] * 4
