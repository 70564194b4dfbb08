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
    """A token's state is its position and the sequence's first token. The layer finds the rest in its own cache.

    Its window pages and its recurrent state hold hashes of the tokens before, which must agree with that cache.
    """

    def __init__(self, recurrent, is_right=lambda position: True, window=0):
        super().__init__(1000, 64, recurrent, window)
        self.layer_windows, self.layer_states = np.full((1000, 4), -1), np.full(128, -1)
        self.mtp, self.is_right, self.guessed = self, is_right, 0
        self.next_tokens = np.full((1000, 4), -1)
        self.released.set()

    def copy_state(self, source, target):
        super().copy_state(source, target)
        self.layer_states[target] = self.layer_states[source]

    def fork_state(self, slot):
        self.layer_states[64 + slot] = self.layer_states[slot]
        return 64 + slot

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
            self._check_window_and_state(chunk, tuple(known))
            tokens += [following(known) ^ (not self.is_right(position))] * len(chunk.outputs)
        self.guessed += len(tokens)
        return StepResult(tokens, None, {}), states[step.output_rows] + (1, 0)

    def _check_window_and_state(self, chunk, known):
        first, seen = chunk.first_position, known[1:]
        assert not (self.recurrent and first) or self.layer_states[chunk.state] == hash(seen[:first])
        self.layer_states[chunk.state] = hash(seen)
        for position in range(max(0, first + 1 - self.window), len(seen)) if self.window else ():
            place, own = (chunk.window_pages[position // 4], position % 4), hash(seen[: position + 1])
            assert position >= first or self.layer_windows[place] == own
            assert chunk.state >= 64 or self.windows[place] == hash(known[: position + 1])  # the model's own page
            self.layer_windows[place] = own


def serving(runner, idle_tokens=0):
    speculator = Speculator(runner.recurrent)
    follow = speculator.follow
    speculator.follow = lambda *step_and_seconds: follow(*step_and_seconds[:-1], None)  # so that no time decides
    return closing(Engine(runner, idle_tokens, speculator))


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


@pytest.mark.parametrize(("recurrent", "window"), [(True, 0), (False, 6), (True, 6)])
def test_its_window_and_state_outlast_rejected_guesses_and_serve_the_next_turn(recurrent, window):
    runner, prompts = PredictingRunner(recurrent, lambda position: position % 7 > 0, window), [[3], list(range(30))]
    with serving(runner, idle_tokens=1000) as engine:
        for _ in range(2):
            clients = [Client(engine, prompt, 60) for prompt in prompts]
            assert [client.read()[0] for client in clients] == [expected(prompt, 60) for prompt in prompts]
            prompts = [[*client.request.tokens, 5] for client in clients]
    assert all(0 < client.request.num_accepted < client.request.num_drafted for client in clients)
    assert clients[1].request.num_cached_tokens


@pytest.mark.parametrize("recurrent", [False, True])
def test_wrong_guesses_are_soon_only_sampled_now_and_then(recurrent):
    with serving(runner := PredictingRunner(recurrent, lambda position: False)) as engine:
        assert (client := Client(engine, [3], 300)).read()[0] == expected([3], 300)
    assert 0 < client.request.num_drafted < 12
    assert 300 / 20 < runner.guessed < 300 / 8
