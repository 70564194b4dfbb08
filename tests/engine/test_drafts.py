"""A step may run a draft of several tokens, and take back those that the model would not have written."""

import random
from contextlib import closing

import pytest

from ktransformers.engine.loop import Engine
from ktransformers.runner.sampling import Sampling
from support.hashing import POISON, Client, ClientsDrafts, expected
from support.hybrid import cpu_runner
from support.invented import invent_tiny


def drafter_of(whole, right, wrong=lambda token: token + 1):
    """It knows the answer, but only `right()` tokens of each draft are from it."""

    def draft(tokens):
        count = right()
        return [token if at < count else wrong(token) for at, token in enumerate(whole[len(tokens) :][:6])]

    return draft


class Rising:
    """A grammar: each token's last two bits follow from the token before."""

    last = 0

    def allowed(self):
        return bytes([0x11 << (self.last + 1) % 4] * 32).ljust(36, b"\0")

    def accept(self, token):
        assert token % 4 == (self.last + 1) % 4
        self.last = token


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_right_draft_gives_several_tokens_in_a_step(start, recurrent):
    (engine, runner), answer = start(recurrent=recurrent), expected([1, 2], 30)
    client = Client(engine, [1, 2], 30, drafter=drafter_of([1, 2, *answer], lambda: 6))
    assert client.read() == (answer, "length")
    assert len(runner.steps) == (9 if recurrent else 6)
    assert client.request.num_drafted == client.request.num_accepted == 30 - len(runner.steps)


def test_tokens_that_run_again_carry_a_new_draft(start):
    (engine, runner), answer = start(recurrent=True), expected([1], 4)
    drafts = {2: [POISON - 1], 3: [answer[2]]}
    assert Client(engine, [1], 4, drafter=lambda tokens: drafts.get(len(tokens), [])).read() == (answer, "length")
    assert runner.steps == [[1], [2], [3]]


def test_a_draft_never_takes_the_snapshots_of_the_next_turn(start):
    (engine, _), prompt = start(states=3, recurrent=True, idle_tokens=1000), list(range(17))
    whole = prompt + expected(prompt, 20)
    Client(engine, prompt, 20, drafter=drafter_of(whole, lambda: 1)).read()
    (client := Client(engine, [*prompt[:10], 5], 1)).read()
    assert client.request.num_cached_tokens == 8


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize(("pages", "states"), [(1000, 64), (20, 3)], ids=["roomy", "crowded"])
def test_no_draft_changes_an_answer_or_what_is_cached(start, recurrent, pages, states):
    engine, _ = start(pages=pages, states=states, recurrent=recurrent, idle_tokens=1000)
    source, prompts = random.Random(0), [[number] * (number + 1) for number in range(8)]
    for _ in range(2):  # the second turn builds on the pages and the snapshots of the first
        wholes = [prompt + expected(prompt, 20) for prompt in prompts]
        drafters = [drafter_of(whole, lambda: source.randrange(7)) for whole in wholes]
        clients = [Client(engine, prompt, 20, drafter=own) for prompt, own in zip(prompts, drafters, strict=True)]
        assert [prompt + client.read()[0] for prompt, client in zip(prompts, clients, strict=True)] == wholes
        prompts = [[*whole, 7] for whole in wholes]
    assert engine.stats.used_tokens == 0


def test_an_answer_ends_at_a_stop_token_inside_a_draft(start):
    answer = expected([1], 8)
    client = Client(start()[0], [1], 8, stop_tokens={answer[3]}, drafter=drafter_of([1, *answer], lambda: 6))
    assert client.read() == (answer[:4], "stop")


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_nan_from_a_rejected_token_fails_nothing(start, recurrent):
    drafter = drafter_of([1, *(answer := expected([1], 9))], lambda: 1, wrong=lambda _: POISON)
    assert Client(start(recurrent=recurrent)[0], [1], 9, drafter=drafter).read() == (answer, "length")


@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3", "deepseek_v32", "deepseek_v4", "qwen3_next"])
def test_the_cpu_samples_the_same_bits_with_drafts(family):
    prompt, sampling = list(range(20)), Sampling(1, seed=7, repetition_penalty=1.3, frequency_penalty=0.5)
    runner = cpu_runner(invent_tiny(family, type_of=lambda name, shape: "Q8_0"))
    with closing(Engine(runner, speculator=ClientsDrafts(runner.recurrent))) as engine:

        def answer(drafter=lambda tokens: []):
            client = Client(engine, prompt, 30, sampling=sampling, logprobs=2, drafter=drafter, constraint=Rising())
            return [client.events.get(timeout=60) for _ in range(30)]

        plain, source = answer(), random.Random(0)
        whole = prompt + [event.token for event in plain]
        assert answer(drafter_of(whole, lambda: source.randrange(7), wrong=lambda token: token ^ 1)) == plain
