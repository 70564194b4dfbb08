"""Decides each matrix's format in memory, and streams it from its file into packed panels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ktransformers.backends.native.extension import core
from ktransformers.errors import ModelError
from ktransformers.graph import ops
from ktransformers.graph.weight import Weight

_CHUNK_BYTES = 4 << 20  # read and packed while it is still in cache
_PANEL_ROWS = 16
# A chunk spans a huge page or two. Only by committing far ahead can all threads share the work of zeroing them.
_COMMIT_BYTES = 256 << 20


@dataclass(frozen=True)
class Packing:
    weight: Weight
    format: str

    @property
    def shape(self) -> tuple[int, int, int]:
        *experts, rows, columns = self.weight.shape
        return experts[0] if experts else 1, rows, columns

    @property
    def stored_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.weight.row_bytes

    @property
    def packed_bytes(self) -> int:
        return core.packed_bytes(self.format, *self.shape)


def plan_packing(graph: ops.Graph, quantize: str | None = None) -> list[Packing]:
    """`quantize` is a format for the float matrices. Those that are already quantized stay as they are."""
    block_columns = core.formats()
    # A router's rounding would change which experts run, and the vocabulary's shows directly in the logits.
    scores = [op.logits for op in graph.ops if isinstance(op, ops.Route)]
    routers = {weight.name for op in graph.ops if op.outputs[0] in scores for weight in op.matrices}
    ends = [op for op in graph.ops if isinstance(op, ops.Embed) or graph.logits in op.outputs]
    vocabulary = {weight.name for op in ends for weight in op.matrices}

    def format_of(weight: Weight) -> str:
        if weight.type not in block_columns:
            raise ModelError(
                f"The tensor {weight.name} has the type {weight.type}, but this release runs only "
                f"{', '.join(block_columns)}. Use a quantization made of those, such as Q4_K_M, Q6_K or Q8_0."
            )
        if quantize is None or block_columns[weight.type] > 1 or weight.name in routers:
            return weight.type
        choices = ["Q8_0"] if weight.name in vocabulary else [quantize, "Q8_0"]
        return next((choice for choice in choices if weight.shape[-1] % block_columns[choice] == 0), weight.type)

    return [Packing(weight, format_of(weight)) for weight in graph.matrices]


def load_matrices(
    packings: list[Packing], region: core.Region, pool: core.Pool, advance: Callable[[int], None]
) -> dict[str, core.Matrix]:
    """Fills the region, and tells `advance` of each number of bytes read."""
    matrices, offset, committed = {}, 0, 0
    widest_panel = max(packing.weight.row_bytes for packing in packings) * _PANEL_ROWS
    buffer = np.empty(max(_CHUNK_BYTES, widest_panel), np.uint8)
    for packing in packings:
        weight, (experts, rows, _) = packing.weight, packing.shape
        matrix = matrices[weight.name] = core.Matrix(region, offset, packing.format, *packing.shape)
        offset += packing.packed_bytes
        while committed < offset:
            region.commit(pool, committed, _COMMIT_BYTES)
            committed += _COMMIT_BYTES
        row_bytes = weight.row_bytes
        chunk_rows = buffer.size // row_bytes // _PANEL_ROWS * _PANEL_ROWS
        for expert in range(experts):
            for first in range(0, rows, chunk_rows):
                chunk = buffer[: min(chunk_rows, rows - first) * row_bytes]
                weight.read_rows(expert, first, chunk)
                matrix.fill(pool, weight.type, expert, first, chunk)
                advance(chunk.size)
    return matrices
