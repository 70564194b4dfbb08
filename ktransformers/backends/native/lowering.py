"""Turns a graph into the extension's plan."""

import functools
import itertools
from collections.abc import Mapping

from ktransformers.backends.native.extension import core
from ktransformers.graph import ops
from ktransformers.graph.ops import Graph, Rope, Value


def assign_slots(graph: Graph) -> dict[Value, int]:
    """Gives each value a buffer, and reuses a buffer after the last op that reads it."""
    last_reader = {value: op for op in graph.ops for value in op.inputs}
    slots: dict[Value, int] = {}
    unused = itertools.count()
    free: list[int] = []
    for op in graph.ops:
        for value in op.outputs:
            slots[value] = free.pop() if free else next(unused)
        free += sorted({slots[value] for value in op.inputs if last_reader[value] is op and value is not graph.logits})
    return slots


def lower(graph: Graph, matrices: Mapping[str, core.Matrix], pool: core.Pool, kernels: str, pages: int) -> core.Plan:
    slots = assign_slots(graph)
    plan = core.Plan(pool, kernels, max(slots.values()) + 1)

    @functools.cache
    def rotary(rope: Rope) -> core.Rotary:
        return core.Rotary(rope.frequencies, rope.interleaved)

    for op in graph.ops:
        out = slots[op.outputs[0]]
        match op:
            case ops.Embed():
                plan.embed(matrices[op.table.name], op.scale, out)
            case ops.RmsNorm():
                plan.rms_norm(slots[op.x], op.weight.floats(), op.epsilon, out)
            case ops.Linear():
                projections = [
                    (matrices[projection.weight.name], projection.bias.floats() if projection.bias else None, slots[y])
                    for projection, y in zip(op.projections, op.outputs, strict=True)
                ]
                plan.linear(slots[op.x], projections, op.scale, slots[op.residual] if op.residual else None)
            case ops.Glu():
                plan.glu(slots[op.gate], slots[op.up], out)
            case ops.Route():
                plan.route(slots[op.logits], op.chosen, out)
            case ops.Experts():
                gate, up, down = (matrices[weight.name] for weight in op.matrices)
                residual = slots[op.residual] if op.residual else None
                plan.experts(slots[op.x], slots[op.routing], gate, up, down, op.scale, residual, out)
            case ops.Attention():
                queries, keys, values = slots[op.queries], slots[op.keys], slots[op.values]
                heads, kv_heads = op.queries.width // op.head_width, op.keys.width // op.head_width
                plan.attention(queries, keys, values, heads, kv_heads, op.head_width, op.scale, rotary(op.rope), out)
            case ops.SelectRows():
                plan.select_rows(slots[op.x], out)
    plan.finish(slots[graph.logits], pages)
    return plan
