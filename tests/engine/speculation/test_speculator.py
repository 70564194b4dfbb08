"""The choice of drafts, on a simulated machine whose steps cost what each test says."""

import random

import pytest

from ktransformers.engine.request import Request
from ktransformers.engine.speculation.cost import StepCost
from ktransformers.engine.speculation.ngrams import MAX_DRAFT, NgramDrafter
from ktransformers.engine.speculation.speculator import Speculator

SOURCE = random.Random(0)
FILE = [SOURCE.randrange(50_000) for _ in range(1500)]
EDITED = [*FILE[:500], 1, 2, 3, *FILE[510:]]


def prose(seed):
    """Short n-grams recur all the time, and say nothing of what follows."""
    source = random.Random(seed)
    return [source.randrange(12) for _ in range(1500)]


def speedup(prompts, answers, cost, speculator=None, recurrent=False, limit=MAX_DRAFT):
    speculator, noise = speculator or Speculator(recurrent), random.Random(0)
    wholes = {
        Request(list(prompt), 10**6, print): prompt + answer for prompt, answer in zip(prompts, answers, strict=True)
    }
    for request in wholes:
        request.num_computed = len(request.tokens) - 1
    spent = plain = 0
    while all(len(request.tokens) + MAX_DRAFT < len(whole) for request, whole in wholes.items()):
        drafts = speculator.drafts(dict.fromkeys(wholes, limit))
        tokens = sum(request.num_uncomputed + len(drafts.get(request, ())) for request in wholes)
        speculator.cost.record(len(wholes), tokens, cost(tokens) * noise.lognormvariate(0, 0.1))
        spent += cost(tokens)
        for request, whole in wholes.items():
            for guessed in [*drafts.get(request, ()), None]:
                request.tokens.append(whole[len(request.tokens)])
                plain += cost(len(wholes)) / len(wholes)
                if guessed != request.tokens[-1]:
                    break
            if guessed is None or not recurrent:
                request.num_computed = len(request.tokens) - 1
    return plain / spent


def moe(tokens):
    return tokens**0.45


def compute_bound(tokens):
    return tokens


def test_the_longest_match_wins_and_then_the_latest():
    assert NgramDrafter().guess([1, 2, 3, 7, 2, 3, 8, 2, 3, 9, 1, 2, 3]).tokens[:2] == [7, 2]
    assert NgramDrafter().guess([1, 2, 3, 7, 2, 3, 8, 2, 3, 9, 5, 2, 3]).tokens[:2] == [9, 5]


def test_a_loop_is_continued_and_a_new_text_is_not_guessed():
    assert NgramDrafter().guess([5, 0xD800, 2**21, 0xD800, 2**21]).tokens[:5] == [0xD800, 2**21] * 2 + [0xD800]
    assert not NgramDrafter().guess([7]).tokens
    assert not NgramDrafter().guess([1, 2, 3, 2]).tokens


@pytest.mark.parametrize("recurrent", [False, True])
def test_an_edited_file_comes_back_several_times_faster(recurrent):
    assert speedup([FILE], [EDITED], moe, recurrent=recurrent) > 4


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("streams", [1, 8])
@pytest.mark.parametrize("cost", [moe, compute_bound])
def test_guesses_that_miss_cost_next_to_nothing(streams, cost, recurrent):
    answers = [prose(seed) for seed in range(streams)]
    assert speedup([[0]] * streams, answers, cost, recurrent=recurrent) > 0.99


def test_it_backs_off_where_drafts_are_too_dear_and_tries_again_later():
    speculator, half_right = Speculator(False), [token if at % 12 else -at for at, token in enumerate(FILE)]
    half_right = [abs(token) for token in half_right]
    for _ in range(2):
        slowed = speedup([FILE], [half_right], lambda tokens: tokens**1.2, speculator)
    assert slowed > 0.95
    assert speedup([FILE], [FILE * 4], moe, speculator) > 2


def test_the_cost_of_drafts_that_are_always_as_long_is_measured_too():
    """So it is with an MTP layer. Here each is right, but costs more than the step that it saves."""
    assert speedup([FILE + FILE[:40]], [FILE[40:] + FILE * 3], lambda tokens: tokens**1.6, limit=1) > 0.85


@pytest.mark.parametrize("exponent", [0.1, 0.9])
def test_the_cost_is_learnt_while_the_machine_drifts(exponent):
    cost, source = StepCost(), random.Random(0)
    for step in range(250):
        tokens = source.choice([1, 2, 4, 8, 16])
        cost.record(1, tokens, (1 + step / 50) * tokens**exponent * source.lognormvariate(0, 0.05))
    assert cost(16) == pytest.approx(16**exponent, rel=0.1)
