"""Allocates the pages of the KV cache. A full page is shared by all sequences that have its prefix hash."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile


class PagePool:
    """A page takes memory when it is first used, so the lowest go first, and at most `max_idle` stay cached unused."""

    def __init__(self, num_pages: int, page_size: int, max_idle: int = 0) -> None:
        self.num_pages, self.page_size, self._max_idle = num_pages, page_size, max_idle
        self.on_eviction: Callable[[int], None] = lambda page: None
        self._never_used = 0
        self._free: list[int] = []
        self._by_hash: dict[bytes, int] = {}
        self._hashes: dict[int, bytes] = {}
        self._ref_counts: dict[int, int] = {}  # of the pages that have a hash
        # In LRU order. A sequence is released from its end, so no page is evicted before one that follows it.
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def in_use(self) -> int:
        return self._never_used - len(self._free) - self.idle

    def __contains__(self, key: bytes) -> bool:
        return key in self._by_hash

    def find(self, hashes: Iterable[bytes]) -> list[int]:
        """The pages of the longest cached prefix."""
        return [self._by_hash[key] for key in takewhile(self._by_hash.__contains__, hashes)]

    def refresh(self, key: bytes) -> None:
        """If its page is idle, that becomes the last to be evicted."""
        if (page := self._by_hash.get(key, -1)) in self._idle:
            self._idle.move_to_end(page)

    def retain(self, pages: Sequence[int]) -> None:
        for page in pages:
            self._ref_counts[page] += 1
            self._idle.pop(page, None)

    def grow(self, pages: list[int], num_tokens: int) -> bool:
        """Adds pages until they hold that many tokens. Adds none, and returns False, if there are too few."""
        needed = -(-num_tokens // self.page_size) - len(pages)
        if needed > self.num_pages - self.in_use:
            return False
        for _ in range(needed):
            if not self._free and (self._never_used == self.num_pages or self.idle > self._max_idle):
                self._evict()
            if self._free:
                pages.append(heapq.heappop(self._free))
            else:
                pages.append(self._never_used)
                self._never_used += 1
        return True

    def trim(self, pages: list[int], num_tokens: int) -> None:
        """Gives back the pages that so many tokens do not need."""
        while len(pages) > -(-num_tokens // self.page_size):
            self.release(pages.pop())
        while self.idle > self._max_idle:
            self._evict()

    def release(self, page: int, keep: bool = True) -> None:
        """Its contents last until the next `grow` or `trim`. Without `keep`, it is the first to be evicted."""
        if page not in self._ref_counts:
            heapq.heappush(self._free, page)
            return
        self._ref_counts[page] -= 1
        if not self._ref_counts[page]:
            self._idle[page] = None
            self._idle.move_to_end(page, last=keep)

    def publish(self, pages: list[int], hashes: Sequence[bytes], first: int) -> None:
        """Puts full pages into the prefix cache, from `first` on. One that is there already replaces its duplicate."""
        for index, key in enumerate(hashes[first:], first):
            own = pages[index]
            pages[index] = self._by_hash.setdefault(key, own)
            if pages[index] == own:
                self._hashes[own], self._ref_counts[own] = key, 1
            else:
                self.retain([pages[index]])
                heapq.heappush(self._free, own)

    def _evict(self) -> None:
        page, _ = self._idle.popitem(last=False)
        del self._ref_counts[page], self._by_hash[self._hashes.pop(page)]
        heapq.heappush(self._free, page)
        self.on_eviction(page)
