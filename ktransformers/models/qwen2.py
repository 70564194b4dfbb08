"""Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention, window_of
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import mlp


def build(checkpoint: Checkpoint) -> Graph:
    model, config = Decoder(checkpoint), checkpoint.config
    attention = Attention(model)
    x = model.embed()
    for layer in model.layers():
        slides = config.flag("use_sliding_window") and layer.number >= config.count("max_window_layers", 28, least=0)
        x = mlp(layer, attention(layer, x, window_of(layer, slides)))
    return model.head(x)
