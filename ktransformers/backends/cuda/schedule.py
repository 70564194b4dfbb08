"""The order in which a GPU runs its ops, and which of them share a kernel."""

from collections import Counter
from collections.abc import Sequence

from ktransformers.graph import ops
from ktransformers.graph.ops import Op, Value


class Schedule:
    def __init__(self, own: Sequence[Op], later: Sequence[Op] = (), wanted: Sequence[Value] = ()) -> None:
        """`later` are the ops of the GPUs that follow, and `wanted` the values that the caller needs too."""
        made, self.result = {value for op in own for value in op.outputs}, own[-1].outputs[0]
        self.inputs = list(dict.fromkeys(value for op in own for value in op.inputs if value not in made))
        self.exports = [value for value in read_later(own, later) if value is not self.result]
        self.exports += [value for value in wanted if value in made]
        # A route also hands its experts' input to the CPU.
        self.experts_of = {op.routing: op for op in own if isinstance(op, ops.Experts)}
        self.fused_norms = _norms_of_heads(own, later)  # by their result
        self.ops: list[Op] = []
        self.only_outputs: set[Value] = set()  # the values with a row for each output, and not for each token
        routes = {op.outputs[0]: op for op in own if isinstance(op, ops.Route)}
        for op in own:
            if isinstance(op, ops.SelectRows) or self.only_outputs.intersection(op.inputs):
                self.only_outputs.update(op.outputs)
            if isinstance(op, ops.Experts):  # whose input may be computed after its route
                self._run_early(routes[op.routing])
            if not isinstance(op, ops.Route):
                self.ops.append(op)

    def reads(self, op: Op) -> list[Value]:
        extra = [self.experts_of[op.outputs[0]].x] if isinstance(op, ops.Route) else []
        return [*op.inputs, *extra, *(self.fused_norms[value].x for value in op.inputs if value in self.fused_norms)]

    def _run_early(self, route: ops.Route) -> None:
        """Moves it ahead of the ops of its layer that it does not need, so that the CPU overlaps the shared expert."""
        needed, before, after = set(self.reads(route)), list[Op]([route]), list[Op]()
        while self.ops and self.ops[-1].layer == route.layer and not isinstance(self.ops[-1], ops.Experts):
            earlier = self.ops.pop()
            if needed.intersection(earlier.outputs):
                needed.update(self.reads(earlier))
                before.append(earlier)
            else:
                after.append(earlier)
        self.ops += [*reversed(before), *reversed(after)]


def read_later(own: Sequence[Op], later: Sequence[Op]) -> list[Value]:
    """The values that must pass from one device to another."""
    wanted = {value for op in later for value in op.inputs}
    return [value for op in own for value in op.outputs if value in wanted]


def _norms_of_heads(own: Sequence[Op], later: Sequence[Op]) -> dict[Value, ops.Norm]:
    """The norms that the RoPE kernel can apply on its way."""
    readers = Counter(value for op in (*own, *later) for value in op.inputs)
    head_dims = {value: op.head_dim for op in own if isinstance(op, ops.Attention) for value in op.inputs}
    head_dims |= {op.latents: op.latents.dim for op in own if isinstance(op, ops.Mla)}
    norms = {op.outputs[0]: op for op in own if isinstance(op, ops.Norm) and op.is_plain}
    return {y: op for y, op in norms.items() if readers[y] == 1 and head_dims.get(y) == op.dim}
