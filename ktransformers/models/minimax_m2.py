"""MiniMax-M2: one norm over all heads of the queries and of the keys, and experts that biased sigmoids choose."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import Experts


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint)
    attention, experts = Attention(model, qk_norm="whole"), Experts(model, "sigmoid")
    x = model.embed()
    for layer in model.layers():
        x = experts(layer, attention(layer, x))
    return model.head(x)
