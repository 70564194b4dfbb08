"""Decides which tokens of which requests make up the next step."""

from collections import deque

from ktransformers.engine.pages import Pages
from ktransformers.engine.request import Request
from ktransformers.graph.step import MOST_RUNNING, STEP_TOKENS

# Prefill is more efficient in large chunks, but every stream that is decoding waits for the whole step.
STEP_TOKENS_BESIDE_DECODE = 128


def step_size(waiting: int, long_steps: range) -> int:
    """How many of the waiting prompt tokens to take, when nothing is decoding."""
    return min(waiting, long_steps[-1] if long_steps and waiting >= long_steps.start else STEP_TOKENS)


class Scheduler:
    def __init__(self, pages: Pages, states: int = MOST_RUNNING, long_steps: range = range(0)) -> None:
        self._pages, self._long_steps = pages, long_steps
        self._states = min(states, MOST_RUNNING)
        self._waiting: deque[Request] = deque()
        self._running: list[Request] = []  # oldest first

    @property
    def requests(self) -> list[Request]:
        return [*self._running, *self._waiting]

    def add(self, request: Request) -> None:
        self._waiting.append(request)

    def remove(self, request: Request) -> None:
        (self._running if request in self._running else self._waiting).remove(request)
        self._pages.release(request.pages)

    def next_batch(self) -> list[tuple[Request, int]]:
        """Requests, each with the number of its uncached tokens to compute."""
        self._make_room()
        self._admit()
        batch = [(request, 1) for request in self._running if request.uncached == 1]
        counts = {request: 0 for request in self._running if request.uncached > 1}
        if batch:
            budget = STEP_TOKENS_BESIDE_DECODE - len(batch)
        else:  # a request for logits has an output for each token, which is too many for a long step
            draws = all(request.max_tokens for request in counts)
            budget = step_size(sum(request.uncached for request in counts), self._long_steps if draws else range(0))
        # The oldest prompt is sure of half, so that it cannot starve, and short ones pass it with the other half.
        oldest = list(counts)[:1]
        for share, prompts in ((budget // 2, oldest), (budget, sorted(counts, key=lambda request: request.uncached))):
            for request in prompts:
                count = min(request.uncached - counts[request], share, budget)
                counts[request] += count
                budget -= count
        return batch + [(request, count) for request, count in counts.items() if count]

    def _make_room(self) -> None:
        """When the pages run out, the newest request gives its own back, and is recomputed later."""
        index = 0
        while index < len(self._running):
            request = self._running[index]
            if self._pages.grow(request.pages, len(request.tokens)):
                index += 1
            else:
                newest = self._running.pop()
                self._pages.release(newest.pages)
                newest.cached = 0
                self._waiting.appendleft(newest)

    def _admit(self) -> None:
        """Strictly in order, so that a long prompt is not starved by short ones."""
        while self._waiting and len(self._running) < self._states:
            request = self._waiting[0]
            if not self._pages.grow(request.pages, len(request.tokens)):
                return
            # The lowest, as with pages, since a state takes memory when it is first used.
            request.state = min(set(range(self._states)) - {other.state for other in self._running})
            self._running.append(self._waiting.popleft())
