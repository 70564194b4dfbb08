"""The pages of the layers with a sliding window. A sequence holds only those that its window still reaches."""

from collections.abc import Iterable, Sequence

from ktransformers.engine.cache.pages import PagePool
from ktransformers.engine.request import Request
from ktransformers.runner.step import WINDOW_SHARE

_IDLE_WINDOWS = 6  # at least so many stay cached, for a few conversations


class WindowPages:
    """A prefix can be resumed only while the window before its end is cached.

    So the windows before a request's resume points are kept longest, and one in every WINDOW_SHARE besides.
    """

    def __init__(self, window: int, num_pages: int, page_size: int, idle_tokens: int = 0) -> None:
        self.span, self._size = max(1, -(-(window - 1) // page_size)), page_size  # the pages before a token's own
        max_idle = max(idle_tokens // WINDOW_SHARE // page_size, _IDLE_WINDOWS * self.span) if idle_tokens else 0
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
        first = request.window_start = self.before(end).start
        self.pool.retain(found := self.pool.find(hashes[first:end]) if is_cached else [])
        request.window_pages = [0] * first + found
        self.pool.grow(request.window_pages, end * self._size)

    def advance(self, request: Request, hashes: Sequence[bytes], first_new: int) -> list[int]:
        """Publishes its full pages, and releases those that it has passed. Returns the places of those to keep."""
        self.pool.publish(request.window_pages, hashes, max(first_new, request.window_start))
        passed, stride = range(request.window_start, self.before(len(hashes)).start), WINDOW_SHARE * self.span
        kept = [
            index
            for index in passed
            if index % stride >= stride - self.span or any(index in self.before(end) for end in request.resume_points)
        ]
        for index in passed:
            self.pool.release(request.window_pages[index], keep=index in kept)
        request.window_start += len(passed)
        return kept
