"""The memory of the packed weights: a slice for each NUMA node, with that node's shard of every matrix."""

from collections.abc import Sequence
from itertools import accumulate

from kt_machine.memory import available_on_node
from ktransformers.backends.cpu.extension import core
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.packing import Packing

# For each thread, so that all share the work of zeroing huge pages. With more, the disk would have to wait for that.
_COMMIT_BYTES = 2 * core.HUGE_PAGE
_SAFE_SHARE = 0.8  # of a node's available memory


class Arena:
    def __init__(self, host: Host, packings: Sequence[Packing]) -> None:
        self._pool, self._nodes = host.pool, len(host.nodes)
        shares = [self._shares(packing) for packing in packings]
        self.sizes = [sum(of_matrix[node] for of_matrix in shares) for node in range(self._nodes)]
        *starts, end = accumulate((size + -size % core.HUGE_PAGE for size in self.sizes), initial=0)
        self._region = core.Region(end)
        self._last, self._next, self._committed = starts, starts, list(starts)
        self._step = _COMMIT_BYTES * host.threads
        self._ends = [start + size for start, size in zip(starts, self.sizes, strict=True)]
        bound = [self._bind(node, id) for node, id in enumerate(host.nodes) if self._nodes > 1]
        self.is_bound = all(bound)

    def take(self, packing: Packing) -> core.Matrix:
        matrix = core.Matrix(self._region, self._next, packing.format, *packing.shape)
        self._last = self._next
        self._next = [at + size for at, size in zip(self._next, self._shares(packing), strict=True)]
        return matrix

    def commit(self, part: float) -> None:
        """Takes the memory of so much of the last matrix's experts, on their nodes. Call it before they are filled."""
        for node, (start, end) in enumerate(zip(self._last, self._next, strict=True)):
            while (at := self._committed[node]) < start + part * (end - start):
                self._region.commit(self._pool, node, at, min(self._step, self._ends[node] - at))
                self._committed[node] += self._step

    def _shares(self, packing: Packing) -> list[int]:
        return core.share_bytes(packing.format, *packing.shape, self._nodes)

    def _bind(self, node: int, id: int) -> bool:
        # Reading the model fills each node with cached files, which only a strict binding evicts. But if the node is
        # really too small, that gets the process killed.
        is_safe = self.sizes[node] <= _SAFE_SHARE * available_on_node(id)
        return self._region.bind(self._pool, node, self._next[node], self.sizes[node], is_safe)
