"""Llama, and the many dense models with its shape, such as SmolLM2."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.errors import ModelError
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks import Blocks


def build(checkpoint: Checkpoint) -> Graph:
    if checkpoint.config.values.get("num_local_experts"):  # GGUF files call Mixtral llama
        raise ModelError(f"{checkpoint.path} is a Mixtral model, which this release does not run. Use a dense llama.")
    # Conversion to GGUF reorders the rows of Q and K, so that the rotation pairs neighbours.
    blocks = Blocks(checkpoint, interleaved_rope=checkpoint.metadata is not None)
    x = blocks.embed()
    for layer in blocks.layers:
        x = blocks.attention(layer, x, softmax_scale=blocks.head_width**-0.5)
        x = blocks.mlp(layer, x)
    return blocks.head(x)
