"""Records a forward pass that is run once, on symbols."""

from ktransformers.graph import ops
from ktransformers.graph.ops import Graph, Op, Projection, Rope, Value
from ktransformers.graph.weight import Weight


class Builder:
    def __init__(self) -> None:
        self._ops: list[Op] = []

    def embed(self, table: Weight, scale: float = 1.0) -> Value:
        return self._add(ops.Embed("embed", (Value(table.shape[1]),), table, scale))

    def rms_norm(self, x: Value, weight: Weight, epsilon: float) -> Value:
        return self._add(ops.RmsNorm("rms_norm", (Value(x.width),), x, weight, epsilon))

    def linear(
        self, name: str, x: Value, projection: Projection, scale: float = 1.0, residual: Value | None = None
    ) -> Value:
        return self._add(ops.Linear(name, (Value(projection.weight.shape[0]),), x, (projection,), scale, residual))

    def linears(self, name: str, x: Value, *projections: Projection) -> tuple[Value, ...]:
        """Several projections of one input, which a back end can run as one."""
        outputs = tuple(Value(projection.weight.shape[0]) for projection in projections)
        self._add(ops.Linear(name, outputs, x, projections, 1.0, None))
        return outputs

    def glu(self, gate: Value, up: Value) -> Value:
        return self._add(ops.Glu("glu", (Value(gate.width),), gate, up))

    def route(self, logits: Value, chosen: int) -> Value:
        return self._add(ops.Route("route", (Value(2 * chosen),), logits, chosen))

    def experts(
        self,
        x: Value,
        routing: Value,
        gate: Weight,
        up: Weight,
        down: Weight,
        scale: float = 1.0,
        residual: Value | None = None,
    ) -> Value:
        return self._add(ops.Experts("experts", (Value(down.shape[1]),), x, routing, gate, up, down, scale, residual))

    def attention(self, queries: Value, keys: Value, values: Value, head_width: int, scale: float, rope: Rope) -> Value:
        output = (Value(queries.width),)
        return self._add(ops.Attention("attention", output, queries, keys, values, head_width, scale, rope))

    def select_rows(self, x: Value) -> Value:
        return self._add(ops.SelectRows("select_rows", (Value(x.width),), x))

    def finish(self, logits: Value) -> Graph:
        return Graph(tuple(self._ops), logits)

    def _add(self, op: Op) -> Value:
        self._ops.append(op)
        return op.outputs[0]
