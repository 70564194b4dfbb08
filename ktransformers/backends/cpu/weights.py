"""Loads matrices from their files into packed panels, or leaves them there behind mmap."""

import functools
from collections.abc import Callable

import gguf
import numpy as np
from numpy.typing import NDArray

from kt_machine.files import disable_readahead
from ktransformers.backends.cpu.arena import Arena
from ktransformers.backends.cpu.extension import core
from ktransformers.backends.cpu.host import Host, reserving_memory
from ktransformers.backends.cpu.packing import Packing
from ktransformers.graph.weight import MappableFile
from ktransformers.quant_types import PANEL_ROWS, Rows, stored_bytes

_CHUNK_BYTES = 4 << 20  # read and packed while it is still in cache


class Weights:
    """It must outlive the plan, which points into the files that it has mapped."""

    @reserving_memory()
    def __init__(self, packings: list[Packing], host: Host, advance: Callable[[int], None] = lambda _: None) -> None:
        """Calls `advance` with the number of bytes of each chunk that it reads."""
        self.host, pool = host, host.pool
        self.matrices: dict[str, core.Matrix] = {}
        self._mapped: list[Rows] = []
        self._guards: dict[MappableFile, core.MmapGuard] = {}
        self.arena = Arena(host, [packing for packing in packings if not packing.mapped])
        for packing in packings:
            _load_codebook(packing.format)
            if packing.mapped:
                matrix = self._map(packing)
            else:
                matrix = self.arena.take(packing)
                _fill(matrix, packing, pool, advance)
            self.matrices[packing.weight.name] = matrix

    def check_files(self) -> None:
        """Call after each step: its results are worthless if a mapped file has changed."""
        for file, guard in self._guards.items():
            file.check(guard.faulted())

    def _map(self, packing: Packing) -> core.Matrix:
        experts, rows, columns = packing.shape
        views = [packing.weight.rows(expert, 0, rows, mapped=True) for expert in range(experts)]
        self._mapped += views
        if len(packing.weight.shape) == 2:  # a table, whose rows are read at random
            codes, scales = views[0]
            for part in (codes, scales.values) if scales else (codes,):
                disable_readahead(part.ctypes.data, part.nbytes)
        self._guards |= {f: core.MmapGuard(f.mapping()) for f in packing.weight.files if f not in self._guards}
        return core.mapped_matrix(packing.format, views, columns)


def _fill(matrix: core.Matrix, packing: Packing, pool: core.Pool, advance: Callable[[int], None]) -> None:
    weight, (experts, rows, columns) = packing.weight, packing.shape
    panels = max(1, _CHUNK_BYTES // stored_bytes(weight.type, columns) // PANEL_ROWS)
    chunk_rows = panels * PANEL_ROWS if weight.in_file else rows
    for expert in range(experts):
        for first in range(0, rows, chunk_rows):
            chunk = weight.rows(expert, first, min(chunk_rows, rows - first))
            matrix.fill(pool, weight.type, expert, first, chunk)
            advance(chunk.codes.size)


@functools.cache
def codebook_of(format: str) -> NDArray[np.uint32] | None:
    """In the form that csrc/formats/codebook.h describes."""
    if not core.codebook_entries(format):
        return None
    quant = getattr(gguf.quants, format)
    quant.init_grid()
    ranks = np.searchsorted(quant.grid_map, quant.grid.reshape(quant.grid_shape)).astype(np.uint32)
    columns = np.arange(ranks.shape[1], dtype=np.uint32)
    return np.asarray(np.bitwise_or.reduce(ranks << (columns % 4 * 8 + columns // 4 * 4), axis=1))


@functools.cache
def _load_codebook(format: str) -> None:
    if (entries := codebook_of(format)) is not None:
        core.set_codebook(format, entries)
