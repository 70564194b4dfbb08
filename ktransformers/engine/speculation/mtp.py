"""Guesses from a model's own layer for multi-token prediction (MTP).

That layer attends to the whole sequence too, so it reads the state of every token that the model keeps.
"""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ktransformers.engine.request import Request
from ktransformers.engine.speculation.cost import MIN_GAIN, StepCost
from ktransformers.engine.speculation.guess import Acceptance, Guess
from ktransformers.runner.sampling import Draw, Sampling
from ktransformers.runner.step import MAX_BATCHED_TOKENS, NOT_FINITE, Predictor, SequenceChunk, Step

_PRIORS = (0.75, 0.6, 0.5)  # by depth. The layer was trained for the first only
_PROBES_EVERY = 16  # steps, it guesses deeper than seems to pay, to keep the rates true
_SMOOTHING = 0.1
_GREEDY = Draw(Sampling(), 0, (), 0)

States = NDArray[np.float32]


class _Rows(NamedTuple):
    """Consecutive positions of a request, each with its state and the token after it."""

    request: Request
    state_slot: int
    position: int
    states: States
    tokens: list[int]
    guesses: bool


class MtpDrafter:
    def __init__(self, cost: StepCost) -> None:
        self._cost = cost
        self._acceptance: WeakKeyDictionary[Request, Acceptance] = WeakKeyDictionary()
        self._guesses: dict[Request, Guess] = {}
        self._steps, self._share = 0, 0.0  # what a pass of the layer takes of a step of the model with one token

    def guess(self, request: Request) -> Guess:
        return self._guesses.pop(request, Guess())

    def follow(
        self, predictor: Predictor, page_size: int, kept: Mapping[Request, States], step_seconds: float | None
    ) -> None:
        """After a step, with the states of the tokens that it has computed for each request, before they are committed.

        `step_seconds` is what that step would have taken with one token, if it only decoded.
        """
        ends = {request: request.num_computed + len(states) for request, states in kept.items()}
        decoding = [
            request for request, end in ends.items() if end == len(request.tokens) - 1 and request.num_generated
        ]
        for request in decoding:
            self._acceptance.setdefault(request, Acceptance(_PRIORS)).judge(request.tokens)
        depth, rows = self._depth(decoding), []
        for request, states in kept.items():
            if tokens := request.tokens[request.num_computed + 1 : ends[request] + 1]:
                guesses = depth > 0 and request in decoding
                rows.append(
                    _Rows(request, request.state_slot, request.num_computed, states[: len(tokens)], tokens, guesses)
                )
        found: dict[Request, list[int]] = {}
        for number in range(max(1, depth)):
            if number == 1:  # from here on, the rows are guesses themselves
                rows = [own._replace(state_slot=predictor.fork_state(own.state_slot)) for own in rows]
            began, further = time.monotonic(), [more for some in _within_steps(rows) for more in _run(predictor, some)]
            if further and step_seconds:
                self._share += _SMOOTHING * ((time.monotonic() - began) / step_seconds - self._share)
            for own in further:
                found.setdefault(own.request, []).extend(own.tokens)
            rows = [own for own in further if own.position < _reserved_pages(own.request) * page_size]
        self._guesses = {
            request: self._acceptance[request].guess(len(request.tokens), tokens, range(len(_PRIORS)))
            for request, tokens in found.items()
        }

    def _depth(self, requests: list[Request]) -> int:
        """How many tokens to guess. Each takes a pass of the layer, and then a row of the model's step."""
        if not requests:
            return 0
        chances, count = [self._acceptance[request].chances(range(len(_PRIORS))) for request in requests], len(requests)

        def rate(depth: int) -> float:
            gained = count + sum(sum(own[:depth]) for own in chances)
            return gained / (self._cost(count * (1 + depth)) + depth * self._share) / (MIN_GAIN if depth else 1)

        self._steps += 1
        return min(len(_PRIORS), max(range(len(_PRIORS) + 1), key=rate) + (self._steps % _PROBES_EVERY == 0))


def _reserved_pages(request: Request) -> int:
    return min(len(request.pages), len(request.window_pages or request.pages))


def _run(predictor: Predictor, rows: list[_Rows]) -> list[_Rows]:
    """Returns the rows from which the next guesses would go on."""
    chunks = (
        SequenceChunk(tokens, position, request.pages, [_GREEDY] * guesses, slot, window_pages=request.window_pages)
        for request, slot, position, _, tokens, guesses in rows
    )
    result, states = predictor.predict(Step.of(chunks), np.concatenate([own.states for own in rows]))
    guessing = zip((own for own in rows if own.guesses), result.tokens, states, strict=True)
    return [
        own._replace(position=own.position + len(own.tokens), states=state[None], tokens=[token])
        for own, token, state in guessing
        if token != NOT_FINITE
    ]


def _within_steps(rows: list[_Rows]) -> Iterator[list[_Rows]]:
    """A GPU's step may be longer than the layer's."""
    if sum(len(own.tokens) for own in rows) <= MAX_BATCHED_TOKENS:
        yield from [rows] if rows else ()
        return
    for request, slot, position, states, tokens, guesses in rows:
        for first in range(0, len(tokens), MAX_BATCHED_TOKENS):
            end = first + MAX_BATCHED_TOKENS
            is_last = end >= len(tokens)
            yield [_Rows(request, slot, position + first, states[first:end], tokens[first:end], guesses and is_last)]
