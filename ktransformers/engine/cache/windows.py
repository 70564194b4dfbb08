"""The pages of the layers with a sliding window. A sequence holds only those that its window still reaches."""

from collections.abc import Iterable, Sequence

from ktransformers.engine.cache.pages import PagePool
from ktransformers.engine.request import Request
from ktransformers.runner.step import CACHED_WINDOWS, WINDOW_SHARE


class WindowPages:
    """A prefix can be resumed only while the window before its end is cached.

    So the windows before a request's resume points are kept longest, and one in every WINDOW_SHARE besides.
    """

    def __init__(self, window: int, num_pages: int, page_size: int, idle_tokens: int = 0) -> None:
        self.span, self._size = max(1, -(-(window - 1) // page_size)), page_size  # the pages before a token's own
        max_idle = idle_tokens // WINDOW_SHARE // page_size + CACHED_WINDOWS * self.span if idle_tokens else 0
        self.pool = PagePool(num_pages, page_size, max_idle)

    def before(self, end: int) -> range:
        """The places of the pages that a sequence needs, to go on after so many pages."""
        return range(max(0, end - self.span), end)

    def resumes_after(self, hashes: Sequence[bytes], end: int) -> bool:
        return all(hashes[index] in self.pool for index in reversed(self.before(end)))

    def spare_tokens(self, requests: Iterable[Request]) -> int:
        """What is left for a step's prompt tokens, once each of these has room to decode."""
        needed = sum(min(-(-len(request.tokens) // self._size), self.span + 2) for request in requests)
        return (self.pool.num_pages - needed) * self._size

    def start(self, request: Request, hashes: Sequence[bytes], end: int, is_cached: bool) -> None:
        """With the window before that page: from the cache, or else in new pages for the caller to fill."""
        for index in filter(self._is_waypoint, range(end)):  # or the windows of its later turns would evict them
            self.pool.refresh(hashes[index])
        first = request.window_start = self.before(end).start
        self.pool.retain(found := self.pool.find(hashes[first:end]) if is_cached else [])
        request.window_pages = [0] * first + found
        self.pool.grow(request.window_pages, end * self._size)

    def advance(self, request: Request, hashes: Sequence[bytes], first_new: int) -> list[int]:
        """Publishes its full pages, and releases those that it has passed. Returns the places of those to keep."""
        self.pool.publish(request.window_pages, hashes, max(first_new, request.window_start))
        passed, points = range(request.window_start, self.before(len(hashes)).start), request.resume_points
        kept = [at for at in passed if self._is_waypoint(at) or any(at in self.before(end) for end in points)]
        for index in passed:
            self.pool.release(request.window_pages[index], keep=index in kept)
        request.window_start += len(passed)
        return kept

    def _is_waypoint(self, index: int) -> bool:
        return index // self.span % WINDOW_SHARE == WINDOW_SHARE - 1
