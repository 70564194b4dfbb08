"""Attention temperature, which sharpens a token's attention the further it is into the context."""

import numpy as np

from ktransformers.graph.ops import Value
from ktransformers.models.blocks.decoder import Layer

_STEEPNESS = 80.0  # half a unit from its middle, such a sigmoid is 0 or 1 to well within float32


def query_scales(layer: Layer, x: Value) -> Value:
    """For each token, 1 + beta * log(n), where it is in the n-th stretch of the length that the model was trained at.

    No op gives a position, but an indexer with room for every stretch counts them, and scores nothing. The logarithm is
    then a sum of steps, one for each stretch that has begun.
    """
    graph, config = layer.graph, layer.model.config
    beta = config.number("llama_4_scaling_beta")
    key = (
        "gguf_temperature_length" if "gguf_temperature_length" in config.values else "original_max_position_embeddings"
    )
    length = config.count(key)
    if (most := -(-config.context // length)) >= x.dim:
        raise config.wrong(key, f"more than 1/{x.dim - 1} of the context")
    blank, stretches = layer.constant([0] * 16, x), np.arange(1, most + 1)
    count, _ = graph.split(graph.indexer(blank, blank, None, most, 1, "blocks", length), 1, most)
    past = graph.add_to_streams(count, most, residual=layer.constant((0.5 - stretches).tolist(), x))
    heights = np.diff(1 + beta * np.log(stretches), prepend=0)
    return graph.sum_streams(graph.sigmoid(past, _STEEPNESS), 1, layer.constant(heights.tolist(), x))
