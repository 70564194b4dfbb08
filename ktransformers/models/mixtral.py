"""Mixtral: Llama's attention, perhaps in a window, and routed experts."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import Experts


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint, epsilon=1e-5)
    attention, experts = Attention(model, interleaved_rope=checkpoint.converted), Experts(model)
    window = checkpoint.config.count("sliding_window", 0, least=0) or None
    x = model.embed()
    for layer in model.layers():
        x = experts(layer, attention(layer, x, window))
    return model.head(x)
