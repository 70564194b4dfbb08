"""The roofline: the least time that each op could take here, from the bytes that it reads and its multiply-adds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ktransformers.backends.cpu.deferral import deferred_matmuls, with_early_routers
from ktransformers.backends.cpu.extension import core
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.packing import Packing
from ktransformers.backends.cpu.speed import DecodeBenchmark
from ktransformers.graph import ops
from ktransformers.quant_types import FLOAT_TYPES
from ktransformers.runner.step import Indices, Step

_RUNS = 5
_TYPES = ("int8", "F32", "BF16")  # of multiplies, in the order of Work


class Work(NamedTuple):
    """An amount, or how much of each the machine can do in a second."""

    bytes_read: float = 0
    integer_multiply_adds: float = 0
    float_multiply_adds: float = 0
    bfloat_multiply_adds: float = 0


class Roofline:
    def __init__(self, host: Host, size: int) -> None:
        """`size` is the bytes to read, which must be far more than the caches hold."""
        self._benchmark = DecodeBenchmark(host, size)
        self._peaks = [max(core.peak_rate(host.pool, host.kernels, type) for _ in range(_RUNS)) for type in _TYPES]
        self.measured: list[Work] = []

    def measure(self) -> Work:
        """A shared machine's memory bandwidth changes within seconds, so call it beside the work that it bounds."""
        read = max(self._benchmark.plain_bytes_per_second(), self._benchmark.bytes_per_second("Q4_K"))
        self.measured.append(Work(read, *self._peaks))
        return self.measured[-1]


def mean_rates(rates: Sequence[Work]) -> Work:
    return Work(*np.mean(rates, axis=0).tolist())


def least_seconds(
    graph: ops.Graph, packings: Sequence[Packing], steps: Iterable[Step], rates: Work
) -> dict[str, float]:
    """By op name, for the ops that have weights or state. Reading and multiplying are taken to overlap fully."""
    by_name = {packing.weight.name: packing for packing in packings}
    totals: dict[str, float] = defaultdict(float)
    graph = with_early_routers(graph)
    deferred = deferred_matmuls(graph)
    for step in steps:
        rows = len(step.tokens)
        for op in graph.ops:
            rows = len(step.output_rows) if isinstance(op, ops.SelectRows) else rows
            read, *multiplies = np.divide(_work(op, [by_name[w.name] for w in op.matrices], step, rows), rates)
            if seconds := max(read, sum(multiplies)):
                totals[(deferred.get(op, op) if rows <= core.MAX_DEFERRED_TOKENS else op).name] += float(seconds)
    return dict(totals)


def _work(op: ops.Op, packings: list[Packing], step: Step, rows: int) -> Work:
    if isinstance(op, ops.Attention):
        seen = np.minimum(step.positions + 1, op.window or math.inf)
        return Work(seen[step.offsets[1:] - 1].sum() * op.kv_bytes_per_token, 0, seen.sum() * 2 * op.queries.dim)
    if isinstance(op, ops.SparseAttention):
        far = _selected(op.selection, (step.positions + 1) // op.ratio) if op.compressed or op.selection else 0
        seen = np.minimum(step.positions + 1, op.window or 0) + far
        row_bytes = next(iter(op.caches.values()))
        return Work(seen[step.offsets[1:] - 1].sum() * row_bytes, 0, seen.sum() * 2 * op.queries.dim)
    if isinstance(op, ops.Indexer):
        entries = (step.positions + 1) // op.ratio
        seen = entries * (entries > op.top_k)
        return Work(seen[step.offsets[1:] - 1].sum() * 2 * op.keys.dim, 0, seen.sum() * op.queries.dim)
    if isinstance(op, ops.Mla):
        return _mla_work(op, packings, step)
    if isinstance(op, ops.GatedDelta):  # it decays, reads, updates and reads its memory
        return Work(len(step.states) * op.state_bytes_per_sequence, 0, rows * op.state_bytes_per_sequence)
    if isinstance(op, ops.Lookup) or not rows:
        return Work()
    used = op.top_k / op.count if isinstance(op, ops.Experts) else 1
    read = sum(packing.packed_bytes for packing in packings) * (1 - (1 - used) ** rows)  # if all are equally busy
    return Work(read, *_multiply_adds(packings, rows * used))


def _mla_work(op: ops.Mla, packings: list[Packing], step: Step) -> Work:
    """In the form, absorbed or expanded, that csrc/ops/mla takes for each sequence."""
    work = np.array([sum(packing.packed_bytes for packing in packings), 0.0, 0.0, 0.0])
    for lengths in np.split(step.positions + 1, step.offsets[1:-1]):
        seen = _selected(op.selection, lengths)
        if len(seen) < core.MIN_EXPANDED_TOKENS or seen[-1] < lengths[-1]:
            dim, multiply_adds = 2 * op.absorbed_dim, _multiply_adds(packings, len(seen))
        else:
            dim = op.queries.dim + op.outputs[0].dim
            multiply_adds = _multiply_adds([replace(packings[0], format="F16"), packings[1]], seen[-1])
        scores = seen.sum() * (dim + op.w_uk.shape[0] * op.rope_dim)
        work += seen[-1] * op.kv_bytes_per_token, multiply_adds[0], multiply_adds[1] + scores, multiply_adds[2]
    return Work(*work)


def _selected(selection: ops.Value | None, counts: Indices) -> Indices:
    return np.minimum(counts, selection.dim - 1) if selection else counts


def _multiply_adds(packings: list[Packing], rows: float) -> list[float]:
    multiply_adds = dict.fromkeys(_TYPES, 0.0)
    for packing in packings:
        is_float = packing.format in FLOAT_TYPES or packing.format.startswith("FP8")
        type = "BF16" if packing.format == "BF16" else "F32" if is_float else "int8"
        multiply_adds[type] += float(rows) * math.prod(packing.shape)
    return list(multiply_adds.values())
