"""Chooses the drafts of a step: as many guessed tokens as give the most tokens a second."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ktransformers.engine.outputs import Outcome
from ktransformers.engine.request import Request
from ktransformers.engine.speculation.cost import MIN_GAIN, StepCost
from ktransformers.engine.speculation.guess import Guess
from ktransformers.engine.speculation.mtp import MtpDrafter
from ktransformers.engine.speculation.ngrams import NgramDrafter
from ktransformers.runner.step import MAX_NUM_SEQS, Runner, Step, StepResult

_MIN_CHANCE = 0.05
_MAX_STREAK = 32  # steps with drafts, after which one without shows what they cost


class _Candidate(NamedTuple):
    chance: float
    tokens: float  # that it adds to this step, and is expected to add to the next
    request: Request


class Speculator:
    def __init__(self, recurrent: bool) -> None:
        self.cost, self._recurrent = StepCost(), recurrent
        self._ngrams: WeakKeyDictionary[Request, NgramDrafter] = WeakKeyDictionary()
        self._mtp, self._streak = MtpDrafter(self.cost), 0

    def follow(
        self, runner: Runner, step: Step, result: StepResult, outcomes: Mapping[Request, Outcome], seconds: float | None
    ) -> None:
        """After each step, before it is committed. `seconds` is None for one with a prompt."""
        if seconds is not None:
            self.cost.record(len(outcomes), len(step.tokens), seconds)
        if runner.mtp and (states := result.token_states) is not None:
            starts = step.offsets.tolist()
            kept = {
                request: states[at : at + own.kept]
                for (request, own), at in zip(outcomes.items(), starts, strict=False)
            }
            self._mtp.follow(runner.mtp, runner.page_size, kept, seconds and seconds / self.cost(len(step.tokens)))

    def drafts(self, limits: Mapping[Request, int]) -> dict[Request, list[int]]:
        """`limits` has every request that decodes in this step, with the longest draft that it may have."""
        guesses = {request: self._guess(request) for request, limit in limits.items() if limit > 0}
        drafts = self._choose(guesses, limits) if self._streak < _MAX_STREAK else {}
        self._streak = self._streak + 1 if drafts else 0
        return drafts

    def _choose(self, guesses: Mapping[Request, Guess], limits: Mapping[Request, int]) -> dict[Request, list[int]]:
        candidates = [
            own for request in guesses for own in self._candidates(request, guesses[request], limits[request])
        ]
        if not candidates:
            return {}
        candidates.sort(key=lambda candidate: -candidate.chance)
        required = sum(request.num_uncomputed for request in limits)
        gained, tokens = float(len(limits)), float(required)
        best, count = MIN_GAIN * gained / self.cost(tokens), 0
        for index, candidate in enumerate(candidates[: max(0, MAX_NUM_SEQS - required)]):
            gained, tokens = gained + candidate.chance, tokens + candidate.tokens
            if (rate := gained / self.cost(tokens)) > best:
                best, count = rate, index + 1
        drafts: dict[Request, list[int]] = {}
        for candidate in candidates[:count]:
            draft = drafts.setdefault(candidate.request, [])
            draft.append(guesses[candidate.request].tokens[len(draft)])
        return drafts

    def _guess(self, request: Request) -> Guess:
        if request not in self._ngrams:
            self._ngrams[request] = NgramDrafter()
        guesses = self._ngrams[request].guess(request.tokens), self._mtp.guess(request)
        # A long tail of weak guesses is worth less than one good one.
        return max(guesses, key=lambda guess: sum(chance**2 for chance in guess.chances))

    def _candidates(self, request: Request, guess: Guess, limit: int) -> Iterator[_Candidate]:
        before = 1.0
        for index, chance in enumerate(guess.chances[:limit]):
            if chance < _MIN_CHANCE:
                return
            # If this is the first wrong token, recurrent state goes back, and those before it run again.
            again = (before - chance) * (request.num_uncomputed + index) if self._recurrent else 0
            yield _Candidate(chance, 1 + again, request)
            before = chance
