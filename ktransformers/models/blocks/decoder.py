"""The frame of every family: an embedding, layers and a head. Weights are taken at the shapes that the config gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import derived
from ktransformers.errors import ModelError
from ktransformers.graph.builder import Builder
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.graph.ops import Graph, Projection, Value


class Decoder:
    def __init__(self, checkpoint: Checkpoint, epsilon: float = 1e-6, norms_are_offsets: bool = False) -> None:
        """`epsilon` is the family's default. With `norms_are_offsets`, a norm multiplies by 1 + its weight."""
        self.checkpoint, self.config, self.graph = checkpoint, checkpoint.config, Builder()
        if (activation := self.config.text("hidden_act", "silu")) != "silu":
            raise ModelError(f"{self.config.source} asks for the activation {activation}. Use a model with silu.")
        if not self.config.flag("is_causal", True) or self.config.flag("use_bidirectional_attention"):
            raise ModelError(
                f"{self.config.source} asks for bidirectional attention, as embedding and diffusion models do. "
                "Use a causal language model."
            )
        self.num_layers, self.hidden_size = self.config.count("num_hidden_layers"), self.config.count("hidden_size")
        self.epsilon = self.config.number("rms_norm_eps", epsilon)
        self._norms_are_offsets = norms_are_offsets
        self.has_mtp = f"blk.{self.num_layers}.nextn.enorm.weight" in checkpoint
        self._table = checkpoint.take("token_embd.weight", self.config.count("vocab_size"), self.hidden_size)

    def embed(self, scale: float = 1.0) -> Value:
        """The input "embeddings" is what the first layer reads, so it is already scaled."""
        x = self.graph.inputs["embeddings"] = self.graph.embed(self._table, scale)
        return x

    def layers(self) -> Iterator["Layer"]:
        for number in range(self.num_layers):
            self.graph.layer = number
            yield Layer(self, self.graph, number)
        self.graph.layer = None

    def head(self, x: Value, scale: float = 1.0, is_normed: bool = False, mtp: "AddsMtp | None" = None) -> Graph:
        """The output "hidden_states" is after the final norm, as transformers' last_hidden_state is.

        `mtp` adds the layer for multi-token prediction, for a checkpoint that has one.
        """
        tied = self.config.flag("tie_word_embeddings") and "output.weight" not in self.checkpoint
        output = Projection(self._table) if tied else self.projection("output", *self._table.shape)
        normed = x if is_normed else self.norm("output_norm", x)
        rows = self.graph.select_rows(normed) if self.has_mtp else normed
        logits = self.graph.linear("head", rows, output, scale)
        if self.config.values.get("final_logit_softcapping"):  # cap * tanh(logits / cap)
            cap = self.config.number("final_logit_softcapping")
            logits = self.graph.sigmoid(logits, 2 / cap, 2 * cap, -cap)
        if not (self.has_mtp and mtp):
            return self.graph.finish(logits, hidden_states=rows)
        self.graph.layer = self.num_layers - 1  # so that it goes to the device that has the head
        others = mtp(Layer(self, self.graph, self.num_layers), normed, output)
        return self.graph.finish(logits, hidden_states=rows, **others)

    def norm(self, name: str, x: Value, dim: int | None = None, epsilon: float | None = None) -> Value:
        """`dim` is head_dim, for a norm of each head."""
        weight = self.norm_weight(name, dim or x.dim)
        return self.graph.rms_norm(x, weight, epsilon or self.epsilon, name.rpartition(".")[2])

    def norm_streams(self, name: str, x: Value) -> Value:
        """Each residual stream alone, with its own part of the weight."""
        return self.graph.rms_norm(x, self.norm_weight(name, x.dim), self.epsilon, "streams_norm", self.hidden_size)

    def unweighted_norm(self, name: str, x: Value, dim: int | None = None) -> Value:
        return self.graph.rms_norm(x, MemoryWeight.of("ones", np.ones(dim or x.dim)), self.epsilon, name)

    def norm_weight(self, name: str, dim: int) -> Tensor:
        weight = self.checkpoint.take(f"{name}.weight", dim)
        return derived(weight, lambda offsets: 1 + offsets) if self._norms_are_offsets else weight

    def projection(self, name: str, *shape: int) -> Projection:
        weight = self.checkpoint.take(f"{name}.weight", *shape)
        return Projection(weight, self.checkpoint.take_if_present(f"{name}.bias", *shape[:-1]))


@dataclass(frozen=True)
class Layer:
    """Looks up weights and adds ops within one layer."""

    model: Decoder
    graph: Builder
    number: int

    @property
    def is_mtp(self) -> bool:
        return self.number == self.model.num_layers

    def find(self, name: str) -> Tensor | None:
        return self.model.checkpoint.tensors.get(f"blk.{self.number}.{name}")

    def take(self, name: str, *shape: int) -> Tensor:
        return self.model.checkpoint.take(f"blk.{self.number}.{name}", *shape)

    def norm(self, name: str, x: Value, dim: int | None = None, epsilon: float | None = None) -> Value:
        return self.model.norm(f"blk.{self.number}.{name}", x, dim, epsilon)

    def projection(self, name: str, *shape: int) -> Projection:
        return self.model.projection(f"blk.{self.number}.{name}", *shape)

    def project(self, op: str, x: Value, **rows: int) -> tuple[Value, ...]:
        """Multiplies x by each matrix that is named."""
        return self.graph.linears(op, x, *(self.projection(name, count, x.dim) for name, count in rows.items()))

    def constant(self, values: Sequence[float], like: Value) -> Value:
        """The same numbers for each row of `like`, which must be wider. They are the bias of a norm with no weight."""
        if len(values) >= like.dim:
            raise ModelError(f"{self.model.config.source} has layers too narrow for its other sizes. Correct it.")
        some, _ = self.graph.split(like, len(values), like.dim - len(values))
        zeros, bias = MemoryWeight.of("zeros", np.zeros(len(values))), MemoryWeight.of("constant", np.array(values))
        return self.graph.layer_norm(some, zeros, bias, 1.0)

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Equally wide values, side by side. Each is added at its place in the row."""
        graph, count, row = self.graph, len(parts), None
        places = graph.split(self.constant(np.eye(count).ravel().tolist(), parts[0]), *[count] * count)
        for part, place in zip(parts, places, strict=True):
            row = graph.add_to_streams(part, count, place, residual=row)
        assert row
        return row

    def ignore(self, *prefixes: str) -> None:
        """For the weights that some files hold although this layer has no use for them."""
        self.model.checkpoint.ignore(*(f"blk.{self.number}.{prefix}" for prefix in prefixes))

    def for_output(self, x: Value) -> Value:
        """Call after attention. Past the last layer's, no token affects another, so only the output rows are kept."""
        return self.graph.select_rows(x) if self.number == self.model.num_layers - 1 + self.model.has_mtp else x

    def add(self, op: str, name: str, x: Value, stream: Value | None, scale: float = 1.0) -> Value:
        return self.graph.linear(op, x, self.projection(name, self.model.hidden_size, x.dim), scale, residual=stream)

    def add_attention(self, name: str, mixed: Value, stream: Value | None, scale: float = 1.0) -> Value:
        return self.add("attention_output", name, self.for_output(mixed), stream and self.for_output(stream), scale)


Block = Callable[[Layer, Value], Value]
# Takes the MTP layer, every token's row after the final norm, and the LM head. Returns the graph's outputs for MTP.
AddsMtp = Callable[[Layer, Value, Projection], dict[str, Value]]
