"""Multi-token prediction (MTP): from a token's state and the next token's embedding, a layer predicts the one after."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.views import derived
from ktransformers.graph.ops import TOKEN_STATES, Projection, Value
from ktransformers.models.blocks.decoder import Block, Layer


def head_norm(layer: Layer, x: Value) -> Value:
    has_own = layer.find("nextn.shared_head_norm.weight")
    return layer.norm("nextn.shared_head_norm", x) if has_own else layer.model.norm("output_norm", x)


@dataclass
class Mtp:
    body: Block
    states: Value | None = None  # the residual streams, if it reads those and not the result of the final norm
    before_head: Block = head_norm

    def __call__(self, layer: Layer, normed: Value, head: Projection) -> dict[str, Value]:
        states = self.states or normed
        x = self.body(layer, _input(layer, states.dim // layer.model.hidden_size))
        logits = layer.graph.linear("head", rows := self.before_head(layer, x), head)
        return {TOKEN_STATES: states, "mtp_hidden_states": x if self.states else rows, "mtp_logits": logits}


def _input(layer: Layer, count: int) -> Value:
    """Each of so many residual streams is projected with the embedding, all by the same matrices."""
    graph, dim = layer.graph, layer.model.hidden_size
    joined = _normed(layer, graph.input(2 * dim * count), count)
    if count == 1:
        return layer.add("mtp_input", "nextn.eh_proj", joined, None)
    if layer.find("nextn.e_proj.weight"):  # a GGUF has the two matrices side by side
        name, shared = "h_proj", layer.add("mtp_input", "nextn.e_proj", graph.sum_streams(joined, dim, only=0), None)
        parts = [graph.sum_streams(joined, dim, only=2 * stream + 1) for stream in range(count)]
    else:
        name, shared = "eh_proj", None
        parts = [graph.sum_streams(joined, 2 * dim, only=stream) for stream in range(count)]
    return layer.concatenate([layer.add("mtp_input", f"nextn.{name}", part, shared) for part in parts])


def _normed(layer: Layer, joined: Value, count: int) -> Value:
    """Qwen's streams have a weight each, and DeepSeek's share one."""
    model, dim, found = layer.model, layer.model.hidden_size, layer.find("nextn.hnorm.weight")
    of_embedding = model.norm_weight(f"blk.{layer.number}.nextn.enorm", dim)
    of_streams = model.norm_weight(
        f"blk.{layer.number}.nextn.hnorm", dim if found and found.shape == (dim,) else count * dim
    )

    def alternate(own: NDArray[np.float32]) -> NDArray[np.float32]:
        weights = np.empty((count, 2, dim), np.float32)
        weights[:, 0], weights[:, 1] = own, of_streams.floats().reshape(-1, dim)
        return weights.ravel()

    return layer.graph.rms_norm(joined, derived(of_embedding, alternate, (joined.dim,)), model.epsilon, "mtp_norm", dim)
