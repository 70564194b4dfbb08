"""N-gram embeddings: a layer looks the last few tokens up in a large table, and gates the result into each stream."""

from functools import partial

import numpy as np

from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import derived
from ktransformers.graph.ops import Value
from ktransformers.models.blocks.decoder import Layer
from ktransformers.models.blocks.ngram_hashes import Hasher, checked_hash, engram_hash, gguf_hash, ple_hash


def add_ple(layer: Layer, x: Value) -> Value:
    """Qwen's per-layer embedding (PLE), which also passes through a convolution."""
    model, graph, config = layer.model, layer.graph, layer.model.config
    layers = config.counts("ple_layer_ids", default=[])  # from 1
    if layer.number + 1 not in layers:
        return x
    size, count = config.count("ngram_size", 3, least=2), x.dim // model.hidden_size
    heads = (size - 1) * config.count("heads_per_ngram", 8)
    dim = config.count("hidden_size_per_layer_input", config.count("ple_embed_dim", model.hidden_size) // heads)
    hasher = (
        gguf_hash(config, layers.index(layer.number + 1), size, heads)
        if model.checkpoint.converted
        else ple_hash(layer, size, heads)
    )
    keys, value = layer.project(
        "ngrams", _look_up(layer, size, heads, dim, hasher), ple_key=x.dim, ple_value=model.hidden_size
    )

    def norm(name: str, streams: Value) -> Value:
        return model.norm_streams(f"blk.{layer.number}.ple_norm_{name}", streams)

    gates = graph.stream_gates(norm("query", x), norm("key", keys), count)
    taps = layer.take("ple_conv1d.weight", x.dim, config.count("ple_conv_kernel_size", 4))
    normed = norm("conv", graph.add_to_streams(value, count, gates))
    return graph.convolution(normed, taps, size, residual=graph.add_to_streams(value, count, gates, residual=x))


def add_engram(layer: Layer, x: Value) -> Value:
    """DeepSeek's Engram."""
    model, graph, config = layer.model, layer.graph, layer.model.config
    layers, hidden_size = config.counts("engram_layer_ids", default=[]), model.hidden_size
    if layer.number not in layers:
        return x
    size, count, index = (
        config.count("engram_max_ngram_size", least=2),
        x.dim // hidden_size,
        layers.index(layer.number),
    )
    heads = (size - 1) * config.count("engram_n_heads")
    hasher = (
        gguf_hash(config, index, size, heads) if model.checkpoint.converted else engram_hash(layer, index, size, heads)
    )
    rows = _look_up(layer, size, heads, config.count("engram_head_dim"), hasher)
    (fused,) = layer.project("ngrams", rows, engram_kv=x.dim + hidden_size)
    keys, value = graph.split(fused, x.dim, hidden_size)

    def norm(name: str, streams: Value) -> Value:
        weight = derived(layer.take(f"engram_{name}.weight", count, hidden_size), np.ravel, (x.dim,))
        return graph.rms_norm(streams, weight, model.epsilon, "streams_norm", hidden_size)

    if layer.find("engram_gate.weight"):  # a GGUF has the product of the two weights
        queries, keys = norm("gate", x), model.unweighted_norm("streams_norm", keys, hidden_size)
    else:
        queries, keys = norm("q", x), norm("k", keys)
    return graph.add_to_streams(value, count, graph.stream_gates(queries, keys, count), residual=x)


def _look_up(layer: Layer, size: int, heads: int, dim: int, hasher: Hasher) -> Value:
    """A GGUF has one table for all layers. Otherwise a layer has its own, perhaps in shards."""
    checkpoint, shards = layer.model.checkpoint, 1
    while layer.find(f"ngram_embd.{shards}.weight"):
        shards += 1
    names = (
        ["per_layer_token_embd.weight"]
        if checkpoint.converted
        else [f"blk.{layer.number}.ngram_embd.{n}.weight" for n in range(shards)]
    )

    def table(name: str) -> Tensor:
        return checkpoint.take(name, checkpoint.tensors[name].matrix_shape[0] if name in checkpoint else 1, dim)

    tables = list(map(table, names))
    return layer.graph.ngram_embed(tables, size, heads, partial(checked_hash, checkpoint, tables, hasher))
