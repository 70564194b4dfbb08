"""How much of a prompt has been read, and how long the rest will take."""

import statistics
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_CHUNKS_FOR_A_TREND = 4


class Progress(NamedTuple):
    total: int
    cached: int
    processed: int  # with the cached ones
    seconds: float
    seconds_left: float | None  # unknown until a chunk is done

    @classmethod
    def of(cls, total: int, timeline: Sequence[tuple[float, int]]) -> "Progress":
        (start, cached), (latest, processed), now = timeline[0], timeline[-1], time.monotonic()
        left = max(0.0, _seconds_for_rest(total, timeline) - (now - latest)) if processed > cached else None
        return cls(total, cached, processed, now - start, left)

    def __str__(self) -> str:
        words = f"{self.processed:,} of {self.total:,} prompt tokens read ({self.processed / self.total:.0%})"
        if self.seconds_left is None:
            return words
        minutes, seconds = divmod(max(1, round(self.seconds_left)), 60)
        return f"{words}, about {f'{minutes} min ' if minutes else ''}{seconds} s left"


def _seconds_for_rest(total: int, timeline: Sequence[tuple[float, int]]) -> float:
    """Attention makes a token's cost grow in proportion to its position."""
    chunks = [(end - begin, (begin + end) / 2, after - before) for (before, begin), (after, end) in pairwise(timeline)]
    largest = max(size for size, _, _ in chunks)
    # Much of a small chunk's time is fixed.
    middles, costs = zip(*((middle, took / size) for size, middle, took in chunks if 2 * size > largest), strict=True)
    slope = max(0.0, statistics.linear_regression(middles, costs).slope) if len(costs) >= _CHUNKS_FOR_A_TREND else 0
    done = timeline[-1][1]
    return (total - done) * (statistics.fmean(costs) + slope * ((done + total) / 2 - statistics.fmean(middles)))
