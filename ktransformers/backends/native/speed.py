"""How fast this machine decodes each format, from a short run of the real kernels on blank weights."""

from collections.abc import Iterable, Sequence

import numpy as np

from doctor.facts.cpu import Workers
from ktransformers.backends.native.extension import core
from ktransformers.graph.step import Piece, Step
from ktransformers.graph.stored import PANEL_ROWS

_COLUMNS = 4096
_RUNS = 3


def bytes_per_second(formats: Iterable[str], kernels: str, workers: Sequence[Workers], size: int) -> dict[str, float]:
    """`size` is the bytes of weights to multiply, which must be far more than the caches hold."""
    pool, region = core.Pool([core.Node(*group) for group in workers]), core.Region(size)
    if len(workers) > 1:
        region.interleave(pool)
    region.commit(pool, 0, size)
    step, rates = Step.of([Piece([0], 0, [0], [None])]), {}
    for format in formats:
        rows = size // core.packed_bytes(format, 1, PANEL_ROWS, _COLUMNS) * PANEL_ROWS
        plan, weight = core.Plan(pool, kernels, 2), core.Matrix(region, 0, format, 1, rows, _COLUMNS)
        plan.embed(core.Matrix(region, 0, "F32", 1, 1, _COLUMNS), 1, 0)
        plan.linear(0, [core.Projection(weight, core.Floats(np.empty(0, np.float32)), 1)], 1, None)
        plan.finish(1, 1, 1)
        totals, logits = [0.0], np.empty(rows, np.float32)
        for _ in range(_RUNS):
            plan.run(*step.arrays, [None], logits)
            totals.append(plan.seconds()[1])
        rates[format] = size / float(np.diff(totals).min())
    return rates
