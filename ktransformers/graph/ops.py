"""The ops. A value is a row of floats for each token, so an op knows widths and no other shape."""

from __future__ import annotations

from dataclasses import dataclass

from ktransformers.graph.weight import Weight


@dataclass(frozen=True, eq=False)
class Value:
    width: int


@dataclass(frozen=True)
class Rope:
    """Frequency i turns columns (2i, 2i + 1) of a head if `interleaved`, and otherwise (i, i + len(frequencies))."""

    frequencies: tuple[float, ...]
    interleaved: bool


@dataclass(frozen=True)
class Projection:
    weight: Weight
    bias: Weight | None = None


@dataclass(frozen=True, eq=False)
class BaseOp:
    name: str  # what it does in its layer, for profiles
    outputs: tuple[Value, ...]

    @property
    def inputs(self) -> list[Value]:
        return [field for field in vars(self).values() if isinstance(field, Value)]

    @property
    def matrices(self) -> tuple[Weight, ...]:
        return ()

    @property
    def state_bytes_per_token(self) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Embed(BaseOp):
    """scale * table[token]"""

    table: Weight
    scale: float

    @property
    def matrices(self) -> tuple[Weight, ...]:
        return (self.table,)


@dataclass(frozen=True, eq=False)
class RmsNorm(BaseOp):
    """weight * x / sqrt(mean(x * x) + epsilon)"""

    x: Value
    weight: Weight
    epsilon: float


@dataclass(frozen=True, eq=False)
class Linear(BaseOp):
    """scale * (weight @ x + bias) + residual, with one output for each projection."""

    x: Value
    projections: tuple[Projection, ...]
    scale: float
    residual: Value | None

    @property
    def matrices(self) -> tuple[Weight, ...]:
        return tuple(projection.weight for projection in self.projections)


@dataclass(frozen=True, eq=False)
class Glu(BaseOp):
    """silu(gate) * up"""

    gate: Value
    up: Value


@dataclass(frozen=True, eq=False)
class Route(BaseOp):
    """The numbers of the `chosen` highest logits, then the softmax of those logits."""

    logits: Value
    chosen: int


@dataclass(frozen=True, eq=False)
class Experts(BaseOp):
    """scale * sum(weight * down[e] @ (silu(gate[e] @ x) * (up[e] @ x)) for e, weight in routing) + residual"""

    x: Value
    routing: Value
    gate: Weight
    up: Weight
    down: Weight
    scale: float
    residual: Value | None

    @property
    def matrices(self) -> tuple[Weight, ...]:
        return (self.gate, self.up, self.down)


@dataclass(frozen=True, eq=False)
class Attention(BaseOp):
    """Causal softmax(scale * rope(q) @ rope(k).T) @ v, over the sequence's pages of float16 keys and values."""

    queries: Value
    keys: Value
    values: Value
    head_width: int
    scale: float
    rope: Rope

    @property
    def state_bytes_per_token(self) -> int:
        return 2 * (self.keys.width + self.values.width)


@dataclass(frozen=True, eq=False)
class SelectRows(BaseOp):
    """Keeps the step's output rows, so that later ops spend nothing on the rest of a prompt."""

    x: Value


Op = Embed | RmsNorm | Linear | Glu | Route | Experts | Attention | SelectRows


@dataclass(frozen=True)
class Graph:
    ops: tuple[Op, ...]
    logits: Value

    @property
    def matrices(self) -> list[Weight]:
        """Each matrix once, in the order of use, even if two ops share it."""
        return list({weight.name: weight for op in self.ops for weight in op.matrices}.values())

    @property
    def state_bytes_per_token(self) -> int:
        return sum(op.state_bytes_per_token for op in self.ops)
