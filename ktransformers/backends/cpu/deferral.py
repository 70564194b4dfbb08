"""Saves synchronisations in a decode step, by having some matmuls run in the phase of a later op."""

from collections import defaultdict
from itertools import pairwise

from ktransformers.graph import ops
from ktransformers.graph.ops import Graph, Value


def with_early_routers(graph: Graph) -> Graph:
    """Moves each router to just after its shared expert's gate and up, which have the same input."""
    logits, ordered = _router_logits(graph), list[ops.Op]()
    last_reader: dict[Value, ops.Op] = {}
    for op in graph.ops:
        shared = last_reader.get(op.x) if isinstance(op, ops.Linear) and op.outputs[0] in logits else None
        ordered.insert(ordered.index(shared) + 1 if shared else len(ordered), op)
        if isinstance(op, ops.Linear):
            last_reader[op.x] = op
    return graph.with_ops(ordered)


def deferred_matmuls(graph: Graph) -> dict[ops.Op, ops.Op]:
    """Each with the op that runs it, which is the next that has a matmul. See csrc/ops/matmul.h."""
    logits, matmuls = _router_logits(graph), [op for op in graph.ops if op.matrices and not isinstance(op, ops.Lookup)]
    readers: dict[Value, list[ops.Op]] = defaultdict(list)
    for op in graph.ops:
        for value in op.inputs:
            readers[value].append(op)

    def can_wait(value: Value) -> bool:
        match readers[value]:
            case [ops.Split(outputs=parts)]:
                return all(
                    isinstance(op, ops.Mla) and part in (op.queries, op.rope_queries)
                    for part in parts
                    for op in readers[part]
                )
            case [ops.Mla(queries=late) | ops.Experts(residual=late)]:
                return value is late
        return False

    def is_deferred(op: ops.Linear, later: ops.Op) -> bool:
        if any(projection.loras for projection in op.projections) or {*op.outputs} & {*graph.outputs.values()}:
            return False
        is_beside_router = isinstance(later, ops.Linear) and later.outputs[0] in logits and later.x is op.x
        return is_beside_router or (len(op.outputs) == 1 and can_wait(op.outputs[0]))

    return {op: later for op, later in pairwise(matmuls) if isinstance(op, ops.Linear) and is_deferred(op, later)}


def _router_logits(graph: Graph) -> set[Value]:
    return {op.logits for op in graph.ops if isinstance(op, ops.Route)}
