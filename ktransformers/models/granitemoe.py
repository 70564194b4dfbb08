"""IBM Granite's mixture of experts: Llama's attention, routed experts, and four constant multipliers."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks import Blocks


def build(checkpoint: Checkpoint) -> Graph:
    config = checkpoint.config
    residual_multiplier = config.number("residual_multiplier", 1.0)
    # As for Llama, conversion to GGUF makes the rotation pair neighbours.
    blocks = Blocks(checkpoint, interleaved_rope=checkpoint.metadata is not None)
    x = blocks.embed(scale=config.number("embedding_multiplier", 1.0))
    for layer in blocks.layers:
        x = blocks.attention(layer, x, config.number("attention_multiplier"), scale=residual_multiplier)
        x = blocks.experts(layer, x, scale=residual_multiplier)
    return blocks.head(x, scale=1 / config.number("logits_scaling", 1.0))
