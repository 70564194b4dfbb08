"""Gives each value of a graph one of the plan's buffers."""

from collections import defaultdict
from typing import NamedTuple

from ktransformers.graph import ops
from ktransformers.graph.ops import Graph, Value


class Slots(NamedTuple):
    of: dict[Value, int]
    dims: list[int]
    block_ends: set[ops.Op]


def assign_slots(graph: Graph) -> Slots:
    """Buffers are reused only after a block, so that a NaN in its result can be traced to the op where it began."""
    last_reader = {value: index for index, op in enumerate(graph.ops) for value in op.inputs}
    last_reader[graph.logits] = len(graph.ops)
    slots = Slots({}, [], _block_ends(graph))
    free: dict[int, list[int]] = defaultdict(list)  # by dim, or every buffer would grow to the widest
    held: list[Value] = []
    for index, op in enumerate(graph.ops):
        for value in op.outputs:
            if free[value.dim]:
                slots.of[value] = free[value.dim].pop()
            else:
                slots.of[value] = len(slots.dims)
                slots.dims.append(value.dim)
        held += op.outputs
        if op in slots.block_ends:
            for value in [value for value in held if last_reader.get(value, 0) <= index]:
                held.remove(value)
                free[value.dim].append(slots.of[value])
    return slots


def _block_ends(graph: Graph) -> set[ops.Op]:
    """The ops that add to the residual stream, those whose rows are about to be dropped, and the last.

    A shared expert is in the block of the routed ones, which may run its last matmul.
    """
    selected = {op.x for op in graph.ops if isinstance(op, ops.SelectRows)}
    ends = {op for op in graph.ops if getattr(op, "residual", None) or op.outputs[0] in selected}
    index_of = {value: index for index, op in enumerate(graph.ops) for value in op.outputs}
    for index, op in enumerate(graph.ops):
        if isinstance(op, ops.Experts):
            ends.difference_update(graph.ops[index_of.get(op.x, index) + 1 : index])  # a GPU may compute x
    return ends | {*graph.ops[-1:]}
