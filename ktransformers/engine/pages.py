"""Who has which page of the KV cache."""

import heapq


class Pages:
    """Hands out the lowest free pages. A page takes memory when it is first used, so this keeps the total small."""

    def __init__(self, count: int, page_tokens: int) -> None:
        self._count, self._page_tokens = count, page_tokens
        self._never_used = 0
        self._returned: list[int] = []

    @property
    def free(self) -> int:
        return self._count - self._never_used + len(self._returned)

    def grow(self, pages: list[int], tokens: int) -> bool:
        """Adds pages until they hold `tokens`. Adds none, and returns False, if there are too few."""
        needed = -(-tokens // self._page_tokens) - len(pages)
        if needed > self.free:
            return False
        for _ in range(needed):
            if self._returned:
                pages.append(heapq.heappop(self._returned))
            else:
                pages.append(self._never_used)
                self._never_used += 1
        return True

    def release(self, pages: list[int]) -> None:
        while pages:
            heapq.heappush(self._returned, pages.pop())
