"""A guess at a request's next tokens, and how often such guesses have been right."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

_PRIOR_WEIGHT = 6  # as if so many tokens had been seen
_MEMORY = 0.98  # an answer may turn from quoting to prose


class Guess(NamedTuple):
    tokens: Sequence[int] = ()
    chances: Sequence[float] = ()  # for each token, that it and all before it are right


class Acceptance:
    """Each guessed token is of a kind, with its own rate. A guess is judged even if it was never verified."""

    def __init__(self, priors: Sequence[float]) -> None:
        self._right, self._seen = [_PRIOR_WEIGHT * rate for rate in priors], [float(_PRIOR_WEIGHT)] * len(priors)
        self._start, self._pending = 0, list[tuple[int, int]]()

    def chances(self, kinds: Sequence[int]) -> list[float]:
        return list(accumulate((self._right[kind] / self._seen[kind] for kind in kinds), mul))

    def guess(self, start: int, tokens: Sequence[int], kinds: Sequence[int]) -> Guess:
        """Of the tokens from position `start`."""
        self._start, self._pending = start, list(zip(tokens, kinds, strict=False))
        return Guess(tokens, self.chances(kinds[: len(tokens)]))

    def judge(self, tokens: Sequence[int]) -> None:
        """Compares the last guess with the request's tokens, as far as they have come."""
        for (guessed, kind), token in zip(self._pending, tokens[self._start :], strict=False):
            self._right[kind] = self._right[kind] * _MEMORY + (guessed == token)
            self._seen[kind] = self._seen[kind] * _MEMORY + 1
            if guessed != token:
                break
        self._pending = []
