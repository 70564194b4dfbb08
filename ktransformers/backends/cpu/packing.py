"""Decides each matrix's format in memory, and what all of them will take."""

import math
from collections import Counter
from dataclasses import dataclass

from ktransformers.backends.cpu.extension import core
from ktransformers.backends.cpu.slots import assign_slots
from ktransformers.backends.placement.ram import Footprint
from ktransformers.backends.placement.windows import EVERY_TOKEN, WindowBudget
from ktransformers.errors import ModelError
from ktransformers.graph import ops
from ktransformers.graph.weight import Weight
from ktransformers.quant_types import FLOAT_TYPES, stored_bytes


@dataclass(frozen=True)
class Packing:
    weight: Weight
    format: str
    mapped: bool = False  # read through mmap, and not loaded into RAM

    @property
    def shape(self) -> tuple[int, int, int]:
        *experts, rows, columns = self.weight.shape
        return experts[0] if experts else 1, rows, columns

    @property
    def stored_bytes(self) -> int:
        return stored_bytes(self.weight.type, *self.shape)

    @property
    def packed_bytes(self) -> int:
        return core.packed_bytes(self.format, *self.shape)


def plan_packing(graph: ops.Graph, quantize: str | None = None, map_experts: bool = False) -> list[Packing]:
    """`quantize` is a format for the float matrices. Those that are already quantized, or mapped, stay as they are."""
    block_columns = core.formats()
    # Quantizing a router would change which experts run, and errors in the embedding or LM head show in the logits.
    scores = {op.logits for op in graph.ops if isinstance(op, ops.Route | ops.Mhc)}
    scores |= {op.chosen for op in graph.ops if isinstance(op, ops.Route) and op.chosen}
    # So it is with the small matrices that choose and pool tokens, which quantized releases leave as floats too.
    scores |= {op.weights for op in graph.ops if isinstance(op, ops.Indexer) and op.weights}
    scores |= {op.logits for op in graph.ops if isinstance(op, ops.Compress) and op.logits}
    routers = {weight.name for op in graph.ops if scores.intersection(op.outputs) for weight in op.matrices}
    capped = {op.x for op in graph.ops if isinstance(op, ops.Sigmoid) and graph.logits in op.outputs}
    ends = [op for op in graph.ops if isinstance(op, ops.Embed) or op.outputs[0] in (graph.logits, *capped)]
    vocabulary = {weight.name for op in ends for weight in op.matrices}
    mapped = {weight.name for weight in _mappable(graph) if map_experts} | ngram_tables(graph)
    kept = routers | mapped | {weight.name for op in graph.ops for weight in op.adapter_matrices}

    def format_of(weight: Weight) -> str:
        if weight.type not in block_columns:
            raise ModelError(
                f"The tensor {weight.name} has the type {weight.type}, but this release runs only the types "
                "that hold ordinary weights. Use a standard quantization, such as Q4_K_M, Q6_K or Q8_0."
            )
        if quantize is None or weight.type not in FLOAT_TYPES or weight.name in kept:
            return weight.type
        choices = ["Q8_0"] if weight.name in vocabulary else [quantize, "Q8_0"]
        return next((choice for choice in choices if weight.shape[-1] % block_columns[choice] == 0), weight.type)

    return [Packing(weight, format_of(weight), weight.name in mapped) for weight in graph.matrices]


def footprint_of(
    graph: ops.Graph, packings: list[Packing], step_tokens: int, windows: WindowBudget = EVERY_TOKEN
) -> Footprint:
    mappable, on_disk = {weight.name for weight in _mappable(graph)}, ngram_tables(graph)
    routed = [op for op in graph.ops if isinstance(op, ops.Experts)]
    biases = (projection.bias for op in routed for projection in (op.gate, op.up, op.down))
    # Only the rows that are sampled reach the LM head, so the logits do not count.
    slots = assign_slots(graph)
    heads = {graph.logits, graph.outputs.get("mtp_logits")}
    dims = sum(slots.dims) - sum(value.dim for value in slots.of if value in heads)
    dims -= sum(op.x.dim for op in graph.ops if isinstance(op, ops.Sigmoid) and graph.logits in op.outputs)
    # A matmul copies its input, and the experts' hidden rows are in no slot.
    dims += max((value.dim for op in graph.ops if op.matrices for value in op.inputs), default=0)
    dims += max((op.routing.dim * op.gate.weight.shape[1] for op in routed), default=0)
    # MLA keeps absorbed queries, a matmul's copy of them, and about as much for an expanded cache.
    dims += max((3 * op.absorbed_dim for op in graph.ops if isinstance(op, ops.Mla)), default=0)
    return Footprint(
        weights=sum(packing.packed_bytes for packing in packings if packing.weight.name not in on_disk)
        + sum(4 * math.prod(bias.shape) for bias in biases if bias),
        mappable=sum(packing.packed_bytes for packing in packings if packing.weight.name in mappable),
        activations=4 * step_tokens * dims + windows.reserved * graph.window_bytes_per_token,
        per_token=windows.kv_bytes_per_token(graph),
        per_sequence=graph.state_bytes_per_sequence,
    )


def bytes_by_format(packings: list[Packing]) -> dict[str, int]:
    """Largest first, and by the names that users know."""
    sizes: Counter[str] = Counter()
    for packing in packings:
        name, size = packing.format, packing.stored_bytes if packing.mapped else packing.packed_bytes
        sizes[name.partition("_")[0] if name.startswith(("FP8", "INT4", "MXFP4", "NVFP4")) else name] += size
    return dict(sizes.most_common())


def bytes_read_per_token(graph: ops.Graph, packings: list[Packing]) -> Counter[str]:
    """What decoding reads of these weights, which bounds its speed, by format. Experts count as equally busy."""
    by_name = {packing.weight.name: packing for packing in packings}
    sizes: Counter[str] = Counter()
    for op in graph.ops:
        used, of = (op.top_k, op.count) if isinstance(op, ops.Experts) else (1, 1)
        for weight in () if isinstance(op, ops.Lookup) else op.matrices:
            if packing := by_name.get(weight.name):
                sizes[packing.format] += packing.packed_bytes * used // of
    return sizes


def ngram_tables(graph: ops.Graph) -> set[str]:
    """They can be larger than all other weights, and a token reads only a few rows, so they are always mapped."""
    return {weight.name for op in graph.ops if isinstance(op, ops.NgramEmbed) for weight in op.tables}


def _mappable(graph: ops.Graph) -> list[Weight]:
    return [weight for op in graph.ops if isinstance(op, ops.Experts) for weight in op.matrices if weight.in_file]
