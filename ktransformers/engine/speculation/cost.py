"""How the time of a decode step grows with its tokens, each of which may wake more experts. It is measured."""

import math

import numpy as np

MIN_GAIN = 1.05  # that a draft must promise, since the rates and the costs are only estimates
_DOUBLINGS = 8
_USUAL_EXPONENT = 0.5  # of time = tokens ** exponent
_LEARNING_RATE = 0.15
_MAX_ERROR = 0.5  # in doublings of the time, so that a hiccup teaches little
_FORGETTING, _FORGETS_EVERY = 0.05, 256  # steps
# For each number of tokens from 1, how much it spans of the doublings from 1 to 2, from 2 to 4, and so on.
_SPANS = np.clip(np.log2(np.arange(1, 2**_DOUBLINGS + 1))[:, None] - np.arange(_DOUBLINGS), 0, 1)


class StepCost:
    """It learns from the ratio of two steps in a row, since those have the same contexts and the same machine load."""

    def __init__(self) -> None:
        self._exponents = np.full(_DOUBLINGS, _USUAL_EXPONENT)
        self._last, self._steps = (0, 0, 0.0), 0
        self._tabulate()

    def __call__(self, tokens: float) -> float:
        """In units of a step with one token."""
        index = min(int(tokens), len(self._costs) - 1)
        below, above = self._costs[index - 1 : index + 1]
        return below + (above - below) * (tokens - index)

    def record(self, sequences: int, tokens: int, seconds: float) -> None:
        (last_sequences, last_tokens, last_seconds), self._last = self._last, (sequences, tokens, seconds)
        if sequences == last_sequences and tokens != last_tokens and min(seconds, last_seconds) > 0:
            spans = _SPANS[tokens - 1] - _SPANS[last_tokens - 1]
            error = math.log2(seconds / last_seconds) - (spans * self._exponents).sum()
            change = _LEARNING_RATE * min(max(error, -_MAX_ERROR), _MAX_ERROR) * spans / max(1, (spans**2).sum())
            self._exponents = np.maximum(0, self._exponents + change)
            self._tabulate()
        self._steps += 1
        if self._steps % _FORGETS_EVERY == 0:  # or drafts that once seemed too dear would never be measured again
            self._exponents -= _FORGETTING * np.maximum(0, self._exponents - _USUAL_EXPONENT)
            self._tabulate()

    def _tabulate(self) -> None:
        # No matmul, since OpenBLAS calls mbind, for which a sandbox may kill the process.
        self._costs: list[float] = np.exp2((_SPANS * self._exponents).sum(axis=1)).tolist()
