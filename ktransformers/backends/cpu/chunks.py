"""Reads matrices in chunks, several at a time, so that the disk stays busy while earlier chunks are packed."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ktransformers.backends.cpu.packing import Packing
from ktransformers.quant_types import PANEL_ROWS, Rows, stored_bytes

_CHUNK_BYTES = 4 << 20
_READERS, _AHEAD = 8, 16  # chunks
_THREAD_BYTES = 64 << 10  # a smaller chunk takes less time to read than to hand over


class Chunk(NamedTuple):
    packing: Packing
    expert: int
    first_row: int
    rows: int

    @property
    def size(self) -> int:
        return stored_bytes(self.packing.weight.type, self.rows, self.packing.shape[2])

    def read(self) -> Rows:
        return self.packing.weight.rows(self.expert, self.first_row, self.rows)


def read_chunks(packings: Iterable[Packing]) -> Generator[tuple[Chunk, Rows], None, None]:
    """In order."""
    waiting: deque[tuple[Chunk, Future[Rows] | None]] = deque()

    def oldest() -> tuple[Chunk, Rows]:
        chunk, future = waiting.popleft()
        return chunk, future.result() if future else chunk.read()

    with ThreadPoolExecutor(_READERS, "kt-read") as readers:
        for chunk in _chunks_of(packings):
            # Rows that are computed can be a whole matrix, of which only one should be in memory.
            is_ahead = chunk.packing.weight.in_file and chunk.size >= _THREAD_BYTES
            waiting.append((chunk, readers.submit(chunk.read) if is_ahead else None))
            if len(waiting) > _AHEAD:
                yield oldest()
        while waiting:
            yield oldest()


def _chunks_of(packings: Iterable[Packing]) -> Iterator[Chunk]:
    for packing in packings:
        weight, (experts, rows, columns) = packing.weight, packing.shape
        panels = max(1, _CHUNK_BYTES // stored_bytes(weight.type, columns) // PANEL_ROWS)
        most = panels * PANEL_ROWS if weight.in_file else rows
        for expert in range(experts):
            for first in range(0, rows, most):
                yield Chunk(packing, expert, first, min(most, rows - first))
