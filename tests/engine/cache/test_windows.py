"""Layers with a sliding window hold only their window's pages."""

import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from kt_machine.machine import Machine
from ktransformers.backends.placement.place import Hardware, place
from ktransformers.config import EngineConfig
from ktransformers.engine.loop import Engine
from support.hashing import Client, expected
from support.hybrid import TENSOR_CORES, cpu_runner, hybrid
from support.invented import invent_tiny


def cached_tokens(engine, prompt, count=1):
    client = Client(engine, prompt, count)
    assert client.read()[0] == expected(prompt, count)
    return client.request.num_cached_tokens


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("window", [1, 4, 5, 10])
@pytest.mark.parametrize("spare", [0, 3, 45])
def test_no_shortage_of_window_pages_changes_an_answer(start, recurrent, window, spare):
    pages = max(1, -(-(window - 1) // 4)) + 2 + spare
    engine, _ = start(pages=150, recurrent=recurrent, idle_tokens=400, window=window, window_pages=pages)
    source, prompts = random.Random(0), [[7] * 30 + [number] * 11 * number for number in range(8)]
    for _ in range(2):
        wholes = [prompt + expected(prompt, 30) for prompt in prompts]
        clients = [
            Client(engine, prompt, 30, lambda tokens, whole=whole: [*whole[len(tokens) :][: source.randrange(7)], 0])
            for prompt, whole in zip(prompts, wholes, strict=True)
        ]
        assert [prompt + client.read()[0] for prompt, client in zip(prompts, clients, strict=True)] == wholes
        prompts = [[*whole, 7] for whole in wholes]
    assert engine.stats.used_tokens == 0


def test_a_long_sequence_touches_few_window_pages(start):
    engine, runner = start(idle_tokens=4000, window=9, window_pages=1000)
    cached_tokens(engine, list(range(100)), 900)
    assert (runner.cache[:, 0] != -1).sum() == 250
    assert (runner.windows[:, 0] != -1).sum() <= 4000 // 16 // 4 + 16 * 2 + 4


def test_a_conversation_resumes_at_its_ends_and_near_any_edit(start):
    (engine, _), prompt = start(idle_tokens=3200, window=9, window_pages=4 + 512 // 4 + 50), list(range(600))
    assert cached_tokens(engine, prompt, 100) == 0
    assert cached_tokens(engine, [*prompt, *expected(prompt, 100), 5]) == 696
    assert cached_tokens(engine, [*prompt[:596], 5]) == 592  # the template has left the answer's opening out
    assert 256 <= cached_tokens(engine, [*prompt[:300], 5]) < 300
    assert cached_tokens(engine, [*prompt[:300], 6]) == 300


def test_later_turns_do_not_evict_the_windows_on_the_way(start):
    (engine, _), prompt = start(idle_tokens=1600, window=9), list(range(300))
    for _ in range(20):
        cached_tokens(engine, prompt := [*prompt, *range(40)], 20)
    assert cached_tokens(engine, [*prompt[:290], 5]) == 256


@pytest.mark.parametrize("back_end", ["cpu", "hybrid"])
@pytest.mark.parametrize("family", ["gpt_oss", "gemma4", "deepseek_v4"])
def test_the_kernels_read_no_page_that_the_window_has_passed(family, back_end, request):
    graph, prompt = invent_tiny(family), np.random.default_rng(0).integers(0, 275, 200).tolist()

    def logits(window_pages):
        if back_end == "cpu":
            runner = cpu_runner(graph, window_pages)
        else:
            gpus = [request.getfixturevalue("open_gpu")(TENSOR_CORES)]
            runner = hybrid(graph, gpus, [0], 16, window_pages=window_pages)
        with closing(Engine(runner)) as engine:
            return Client(engine, prompt, 0).read()[0]

    assert 0 < graph.window <= 64
    np.testing.assert_allclose(logits(4), logits(0), atol=0 if back_end == "cpu" else 0.01, rtol=0)


def test_a_long_context_needs_memory_for_a_few_windows_and_a_short_one_gets_what_fits():
    def placed(available=400_000_000, **settings):
        memory = replace(Machine().memory, available=available)
        return place(graph, 10**7, EngineConfig(**settings), Hardware(memory))

    graph = invent_tiny("gpt_oss")
    assert graph.kv_bytes_per_token == graph.window_bytes_per_token == 2 * 2 * 32 * 2
    long = placed()
    assert long.capacity.context == pytest.approx(0.9 * (400e6 - long.footprint.loaded) / 256 / (1 + 1 / 16), rel=0.001)
    assert long.window_pages == pytest.approx(long.pages / 16 + 12288 / 32, abs=1)
    assert placed(context=500_000).capacity.context == 500_000
    base = long.footprint.loaded - 12288 * 256
    assert placed(base + int(5001 * 512 / 0.9), context=5000).window_pages == 5000 // 32 + 1
    tight = placed(base + 2_000_000, context=5000)
    assert tight.window_pages == pytest.approx((4 * (40 + 64) + 512 + 5000 / 16) / 32, abs=2)
    assert not placed(context=40).layout.graph.window
