"""A run's hyperparameters, and the batch and the learning rate of each step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ktransformers.training.examples import Example

MICRO_BATCH_TOKENS = 1024  # of a forward pass, unless one example is longer
_WARMUP_RATIO, _MIN_LR_RATIO = 0.05, 0.1
_EVALUATIONS, _TRAINED_PER_EVALUATED = 10, 3


@dataclass(frozen=True)
class TrainingArguments:
    """Named as the flags are. Checkpoints store these names."""

    steps: int
    batch_size: int
    learning_rate: float
    rank: int
    seed: int

    def learning_rate_at(self, step: int) -> float:
        """Linear warmup, then cosine decay. Steps count from 0."""
        warmup = math.ceil(_WARMUP_RATIO * self.steps)
        if step < warmup:
            return self.learning_rate * (step + 1) / warmup
        cosine = (1 + math.cos(math.pi * (step - warmup) / max(1, self.steps - warmup))) / 2
        return self.learning_rate * (_MIN_LR_RATIO + (1 - _MIN_LR_RATIO) * cosine)

    def steps_between_evaluations(self, held_out: int) -> int:
        """A tenth of the run, or more if measuring would take much of the time, but at most half."""
        cheap = _TRAINED_PER_EVALUATED * steps_in_epoch(held_out, self.batch_size)
        return min(max(math.ceil(self.steps / _EVALUATIONS), cheap), math.ceil(self.steps / 2))

    def batch_at(self, step: int, examples: Sequence[Example]) -> list[Example]:
        """Each epoch has its own order, which follows from the seed alone. So a run resumes exactly."""
        epoch, number = divmod(step, steps_in_epoch(len(examples), self.batch_size))
        order = _order(self.seed, epoch, len(examples))
        return [examples[index] for index in order[number * self.batch_size :][: self.batch_size]]


def steps_in_epoch(examples: int, batch_size: int) -> int:
    return -(-examples // batch_size)


@lru_cache(1)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


def micro_batches(batch: Sequence[Example]) -> Iterator[Sequence[Example]]:
    """Groups of similar length, for gradient accumulation. The longest example of each comes first."""
    left = sorted(batch, key=lambda example: -len(example.tokens))
    while left:
        count = max(1, MICRO_BATCH_TOKENS // len(left[0].tokens))
        yield left[:count]
        left = left[count:]
