"""Continuous batching with chunked prefill: which tokens of which requests make up the next step."""

from collections.abc import Callable, Collection, Mapping
from itertools import takewhile

from ktransformers.engine.cache.pages import PagePool
from ktransformers.engine.cache.states import StatePool
from ktransformers.engine.prefill_budget import PrefillBudget
from ktransformers.engine.request import Request
from ktransformers.runner.step import MAX_BATCHED_TOKENS

# A template may open the answer with tokens, such as <think>, that the next turn's history leaves out.
_OPENING_TOKENS = 8

# Takes each decoding request with the most tokens that it may draft, and returns the drafts.
Drafter = Callable[[Mapping[Request, int]], Mapping[Request, list[int]]]


def step_size(waiting: int, long_steps: range) -> int:
    """How many of the waiting prompt tokens to take, when nothing is decoding."""
    return min(waiting, long_steps[-1] if long_steps and waiting >= long_steps.start else MAX_BATCHED_TOKENS)


class Scheduler:
    def __init__(self, pages: PagePool, states: StatePool, long_steps: range = range(0)) -> None:
        self._pages, self._states, self._long_steps = pages, states, long_steps
        pages.on_eviction = states.forget
        self.prefill_budget = PrefillBudget()
        self.waiting: list[Request] = []
        self.running: list[Request] = []  # oldest first
        self._awaited: dict[Request, tuple[Request, int]] = {}  # who computes a waiting request's prefix, and its end

    @property
    def requests(self) -> list[Request]:
        return [*self.running, *self.waiting]

    def add(self, request: Request) -> None:
        self.waiting.append(request)

    def remove(self, request: Request) -> None:
        if request in self.waiting:
            self.waiting.remove(request)
            self._awaited.pop(request, None)
            return
        self.running.remove(request)
        self._end_draft(request)
        self._states.release(request.state_slot)
        self._pages.trim(request.pages, 0)

    def next_batch(self, drafter: Drafter | None = None) -> list[tuple[Request, int]]:
        """Requests, each with the number of its own tokens to compute. Its draft comes on top of those."""
        self._grow_or_preempt()
        self._admit()
        decodes = [(request, request.num_uncomputed) for request in self.running if request.is_decoding]
        if drafter and decodes:
            for request, draft in drafter({request: self._draft_limit(request) for request, _ in decodes}).items():
                self._begin_draft(request, draft)
        return decodes + self._prefill_chunks(beside_decodes=bool(decodes))

    def commit(self, request: Request, count: int, rejected: int = 0) -> None:
        """After a step that ran `count` tokens which the request keeps, and then `rejected` tokens of its draft."""
        request.is_replaying = False
        if rejected and request.backup_slot is not None:
            # Recurrent state cannot drop tokens. It goes back to before the step, and the kept ones run again.
            request.state_slot, request.backup_slot, count = request.backup_slot, request.state_slot, 0
            request.is_replaying = True
        self._end_draft(request)
        size, before = self._pages.page_size, request.num_computed
        request.num_computed += count
        if request.num_computed // size > before // size:
            self._pages.publish(request.pages, request.hashes.up_to(request.num_computed, size), before // size)
            if request.num_computed % size == 0:
                self._snapshot(request)

    def _prefill_chunks(self, beside_decodes: bool) -> list[tuple[Request, int]]:
        wanted = {request: request.until_snapshot for request in self.running if not request.is_decoding}
        if beside_decodes:
            budget = self.prefill_budget.tokens
        else:  # a request for logits has an output for each token, which is too many for a long step
            all_sample = all(request.max_tokens for request in wanted)
            budget = step_size(sum(wanted.values()), self._long_steps if all_sample else range(0))
        counts, left = dict.fromkeys(wanted, 0), {request: request.num_uncomputed for request in wanted}
        for other, end in self._awaited.values():  # a prefix that others wait for counts as a prompt of its own
            left[other] = min(left.get(other, 0), end - other.num_computed)
        # Half of the budget is reserved for the oldest prompt, so that it cannot starve. The shortest get the rest.
        for share, prompts in ((budget // 2, list(wanted)[:1]), (budget, sorted(wanted, key=left.__getitem__))):
            for request in prompts:
                count = min(wanted[request] - counts[request], share, budget)
                counts[request] += count
                budget -= count
        return [(request, count) for request, count in counts.items() if count]

    def _draft_limit(self, request: Request) -> int:
        limit = request.max_tokens - request.num_generated - 1 if request.may_draft else 0
        if self._states.recurrent:  # a snapshot needs a step that ends with its page
            return min(limit, -len(request.tokens) % self._pages.page_size)
        return limit

    def _begin_draft(self, request: Request, draft: list[int]) -> None:
        """Reserves what the draft needs. Where that is lacking, the request decodes without one."""
        can_go_back = self._states.can_fork(snapshots_to_keep=2 * len(self.running))  # for their next turns
        if draft and can_go_back and self._pages.grow(request.pages, len(request.tokens) + len(draft)):
            request.draft, request.backup_slot = draft, self._states.fork(request.state_slot)

    def _end_draft(self, request: Request) -> None:
        """Rejected tokens need no erasing from the KV cache, since the next step overwrites them."""
        if request.draft:
            self._pages.trim(request.pages, len(request.tokens))
        if request.backup_slot is not None:
            self._states.release(request.backup_slot)
        request.draft, request.backup_slot = [], None

    def _snapshot(self, request: Request) -> None:
        """Beside the snapshots at its snapshot points, a request keeps one of the latest page that it has ended on."""
        if request.latest_snapshot is not None:
            self._states.forget(request.latest_snapshot)
        page = request.pages[request.num_computed // self._pages.page_size - 1]
        if is_planned := request.num_computed in request.snapshot_points:
            self._states.supersede(request.pages)
        is_new = self._states.save(request.state_slot, page, request.snapshot_points.get(request.num_computed, False))
        request.latest_snapshot = page if is_new and not is_planned else None

    def _grow_or_preempt(self) -> None:
        """When the pages run out, the newest request is preempted. It later finds its pages cached, or recomputes."""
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
        prompts = [request for request in self.running if not request.is_decoding]
        self._awaited = {
            request: (other, end)
            for request, (other, end) in self._awaited.items()
            if other in prompts and other.num_computed < end
        }
        for request in list(self.waiting):
            if not self._states.has_room:
                return
            if request in self._awaited:
                continue
            hashes = request.hashes.up_to(request.num_reusable, self._pages.page_size)
            num_cached_pages = len(found := self._pages.find(hashes))
            while found and not self._states.resumes_after(found[-1]):
                found.pop()
            if self._waits_for_prefix(request, hashes, len(found), prompts):
                continue
            # It would take the slot of the very snapshot that those behind it are likely to need.
            if found and self._states.is_last_room(found[-1]) and self.running and len(self.waiting) > 1:
                return
            if not self._start(request, found, num_cached_pages):
                return
            prompts.append(request)

    def _waits_for_prefix(self, request: Request, hashes: list[bytes], found: int, others: Collection[Request]) -> bool:
        """Whether another request is about to compute its next page."""
        size = self._pages.page_size
        for other in others:
            pairs = zip(hashes, other.hashes.up_to(len(other.tokens), size), strict=False)
            end = size * sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            if end > max(found * size, other.num_computed):
                self._awaited[request] = other, end
                if self._states.recurrent:
                    other.snapshot_points[end] = True
                return True
        return False

    def _start(self, request: Request, found: list[int], num_cached_pages: int) -> bool:
        """It resumes after `found`. The cache has more of its pages than that if the last ones have no snapshot."""
        size = self._pages.page_size
        last, num_cached = found[-1] if found else None, len(found) * size
        self._pages.retain(found)
        if not self._pages.grow(found, len(request.tokens)):
            self._pages.trim(found, 0)
            return False
        request.pages, request.num_computed, request.state_slot = found, num_cached, self._states.take(last)
        request.latest_snapshot, request.is_replaying = None, False
        if request.num_cached_tokens is None:
            request.num_cached_tokens = num_cached
        if self._states.recurrent:  # where the next turn may branch off, and where this one left a cached prefix
            next_turn = (request.prompt_length - _OPENING_TOKENS) // size * size
            request.snapshot_points = {next_turn: False, num_cached_pages * size: True}
        self.waiting.remove(request)
        self.running.append(request)
        return True
