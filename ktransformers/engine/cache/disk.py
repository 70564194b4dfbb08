"""The prefix cache's tier on disk. Pages and states are written as they are made, and read back for a new prompt."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

import numpy as np

from ktransformers.engine.cache.store import CHECKSUM_BYTES, Bytes, DiskStore
from ktransformers.runner.step import CacheKind, CachePart

_FORMAT = b"1"
_READERS = 4
_STEP_BYTES = 256 << 20  # that are read between two steps, so that other requests go on
_SEQUENCE_SHARE = 0.75  # of the limit. A longer sequence would evict its own beginning


class Entry(NamedTuple):
    kind: CacheKind
    key: bytes  # the hash of a page, or of the page that a state follows
    place: int  # the page or the slot that holds it in memory


class DiskCache:
    def __init__(self, store: DiskStore, identity: bytes, parts: Sequence[CachePart]) -> None:
        """`identity` covers all that decides the bytes of a page, and is in every name."""
        self._store, self._identity, self._parts = store, _FORMAT + identity, parts
        self._ends = {kind: [0, *accumulate(part.cache_bytes(kind) for part in parts)] for kind in CacheKind}
        self.max_pages = int(_SEQUENCE_SHARE * store.limit) // (CHECKSUM_BYTES + self._ends[CacheKind.PAGE][-1])
        self._readers, self._unreadable = ThreadPoolExecutor(_READERS, "kt-cache"), set[str]()

    def commit_memory(self, num_pages: int) -> None:
        """For the first read, before any page is in use. In a VM, new memory can be slower than a disk."""
        zeros = np.zeros(self._ends[CacheKind.PAGE][-1], np.uint8)
        for page in range(min(num_pages, _STEP_BYTES // len(zeros)) if len(zeros) else 0):
            self._write(CacheKind.PAGE, page, zeros)

    def has(self, kind: CacheKind, key: bytes) -> bool:
        return (name := self._name(kind, key)) in self._store and name not in self._unreadable

    def count_pages(self, hashes: Sequence[bytes]) -> int:
        """How many of the first are here."""
        return sum(1 for _ in takewhile(lambda key: self.has(CacheKind.PAGE, key), hashes))

    def save(self, entry: Entry) -> None:
        """It never waits for the disk. A page that is skipped gets another chance when its request ends."""
        name = self._name(entry.kind, entry.key)
        if self.has(entry.kind, entry.key):
            self._store.touch([name])
        elif not self._store.lags:
            data = np.empty(self._ends[entry.kind][-1], np.uint8)
            for part, (begin, end) in zip(self._parts, pairwise(self._ends[entry.kind]), strict=True):
                part.read_cache(entry.kind, entry.place, data[begin:end])
            self._store.put(name, data)
            self._unreadable.discard(name)

    def load_some(self, entries: list[Entry]) -> bool:
        """Removes the first ones from the list, once they are in memory. False if one of them was gone or damaged."""
        sizes = [self._ends[entry.kind][-1] for entry in entries]
        names = [self._name(entry.kind, entry.key) for entry in entries[: max(1, _count_within(sizes, _STEP_BYTES))]]
        for entry, name, data in zip(entries, names, self._readers.map(self._store.get, names, sizes), strict=False):
            if data is None:
                self._unreadable.add(name)  # in case it cannot be deleted
            else:
                self._write(entry.kind, entry.place, data)
        del entries[: len(names)]
        return self._unreadable.isdisjoint(names)

    def touch(self, hashes: Sequence[bytes]) -> None:
        self._store.touch([self._name(CacheKind.PAGE, key) for key in hashes])

    def close(self) -> None:
        self._parts = ()  # which hold the weights
        self._readers.shutdown()
        self._store.close()

    def _write(self, kind: CacheKind, place: int, data: Bytes) -> None:
        for part, (begin, end) in zip(self._parts, pairwise(self._ends[kind]), strict=True):
            part.write_cache(kind, place, data[begin:end])

    def _name(self, kind: CacheKind, key: bytes) -> str:
        return hashlib.sha256(self._identity + bytes([kind]) + key).hexdigest()


def _count_within(sizes: Sequence[int], limit: int) -> int:
    return sum(total <= limit for total in accumulate(sizes))
