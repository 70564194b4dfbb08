"""Hyper-connections: several residual streams, which each branch reads and writes with weights of its own."""

from collections.abc import Callable
from dataclasses import dataclass

from ktransformers.graph.ops import Value
from ktransformers.models.blocks.decoder import Decoder, Layer

Branch = Callable[[Layer, Value], Value]


@dataclass
class _Streams:
    model: Decoder

    def __post_init__(self) -> None:
        self.count, self._graph = self.model.config.count("hc_mult", 4, least=2, most=64), self.model.graph

    def start(self, layer: Layer, x: Value) -> Value:
        """Copies the embedding into each stream. That is a part of the first layer, so a GPU gets only one copy."""
        return self._graph.add_to_streams(x, self.count) if layer.number == 0 else x


@dataclass
class Mhc(_Streams):
    """DeepSeek's manifold-constrained hyper-connections (mHC), which also mix the streams with each other."""

    lagged: bool = False  # a branch reads with the weights that the one before it has computed
    _reading: Value | None = None

    def attend(self, layer: Layer, x: Value, branch: Branch) -> Value:
        return self._connect(layer, "attn", x, branch, layer.for_output)

    def feed_forward(self, layer: Layer, x: Value, branch: Branch) -> Value:
        return self._connect(layer, "ffn", x, branch, lambda value: value)

    def merged(self, x: Value, name: str = "output_hc") -> Value:
        weights = self._reading if self.lagged else self._weights(name, x, 1)[0]
        return self._graph.sum_streams(x, self.model.hidden_size, weights)

    def merged_in_mtp(self, layer: Layer, x: Value) -> Value:
        has_own = layer.find("nextn.hc_head_fn.weight")
        return self.merged(x, f"blk.{layer.number}.nextn.hc_head") if has_own else self.merged(x)

    def _connect(self, layer: Layer, part: str, x: Value, branch: Branch, kept: Callable[[Value], Value]) -> Value:
        own, writing, mixing = self._weights(f"blk.{layer.number}.hc_{part}", x, 3)
        reading = self._reading if self.lagged else own
        read = self._graph.sum_streams(x, self.model.hidden_size, reading, only=None if reading else 0)
        y = branch(layer, layer.norm(f"{part}_norm", read))
        if self.lagged:
            self._reading = kept(own)
        return self._graph.add_to_streams(y, self.count, kept(writing), kept(mixing), residual=kept(x))

    def _weights(self, name: str, x: Value, parts: int) -> tuple[Value, ...]:
        model, rows = self.model, self.count * (1 if parts == 1 else 2 + self.count)
        logits = self._graph.linear(
            "streams_weights", model.unweighted_norm("streams_norm", x), model.projection(f"{name}_fn", rows, x.dim)
        )
        scales, bias = (
            model.checkpoint.take(f"{name}_scale.weight", parts),
            model.checkpoint.take(f"{name}_base.weight", rows),
        )
        iterations = model.config.count("hc_sinkhorn_iters", 20, most=1000)
        return self._graph.mhc(logits, self.count, scales, bias, iterations, model.config.number("hc_eps", 1e-6))


class GatedStreams(_Streams):
    """Qwen's gated residual: a gate for each column of each stream decides what is read, in place of a norm."""

    def attend(self, layer: Layer, x: Value, branch: Branch) -> Value:
        read, writing = self._read(f"blk.{layer.number}.hc_attn", x, writes=True)
        return self._write(branch(layer, read), layer.for_output(writing), layer.for_output(x))

    def feed_forward(self, layer: Layer, x: Value, branch: Branch) -> Value:
        read, writing = self._read(f"blk.{layer.number}.hc_ffn", x, writes=True)
        return self._write(branch(layer, read), writing, x)

    def merged(self, x: Value) -> Value:
        return self._read("output_hc", x, writes=False)[0]

    def merged_in_mtp(self, layer: Layer, x: Value) -> Value:
        return self._read(f"blk.{layer.number}.nextn.hc_head", x, writes=False)[0]

    def _read(self, name: str, x: Value, writes: bool) -> tuple[Value, ...]:
        model, graph, rank = self.model, self._graph, self.model.config.count("hc_lowrank")
        normed, rows = (
            model.norm_streams(f"{name}_norm", x),
            {"down": rank} | ({"inject": self.count} if writes else {}),
        )
        projections = (model.projection(f"{name}_{part}", count, x.dim) for part, count in rows.items())
        small, *writing = graph.linears("streams_weights", normed, *projections, scale=1 / self.count)
        logits = graph.linear("streams_weights", graph.glu(small, None), model.projection(f"{name}_up", x.dim, rank))
        return graph.sum_streams(graph.gate(normed, logits), model.hidden_size), *writing

    def _write(self, y: Value, logits: Value, x: Value) -> Value:
        return self._graph.add_to_streams(y, self.count, self._graph.sigmoid(logits, gain=2), residual=x)
