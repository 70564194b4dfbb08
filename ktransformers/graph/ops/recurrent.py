"""Linear attention and convolutions, whose state belongs to a sequence and not to its pages."""

from dataclasses import dataclass

from ktransformers.graph.ops.base import BaseOp, Value
from ktransformers.graph.weight import Weight


@dataclass(frozen=True)
class DeltaRule:
    key_heads: int
    tiled: bool  # value head h reads key head h % key_heads; otherwise neighbours share one
    convolution: Weight  # [queries + keys + values, taps]
    rates: Weight  # negative, one for each value head
    dt_bias: Weight
    lower_bound: float = 0.0  # if negative, the state decays by exp(lower_bound * sigmoid(-rate * (dt + dt_bias)))


@dataclass(frozen=True, eq=False)
class GatedDelta(BaseOp):
    """q, k and v pass a causal convolution and silu, and q and k are scaled to length 1. Then, in each value head:

    state *= exp(rate * softplus(dt + dt_bias))
    state += outer(k, sigmoid(beta) * (v - k @ state))
    result = q @ state / sqrt(len(q))

    Gated DeltaNet has one dt for each head, and KDA one for each row of its state.
    """

    queries: Value
    keys: Value
    values: Value
    betas: Value
    dts: Value
    rule: DeltaRule

    @property
    def state_bytes_per_sequence(self) -> int:
        channels, taps = self.rule.convolution.shape
        return 4 * (self.keys.dim // self.rule.key_heads * self.values.dim + channels * (taps - 1))


@dataclass(frozen=True, eq=False)
class Convolution(BaseOp):
    """silu(a causal convolution of each column, whose taps are `dilation` tokens apart) + residual"""

    x: Value
    weight: Weight  # [columns, taps]
    dilation: int
    residual: Value

    @property
    def state_bytes_per_sequence(self) -> int:
        return 4 * self.x.dim * (self.weight.shape[1] - 1) * self.dilation
