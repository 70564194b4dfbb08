"""Hyper-connections: several residual streams, which lie side by side in one row."""

from dataclasses import dataclass

from ktransformers.graph.ops.base import BaseOp, Value
from ktransformers.graph.weight import Weight


@dataclass(frozen=True, eq=False)
class SumStreams(BaseOp):
    """sum(weights[i] * x[i]) over some streams, or with no weights their mean"""

    x: Value
    streams: range
    weights: Value | None


@dataclass(frozen=True, eq=False)
class AddToStreams(BaseOp):
    """Stream j is weights[j] * x + sum(mixing[i, j] * residual[i]). By default, weights are 1 and nothing mixes."""

    x: Value
    weights: Value | None
    mixing: Value | None
    residual: Value | None


@dataclass(frozen=True, eq=False)
class Mhc(BaseOp):
    """The weights of a manifold-constrained hyper-connection (mHC). Each part z of the logits has a scale and bias.

    The results are sigmoid(z) + epsilon for reading the streams, and unless that is the only one, 2 * sigmoid(z) for
    writing to them, and Sinkhorn's doubly stochastic matrix for mixing them.
    """

    logits: Value
    scales: Weight
    bias: Weight
    iterations: int
    epsilon: float


@dataclass(frozen=True, eq=False)
class StreamGates(BaseOp):
    """For each stream, sigmoid(sign(s) * sqrt(|s|)), where s = query @ key / sqrt(len(query))"""

    queries: Value
    keys: Value
