"""All that a running request holds: pages, window pages and recurrent state, and their reuse by later requests."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ktransformers.engine.cache.disk import DiskCache, Entry
from ktransformers.engine.cache.pages import PagePool
from ktransformers.engine.cache.states import StatePool
from ktransformers.engine.cache.windows import WindowPages
from ktransformers.engine.request import Request
from ktransformers.runner.step import CacheKind

# A template may open the answer with tokens, such as <think>, that the next turn's history leaves out.
_OPENING_TOKENS = 8


class Prefix(NamedTuple):
    """What is in memory of a request's first tokens."""

    hashes: list[bytes]  # of all its pages that could be reused
    found: list[int]  # the pages that it can resume after
    num_known: int  # more than those, if the last ones lack their snapshot or their window


class CacheManager:
    def __init__(
        self, pages: PagePool, states: StatePool, windows: WindowPages | None = None, disk: DiskCache | None = None
    ) -> None:
        self.pages, self.states, self.windows, self._disk = pages, states, windows, disk
        self.page_size, pages.on_eviction = pages.page_size, states.forget

    def find(self, request: Request) -> Prefix:
        hashes = request.hashes.up_to(request.num_reusable, self.page_size)
        num_known = len(found := self.pages.find(hashes))
        while found and not self._resumes_after(hashes, found):
            found.pop()
        return Prefix(hashes, found, num_known)

    def start(self, request: Request, prefix: Prefix) -> bool:
        """False if there are too few pages. What the disk has beyond the prefix is listed in `request.to_restore`."""
        (hashes, pages, num_known), size, in_memory = prefix, self.page_size, len(prefix.found)
        self.pages.retain(pages)
        if not self.pages.grow(pages, len(request.tokens)):
            self.pages.trim(pages, 0)
            return False
        request.pages, request.num_computed = pages, in_memory * size
        request.state_slot = self.states.take(pages[in_memory - 1] if in_memory else None)
        request.latest_snapshot, request.is_replaying, end = None, False, in_memory
        if self._disk:
            num_known = max(num_known, end := in_memory + self._disk.count_pages(hashes[in_memory:]))
            while end > in_memory and not all(self._disk.has(kind, hashes[at]) for kind, at in self._to_resume(end)):
                end -= 1
            self._disk.touch(hashes[:num_known])
        if self.windows:
            self.windows.start(request, hashes, end, is_cached=end == in_memory)
        places = [(CacheKind.PAGE, at) for at in range(in_memory, end)] + self._to_resume(end)
        request.to_restore = [self._entry(request, kind, at) for kind, at in places] if end > in_memory else []
        request.resumes_at = end * size
        # Where the next turn may branch off, and where this one left a cached prefix.
        next_turn = (request.prompt_length - _OPENING_TOKENS) // size
        request.resume_points = {end: False, next_turn: False, num_known: True}
        if not request.to_restore and request.num_cached_tokens is None:
            request.num_cached_tokens = request.resumes_at
        return True

    def restore(self, request: Request) -> bool:
        """Reads a part of what it has on disk. If this fails, the request must start again."""
        assert self._disk
        if not self._disk.load_some(request.to_restore):
            return False
        if not request.to_restore:
            self.commit(request, request.resumes_at - request.num_computed)
            if request.num_cached_tokens is None:
                request.num_cached_tokens = request.resumes_at
        return True

    def until_snapshot(self, request: Request) -> int:
        """How many of its tokens may run in one step."""
        points = request.resume_points if self.states.recurrent else ()
        ahead = (end * self.page_size - request.num_computed for end in points)
        return min([request.num_uncomputed, *(count for count in ahead if count > 0)])

    def spare_tokens(self, requests: Collection[Request]) -> float:
        """As WindowPages.spare_tokens."""
        return self.windows.spare_tokens(requests) if self.windows else float("inf")

    def reserve(self, request: Request, count: int) -> bool:
        """For a step of so many tokens."""
        end = request.num_computed + count
        return self.pages.grow(request.pages, end) and (
            not self.windows or self.windows.pool.grow(request.window_pages, end)
        )

    def give_back(self, request: Request) -> None:
        """What was reserved for a draft. Rejected tokens need no erasing, since the next step overwrites them."""
        self.pages.trim(request.pages, len(request.tokens))
        if self.windows:
            self.windows.pool.trim(request.window_pages, len(request.tokens))

    def commit(self, request: Request, count: int) -> None:
        size, first_new = self.page_size, request.num_computed // self.page_size
        request.num_computed += count
        if request.num_computed // size == first_new:
            return
        self.pages.publish(request.pages, hashes := request.hashes.up_to(request.num_computed, size), first_new)
        kept = self.windows.advance(request, hashes, first_new) if self.windows else []
        self._save(request, CacheKind.PAGE, range(first_new, len(hashes)))
        self._save(request, CacheKind.WINDOW_PAGE, kept)
        if request.num_computed % size == 0:
            self._snapshot(request)

    def release(self, request: Request) -> None:
        if self._disk and request.num_computed >= max(self.page_size, request.resumes_at):
            self._save_end(self._disk, request)
        self.states.release(request.state_slot)
        self.pages.trim(request.pages, 0)
        if self.windows:
            self.windows.pool.trim(request.window_pages, request.window_start * self.page_size)
        request.to_restore = []

    def _resumes_after(self, hashes: list[bytes], pages: list[int]) -> bool:
        has_window = not self.windows or self.windows.resumes_after(hashes, len(pages))
        return has_window and self.states.resumes_after(pages[-1])

    def _save_end(self, disk: DiskCache, request: Request) -> None:
        """What its next turn needs, with any pages that the disk has lost or skipped."""
        end = len(hashes := request.hashes.up_to(request.num_computed, self.page_size))
        self._save(request, CacheKind.PAGE, range(disk.count_pages(hashes), end))
        disk.touch(hashes)
        self._save(request, CacheKind.WINDOW_PAGE, self.windows.before(end) if self.windows else ())
        if end <= disk.max_pages and (slot := self.states.slot_after(request.pages[end - 1])) is not None:
            disk.save(Entry(CacheKind.STATE, hashes[-1], slot))

    def _snapshot(self, request: Request) -> None:
        """Beside the snapshots at its resume points, a request keeps one of the latest page that it has ended on."""
        if request.latest_snapshot is not None:
            self.states.forget(request.latest_snapshot)
        end = request.num_computed // self.page_size
        if is_planned := end in request.resume_points:
            self.states.supersede(request.pages)
            self._save(request, CacheKind.STATE, [end - 1] if self.states.recurrent else ())
        is_new = self.states.save(
            request.state_slot, page := request.pages[end - 1], request.resume_points.get(end, False)
        )
        request.latest_snapshot = page if is_new and not is_planned else None

    def _to_resume(self, end: int) -> list[tuple[CacheKind, int]]:
        """What a sequence needs beside its pages, to go on after so many of them."""
        window = [(CacheKind.WINDOW_PAGE, at) for at in self.windows.before(end)] if self.windows else []
        return [*([(CacheKind.STATE, end - 1)] if self.states.recurrent else ()), *window]

    def _save(self, request: Request, kind: CacheKind, places: Sequence[int]) -> None:
        for at in places:
            if self._disk and at < self._disk.max_pages:
                self._disk.save(self._entry(request, kind, at))

    def _entry(self, request: Request, kind: CacheKind, at: int) -> Entry:
        key, table = request.hashes[at], request.window_pages if kind == CacheKind.WINDOW_PAGE else request.pages
        return Entry(kind, key, request.state_slot if kind == CacheKind.STATE else table[at])
