"""What would be loaded, from headers alone: the same for serving a model and for examining it."""

import sys
from dataclasses import dataclass

from doctor.facts.memory import Memory
from ktransformers.backends.native.packing import Packing, footprint_of, plan_packing
from ktransformers.backends.placement import Capacity, Footprint, fit_in_memory
from ktransformers.engine.scheduler import MOST_RUNNING, STEP_TOKENS
from ktransformers.graph.ops import Graph
from ktransformers.settings import Settings


@dataclass(frozen=True)
class Blueprint:
    packings: list[Packing]
    footprint: Footprint
    capacity: Capacity

    @classmethod
    def of(cls, graph: Graph, trained_context: int, settings: Settings, memory: Memory) -> "Blueprint":
        quantize = settings.quantize and settings.quantize.upper()
        packings = plan_packing(graph, quantize)
        footprint = footprint_of(graph, packings, STEP_TOKENS)
        capacity = fit_in_memory(memory, footprint, trained_context, settings.context, MOST_RUNNING)
        if capacity.mapped_bytes:
            # Mapping a matrix frees less than its stored size if it was to be quantized, so then all are mapped.
            packings = plan_packing(graph, quantize, sys.maxsize if quantize else capacity.mapped_bytes)
        return cls(packings, footprint, capacity)

    @property
    def mapped_bytes(self) -> int:
        return sum(packing.packed_bytes for packing in self.packings if packing.mapped)
