"""Decides which tokens of which requests make up the next step, and which need not be computed again."""

from collections.abc import Collection

from ktransformers.engine.pages import Pages
from ktransformers.engine.request import Request
from ktransformers.engine.states import States
from ktransformers.graph.step import STEP_TOKENS

# Prefill is more efficient in large chunks, but every stream that is decoding waits for the whole step.
STEP_TOKENS_BESIDE_DECODE = 128
# A template may open the answer with tokens, such as <think>, that the next turn's history leaves out.
_OPENING_TOKENS = 8


def step_size(waiting: int, long_steps: range) -> int:
    """How many of the waiting prompt tokens to take, when nothing is decoding."""
    return min(waiting, long_steps[-1] if long_steps and waiting >= long_steps.start else STEP_TOKENS)


class Scheduler:
    def __init__(self, pages: Pages, states: States, long_steps: range = range(0)) -> None:
        self._pages, self._states, self._long_steps = pages, states, long_steps
        pages.on_eviction = states.forget
        self.waiting: list[Request] = []
        self.running: list[Request] = []  # oldest first
        self._advancing: list[Request] = []  # the prompts of the last step

    @property
    def requests(self) -> list[Request]:
        return [*self.running, *self.waiting]

    def add(self, request: Request) -> None:
        self.waiting.append(request)

    def remove(self, request: Request) -> None:
        if request in self.waiting:
            self.waiting.remove(request)
            return
        self.running.remove(request)
        self._states.release(request.state)
        self._pages.release(request.pages)

    def next_batch(self) -> list[tuple[Request, int]]:
        """Requests, each with the number of its uncached tokens to compute."""
        self._make_room()
        self._admit()
        batch = [(request, 1) for request in self.running if request.uncached == 1]
        wanted = {request: request.until_stop for request in self.running if request.uncached > 1}
        if batch:
            budget = STEP_TOKENS_BESIDE_DECODE - len(batch)
        else:  # a request for logits has an output for each token, which is too many for a long step
            draws = all(request.max_tokens for request in wanted)
            budget = step_size(sum(wanted.values()), self._long_steps if draws else range(0))
        # The oldest prompt is sure of half, so that it cannot starve, and short ones pass it with the other half.
        counts, oldest = dict.fromkeys(wanted, 0), list(wanted)[:1]
        for share, prompts in ((budget // 2, oldest), (budget, sorted(wanted, key=lambda request: request.uncached))):
            for request in prompts:
                count = min(wanted[request] - counts[request], share, budget)
                counts[request] += count
                budget -= count
        self._advancing = [request for request, count in counts.items() if count]
        return batch + [(request, counts[request]) for request in self._advancing]

    def computed(self, request: Request, count: int) -> None:
        """For tokens that ran without a fault, so that others may build on them."""
        request.cached += count
        self._pages.publish(request.pages, request.tokens, request.cached - count, request.cached)
        if request.cached % self._pages.page_tokens:
            return
        # Beside the snapshots at its stops, a request keeps one of the latest page that it has ended on.
        if request.latest_snapshot is not None:
            self._states.forget(request.latest_snapshot)
        page = request.pages[request.cached // self._pages.page_tokens - 1]
        is_new = self._states.save(request.state, page)
        request.latest_snapshot = page if is_new and request.cached not in request.stops else None

    def _make_room(self) -> None:
        """When the pages run out, the newest request gives its own back, and later finds or recomputes them."""
        index = 0
        while index < len(self.running):
            request = self.running[index]
            if self._pages.grow(request.pages, len(request.tokens)):
                index += 1
            else:
                self.remove(newest := self.running[-1])
                self.waiting.insert(0, newest)

    def _admit(self) -> None:
        """In order, so that a long prompt is not starved by short ones. Only one that waits for a prefix is passed."""
        advancing = [request for request in self._advancing if request in self.running]
        for request in list(self.waiting):
            if not self._states.has_room:
                return
            found = self._pages.find(request.tokens, request.reusable)
            if self._waits_for_prefix(request, len(found), advancing):
                continue
            if not self._start(request, found):
                return
            advancing.append(request)

    def _waits_for_prefix(self, request: Request, found: int, others: Collection[Request]) -> bool:
        """Whether another request is about to compute its next page."""
        size = self._pages.page_tokens
        for other in others:
            end, most = found * size, min(request.reusable, len(other.tokens))
            while end + size <= most and request.tokens[end : end + size] == other.tokens[end : end + size]:
                end += size
            if end > max(found * size, other.cached) and request.tokens[:end] == other.tokens[:end]:
                if self._states.recurrent:
                    other.stops.add(end)
                return True
        return False

    def _start(self, request: Request, found: list[int]) -> bool:
        size, branch = self._pages.page_tokens, len(found)
        while found and not self._states.resumes_after(found[-1]):
            found.pop()
        last, reused = found[-1] if found else None, len(found) * size
        self._pages.hold(found)
        if not self._pages.grow(found, len(request.tokens)):
            self._pages.release(found)
            return False
        request.pages, request.cached, request.state = found, reused, self._states.take(last)
        request.latest_snapshot = None
        if request.reused is None:
            request.reused = reused
        if self._states.recurrent:  # where it leaves a known prefix, and where the next turn may leave it
            request.stops |= {branch * size, (request.prompt_length - _OPENING_TOKENS) // size * size}
        self.waiting.remove(request)
        self.running.append(request)
        return True
