"""How busy many threads would be in one layer's decode step. It is calculated, so it needs no such machine.

The step runs on that many threads, which gives each phase's items. An item takes time in proportion to its bytes.
"""

import heapq
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from random_model import DEEPSEEK_V3, write_deepseek, write_qwen3

from kt_machine.cpu import Workers
from ktransformers.backends.cpu.extension import core
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.packing import plan_packing
from ktransformers.backends.cpu.runner import CpuRunner
from ktransformers.backends.cpu.weights import Weights
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.models import build_graph
from ktransformers.runner.step import SequenceChunk, Step

THREADS = (32, 96, 128, 192)
# Attention divides worst just past a whole round of tasks, which is one past a multiple of 256.
DEPTHS = (1, 64, *(256 * segments + past for segments in (*range(1, 66), *range(96, 513, 32)) for past in (0, 1)))

Phase = Sequence[tuple[int, float]]  # for each kind of item: their number, and the bytes of all together


def q4_k(rows: int, columns: int) -> int:
    return core.packed_bytes("Q4_K", 1, rows, columns)


def qwen3(items: list[int], depth: int) -> list[Phase]:
    cache = depth * 4 * 128 * 2 * 2
    forms: list[list[float]] = [
        [cache],
        [cache, 0],
        [cache / 2, cache / 2, 0],
    ]  # whole heads, segments, and pieces of those
    attention = forms[len(items) - 6]
    sizes = q4_k(5120, 2048), *attention, q4_k(2048, 4096), 128 * 2048 * 4, 16 * q4_k(768, 2048), 8 * q4_k(2048, 768)
    return [[pair] for pair in zip(items, sizes, strict=True)]


def deepseek(items: list[int], depth: int) -> list[Phase]:
    """Each task of attention reads its own copy of the cache. The router has fewer experts here than in the model."""
    expert, w_uk = q4_k(2048, 7168), 128 * 128 * 512 * 2
    sizes = q4_k(2112, 7168), q4_k(24576, 1536) + w_uk, 8 * depth * 576 * 2, q4_k(16384, 512), q4_k(7168, 16384)
    shared = [(256, 2 * expert), (128, 256 * 7168 * 4)], [(448, expert), (items[6] - 448, 16 * expert)]
    return [*([pair] for pair in zip(items[:5], sizes, strict=True)), *shared, [(items[7], 8 * expert)]]


def busy(phases: list[Phase], threads: int) -> float:
    work = time = 0.0
    for phase in phases:
        ends = [0.0] * threads
        for count, size in phase:
            work += size
            for _ in range(count):
                heapq.heapreplace(ends, ends[0] + size / count)
        time += max(ends)
    return work / threads / time


def report(
    name: str,
    write: Callable[[Path], None],
    phases_of: Callable[[list[int], int], list[Phase]],
    depths: tuple[int, ...],
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "model.gguf")
        graph, pages = build_graph(Checkpoint.open(path)), range(max(depths) // core.PAGE_TOKENS + 1)
        for threads in THREADS:
            host, shares, counts = Host("portable", [Workers(0, threads)]), {}, set()
            runner = CpuRunner(graph, Weights(plan_packing(graph), host), len(pages))
            for depth in depths:
                runner.run(Step.of([SequenceChunk([0], depth - 1, pages, [None])]))
                *items, _head = host.pool.phases()
                shares[depth] = busy(phases_of(items, depth), threads)
                counts.add(len(items))
            worst = min(shares, key=shares.__getitem__)
            print(f"| {name} | {threads} | {shares[4096]:.1%} | {shares[worst]:.1%} at {worst:,} | {max(counts)} |")


if __name__ == "__main__":
    print("| Model | Threads | Busy at depth 4,096 | At the worst depth | Synchronisations |\n|---|---|---|---|---|")
    report("Qwen3-30B-A3B", partial(write_qwen3, type="Q4_K", layers=1), qwen3, DEPTHS)
    write = partial(write_deepseek, type="Q4_K", layers=1, shape=DEEPSEEK_V3._replace(experts=32))
    report("DeepSeek-V3", write, deepseek, (1, 256, 1024, 4096, 4097, 16384))
