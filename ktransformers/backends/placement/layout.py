"""Which device runs each op, and which holds each routed expert."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ktransformers.graph import ops
from ktransformers.graph.ops import Graph, Op, Projection
from ktransformers.graph.weight import ExpertRange


@dataclass(frozen=True)
class Layout:
    """The CPU runs the first ops, and each GPU a run of the rest. A value that a later device reads passes to it."""

    graph: Graph
    starts: tuple[int, ...] = ()  # each GPU's first op
    # By layer, how many experts are on its GPU. At the start they are the first, and the CPU has the others.
    resident: Mapping[int, int] = field(default_factory=dict)

    @property
    def cpu_ops(self) -> tuple[Op, ...]:
        return self.graph.ops[: self.starts[0]] if self.starts else self.graph.ops

    @property
    def gpu_ops(self) -> list[tuple[Op, ...]]:
        return [self.graph.ops[start:end] for start, end in zip(self.starts, (*self.starts[1:], None), strict=False)]

    @property
    def routed_on_gpus(self) -> list[ops.Experts]:
        """The expert ops of the GPUs' layers, whoever holds their weights."""
        return [op for part in self.gpu_ops for op in part if isinstance(op, ops.Experts)]

    @property
    def in_ram(self) -> Graph:
        """The CPU's ops, and its experts of the GPUs' layers. It is for sizing and loading, and cannot run."""
        return self.graph.with_ops((*self.cpu_ops, *filter(None, map(self.cpu_experts, self.routed_on_gpus))))

    @property
    def on_gpus(self) -> list[Graph]:
        """Likewise, each GPU's ops, with only its own experts."""

        def own(op: Op) -> Op | None:
            return _some_experts(op, 0, self.resident_of(op)) if isinstance(op, ops.Experts) else op

        return [self.graph.with_ops(filter(None, map(own, part))) for part in self.gpu_ops]

    def resident_of(self, op: ops.Experts) -> int:
        return 0 if op.layer is None else self.resident.get(op.layer, 0)

    def cpu_experts(self, op: ops.Experts) -> ops.Experts | None:
        first = self.resident_of(op)
        return _some_experts(op, first, op.count - first)


def _some_experts(op: ops.Experts, first: int, count: int) -> ops.Experts | None:
    def some(projection: Projection) -> Projection:
        bias = projection.bias and ExpertRange(projection.bias, first, count)
        return Projection(ExpertRange(projection.weight, first, count), bias)

    return replace(op, gate=some(op.gate), up=some(op.up), down=some(op.down)) if count else None
