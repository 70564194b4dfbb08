"""The engine feeds an MTP layer every token's state, at the right place, and uses its guesses while they pay."""

from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from ktransformers.engine.loop import Engine
from ktransformers.engine.speculation.speculator import Speculator
from ktransformers.runner.step import MAX_BATCHED_TOKENS, StepResult
from support.hashing import Client, HashingRunner, expected, following


class PredictingRunner(HashingRunner):
    """A token's state is its position and the sequence's first token. The layer finds the rest in its own cache."""

    def __init__(self, recurrent, is_right=True):
        super().__init__(1000, 64, recurrent)
        self.mtp, self.is_right, self.guessed = self, is_right, 0
        self.next_tokens = np.full((1000, 4), -1)
        self.released.set()

    def run(self, step):
        result, firsts = super().run(step), self.cache[step.pages[step.page_offsets[:-1]], 0]
        return result._replace(token_states=np.c_[step.positions, firsts.repeat(np.diff(step.offsets))])

    def predict(self, step, states):
        assert len(step.tokens) <= MAX_BATCHED_TOKENS
        assert states[:, 0].tolist() == step.positions.tolist()
        tokens = []
        for chunk, (begin, _) in zip(step.chunks(), pairwise(step.offsets), strict=True):
            for position, token in enumerate(chunk.tokens, chunk.first_position):
                self.next_tokens[chunk.pages[position // 4], position % 4] = token
            known = [states[begin, 1], *self.next_tokens[chunk.pages].ravel()[: position + 1]]
            tokens += [following(known) ^ (not self.is_right)] * len(chunk.outputs)
        self.guessed += len(tokens)
        return StepResult(tokens, None, {}), states[step.output_rows] + (1, 0)


def serving(runner):
    speculator = Speculator(runner.recurrent)
    follow = speculator.follow
    speculator.follow = lambda *step_and_seconds: follow(*step_and_seconds[:-1], None)  # so that no time decides
    return closing(Engine(runner, 0, speculator))


@pytest.mark.parametrize("recurrent", [False, True])
def test_right_guesses_are_all_accepted(recurrent):
    runner, prompts = PredictingRunner(recurrent), [[3], list(range(20)), list(range(100, 800))]
    runner.long_steps = range(513, 1001)
    with serving(runner) as engine:
        clients = [Client(engine, prompt, 100) for prompt in reversed(prompts)]
        assert [client.read()[0] for client in clients] == [expected(prompt, 100) for prompt in reversed(prompts)]
    for client in clients:
        assert (
            client.request.num_drafted == client.request.num_accepted > (30 if recurrent else 50)
        )  # state cuts a draft at each page


@pytest.mark.parametrize("recurrent", [False, True])
def test_wrong_guesses_are_soon_only_sampled_now_and_then(recurrent):
    with serving(runner := PredictingRunner(recurrent, is_right=False)) as engine:
        assert (client := Client(engine, [3], 300)).read()[0] == expected([3], 300)
    assert 0 < client.request.num_drafted < 12
    assert 300 / 20 < runner.guessed < 300 / 8
