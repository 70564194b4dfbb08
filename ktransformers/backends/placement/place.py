"""The placement of a model: the same function for serving it and for examining it."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from doctor.facts.memory import Memory
from ktransformers.backends.native.extension import core
from ktransformers.backends.native.packing import Packing, footprint_of, plan_packing
from ktransformers.backends.placement.costs import layer_costs, working_bytes
from ktransformers.backends.placement.layout import Layout
from ktransformers.backends.placement.ram import Capacity, Footprint, check_context, fit_in_memory
from ktransformers.backends.placement.vram import Card, Filling, Share, fill
from ktransformers.graph import ops
from ktransformers.graph.ops import Graph
from ktransformers.graph.step import MOST_RUNNING, STEP_TOKENS
from ktransformers.settings import Settings

_TORCH_BYTES = 2_000_000_000  # in RAM: torch, NVIDIA's libraries, and the pinned buffers
# These two decide from what length a prompt streams experts. The first is an AVX2 core's rate in a prefill, and the
# second is what PCIe 3.0 x16 carries.
_MULTIPLY_ADDS_PER_THREAD, _LINK_BYTES_PER_SECOND = 70e9, 12e9


class Hardware(NamedTuple):
    memory: Memory
    threads: int
    cards: tuple[Card, ...] = ()


@dataclass(frozen=True)
class Placement:
    layout: Layout
    on_gpus: list[list[Packing]]
    packings: list[Packing]  # what is in RAM
    footprint: Footprint  # of that
    capacity: Capacity
    shares: tuple[Share, ...]
    long_steps: range

    @property
    def mapped_bytes(self) -> int:
        return sum(packing.packed_bytes for packing in self.packings if packing.mapped)

    @property
    def pages(self) -> int:
        context, cache_tokens, sequences, _ = self.capacity
        return min(-(-cache_tokens // core.PAGE_TOKENS), sequences * -(-context // core.PAGE_TOKENS))

    @property
    def all_packings(self) -> list[Packing]:
        return [*self.packings, *(packing for own in self.on_gpus for packing in own)]


def place(graph: Graph, trained_context: int, settings: Settings, hardware: Hardware) -> Placement:
    """With no card, or none that holds a layer, everything is on the CPU."""
    check_context(settings.context, trained_context)
    quantize = settings.quantize and settings.quantize.upper()
    whole = {packing.weight.name: packing for packing in plan_packing(graph, quantize)}
    filling = None
    if hardware.cards and settings.gpu_layers != 0:
        costs, shortest = layer_costs(graph, whole), _streaming_from(graph, whole, hardware.threads)
        filling = fill(hardware.cards, costs, working_bytes(graph, costs), trained_context, settings, shortest)

    layout = _layout_of(graph, filling) if filling else Layout(graph)
    in_ram, long_steps = layout.in_ram, filling.long_steps if filling else range(0)
    packings = plan_packing(in_ram, quantize) if filling else list(whole.values())
    footprint = footprint_of(in_ram, packings, STEP_TOKENS)
    if filling:
        first = Graph(layout.cpu_ops, graph.logits)
        longest = footprint_of(first, [], max(long_steps, default=0)).activations
        footprint = footprint._replace(activations=footprint.activations + longest + _TORCH_BYTES)
    most_context = min(trained_context, filling.cache_tokens) if filling else trained_context
    most_sequences = filling.sequences if filling else MOST_RUNNING
    capacity = fit_in_memory(hardware.memory, footprint, most_context, settings.context, most_sequences)
    if filling:
        in_both = min(filling.cache_tokens, capacity.cache_tokens)
        capacity = capacity._replace(cache_tokens=in_both)
    if capacity.mapped_bytes:
        # Mapping a matrix frees less than its stored size if it was to be quantized, so then all are mapped.
        packings = plan_packing(in_ram, quantize, sys.maxsize if quantize else capacity.mapped_bytes)
    on_gpus = [[Packing(weight, whole[weight.name].format) for weight in own.matrices] for own in layout.on_gpus]
    return Placement(layout, on_gpus, packings, footprint, capacity, filling.shares if filling else (), long_steps)


def _layout_of(graph: Graph, filling: Filling) -> Layout:
    """An embedding is only looked up, so it stays in RAM, unless the same GPU has it already, as the head."""
    starts, first, last = filling.starts, graph.ops[0], graph.ops[-1]
    tied = starts == (1,) and first.matrices[0].name == last.matrices[0].name
    return Layout(graph, (0,) if tied else starts, filling.resident)


def _streaming_from(graph: Graph, packings: Mapping[str, Packing], threads: int) -> int:
    """The tokens that the CPU multiplies in the time that it takes to send their experts to the GPU."""
    routed = [(op, weight) for op in graph.ops if isinstance(op, ops.Experts) for weight in op.matrices]
    sending = sum(packings[weight.name].packed_bytes for _, weight in routed) / _LINK_BYTES_PER_SECOND
    per_token = sum(op.chosen * math.prod(weight.shape[1:]) for op, weight in routed)
    return math.ceil(sending * threads * _MULTIPLY_ADDS_PER_THREAD / max(1, per_token))
