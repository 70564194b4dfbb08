"""What the server is doing now, and how fast it has been going."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

from ktransformers.frontend.generation import Generation
from ktransformers.server.log import log

SAMPLE_SECONDS, _SAMPLES = 2.0, 300
PROGRESS_SECONDS = 5.0  # between the log's lines about a prompt


class Sample(NamedTuple):
    time: float  # since 1970
    prefill: float  # tokens a second, of all models
    decode: float


class Activity:
    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES)
        self._lock = threading.Lock()
        self._next_line: dict[Generation, float] = {}  # for each running one
        self._ended: Counter[str] = Counter()
        self._last = time.monotonic(), self.totals

    @property
    def generations(self) -> list[Generation]:
        with self._lock:
            return list(self._next_line)

    @property
    def totals(self) -> Counter[str]:
        with self._lock:
            return self._ended + _counts(self._next_line)

    def begin(self, generations: Iterable[Generation]) -> None:
        with self._lock:
            self._next_line |= dict.fromkeys(generations, time.monotonic() + PROGRESS_SECONDS)

    def end(self, generations: Iterable[Generation]) -> None:
        with self._lock:
            self._ended += _counts(own for own in generations if self._next_line.pop(own, None))

    def tick(self) -> None:
        """Call it often, on the event loop."""
        now, (then, before) = time.monotonic(), self._last
        if now - then < SAMPLE_SECONDS:
            return
        self._last = now, (totals := self.totals)
        new = totals - before
        progress_of = {generation: generation.progress for generation in self.generations}
        reading = {own: found for own, found in progress_of.items() if found and found.processed < found.total}
        # A step may outlast a sample, so a long prompt counts at its mean rate.
        rates = [(own.processed - own.cached) / own.seconds for own in reading.values() if own.processed > own.cached]
        prefill = sum(rates) or (new["prompt_tokens"] - new["cached_tokens"]) / (now - then)
        self.samples.append(Sample(time.time(), prefill, new["generated_tokens"] / (now - then)))
        for generation, progress in reading.items():
            if now >= self._next_line[generation]:
                self._next_line[generation] = now + PROGRESS_SECONDS
                log(f"{generation.model}: {progress}")


def _counts(generations: Iterable[Generation]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for generation in generations:
        if progress := generation.progress:
            generated = len(generation.token_ids)
            counts.update(prompt_tokens=progress.processed, cached_tokens=progress.cached, generated_tokens=generated)
    return counts
