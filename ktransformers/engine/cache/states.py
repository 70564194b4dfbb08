"""Allocates the slots of recurrent state. Spare ones hold snapshots for the prefix cache, each of the end of a page."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Collection

MAX_SNAPSHOTS = 16


class StatePool:
    """The lowest slots go first, since one takes memory when it is first used."""

    def __init__(self, count: int, copy: Callable[[int, int], None] | None = None) -> None:
        """`copy(source, target)` is None for a model that has no recurrent state."""
        self._free, self._copy = list(range(count)), copy
        self._snapshots: OrderedDict[int, int] = OrderedDict()  # by page, in LRU order
        self._followers: dict[int, int] = {}  # how many requests have gone on from each

    @property
    def recurrent(self) -> bool:
        return self._copy is not None

    @property
    def has_room(self) -> bool:
        return bool(self._free or self._snapshots)

    def can_fork(self, snapshots_to_keep: int) -> bool:
        return not self.recurrent or bool(self._free) or len(self._snapshots) > snapshots_to_keep

    def resumes_after(self, page: int) -> bool:
        return not self.recurrent or page in self._snapshots

    def slot_after(self, page: int) -> int | None:
        return self._snapshots.get(page)

    def is_last_room(self, page: int) -> bool:
        return not self._free and list(self._snapshots) == [page]

    def take(self, after: int | None = None) -> int:
        """A slot, with the state that follows a page."""
        if after is None or self._copy is None:
            return self._vacate()
        self._snapshots.move_to_end(after)
        self._followers[after] += 1
        source = self._snapshots[after]
        if (slot := self._vacate()) != source:
            self._copy(source, slot)
        return slot

    def fork(self, slot: int) -> int | None:
        """Another slot with the same state, unless the model has none."""
        if self._copy is None:
            return None
        self._copy(slot, target := self._vacate())
        return target

    def release(self, slot: int) -> None:
        heapq.heappush(self._free, slot)

    def save(self, slot: int, page: int, shared: bool) -> bool:
        """Whether a new snapshot was made."""
        if self._copy is None or page in self._snapshots or not self.has_room:
            return False
        if len(self._snapshots) == MAX_SNAPSHOTS:
            self.forget(next(iter(self._snapshots)))
        target = self._vacate()
        self._copy(slot, target)
        self._snapshots[page], self._followers[page] = target, 2 if shared else 0
        return True

    def supersede(self, pages: Collection[int]) -> None:
        """A conversation has gone beyond these pages. Their snapshots go first, unless others branch off there."""
        for page in [page for page in self._snapshots if self._followers[page] < 2 and page in pages]:
            self._snapshots.move_to_end(page, last=False)

    def forget(self, page: int) -> None:
        if page in self._snapshots:
            del self._followers[page]
            self.release(self._snapshots.pop(page))

    def _vacate(self) -> int:
        if not self._free:
            self.forget(next(iter(self._snapshots)))
        return heapq.heappop(self._free)
