"""How much VRAM a model's layers take. The CUDA back end stays within these sizes."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ktransformers.backends.cpu.packing import Packing
from ktransformers.backends.cuda.schedule import Schedule
from ktransformers.backends.cuda.traffic import SWAP_BYTES
from ktransformers.backends.cuda.workspace import plan_workspace
from ktransformers.backends.placement.windows import EVERY_TOKEN, WindowBudget
from ktransformers.graph import ops
from ktransformers.graph.ops import TOKEN_STATES, Graph, Op
from ktransformers.runner.step import MAX_BATCHED_TOKENS

STEP_SIZES = (MAX_BATCHED_TOKENS, 1024, 2048, 4096, 8192)
_FIXED_BYTES = 128 << 20  # the kernels' code, the CUDA graphs, and a step's indices
_UNUSABLE_SHARE = 0.02  # the driver rounds each allocation up
# Before CUDA 12.4's driver, a graph takes 64 kB for each launch. An op has about one, in each of seven graphs.
OLD_GRAPH_BYTES_PER_OP = 65536 * 7


class LayerCost(NamedTuple):
    """The VRAM of one layer, in bytes. The last layer includes the LM head."""

    layer: int
    ops: range
    dense: int
    caches: Mapping[object, int]  # for each token. Layers on one GPU share those with the same key
    reserved: Mapping[object, int]  # beside that, by those with a sliding window
    has_mtp: bool
    per_sequence: int
    experts: int  # their number
    per_expert: int


def usable(free: int) -> int:
    return int(free * (1 - _UNUSABLE_SHARE))


def layer_costs(graph: Graph, packings: Mapping[str, Packing], windows: WindowBudget = EVERY_TOKEN) -> list[LayerCost]:
    first = next(index for index, op in enumerate(graph.ops) if op.layer is not None)
    last_layer = max(op.layer or 0 for op in graph.ops)
    costs = []
    for layer, group in groupby(graph.ops[first:], lambda op: last_layer if op.layer is None else op.layer):
        own = list(group)
        routed = [op for op in own if isinstance(op, ops.Experts)]
        dense = {weight.name for op in own if op not in routed for weight in (*op.matrices, *op.adapter_matrices)}
        experts = routed[0].count if routed else 0
        costs.append(
            LayerCost(
                layer,
                range(first, first + len(own)),
                sum(packings[name].packed_bytes for name in dense) + 4 * sum(map(_small_floats, own)),
                {key: size for op in own for key, size in _planned_caches(op, windows).items()},
                {op.window_cache: windows.reserved * op.caches[op.window_cache] for op in own if op.window_cache},
                any(isinstance(op, ops.Input) for op in own),
                sum(op.state_bytes_per_sequence for op in own),
                experts,
                sum(packings[weight.name].packed_bytes for op in routed for weight in op.matrices) // max(1, experts),
            )
        )
        first += len(own)
    return costs


def working_bytes(graph: Graph, costs: Sequence[LayerCost]) -> dict[int, int]:
    """The VRAM that every GPU needs beside its layers, for each of STEP_SIZES."""
    largest, wanted = max(cost.per_expert for cost in costs), [graph.outputs[TOKEN_STATES]] if graph.has_mtp else []
    schedule, swap = Schedule(graph.main.ops, wanted=wanted), largest and max(largest, SWAP_BYTES)
    fixed = _FIXED_BYTES + swap
    if graph.has_mtp:
        own = Schedule(graph.mtp.ops[1:], wanted=[graph.mtp.outputs["hidden_states"]])
        fixed += swap + plan_workspace(own, MAX_BATCHED_TOKENS).size
    return {tokens: fixed + plan_workspace(schedule, tokens).size for tokens in STEP_SIZES}


def _planned_caches(op: Op, windows: WindowBudget) -> dict[object, int]:
    return {key: windows.per_token(size) if key == op.window_cache else size for key, size in op.caches.items()}


def _small_floats(op: Op) -> int:
    match op:
        case ops.Norm() | ops.Convolution():
            return math.prod(op.weight.shape)
        case ops.Compress() if op.bias:
            return math.prod(op.bias.shape)
        case ops.GatedDelta():
            return math.prod(op.rule.convolution.shape)
        case ops.Linear():
            projections = op.projections
        case ops.Experts():
            projections = op.gate, op.up, op.down
        case _:
            return 0
    return sum(math.prod(projection.bias.shape) for projection in projections if projection.bias)
