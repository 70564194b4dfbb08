"""Decides which tokens of which requests make up the next step."""

from collections import deque

from ktransformers.engine.pages import Pages
from ktransformers.engine.request import Request

MOST_RUNNING = 64
STEP_TOKENS = 512
# Prefill is more efficient in large chunks, but every stream that is decoding waits for the whole step.
STEP_TOKENS_BESIDE_DECODE = 128


class Scheduler:
    def __init__(self, pages: Pages, states: int = MOST_RUNNING) -> None:
        self._pages = pages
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
        budget = (STEP_TOKENS_BESIDE_DECODE if batch else STEP_TOKENS) - len(batch)
        counts = {request: 0 for request in self._running if request.uncached > 1}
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
