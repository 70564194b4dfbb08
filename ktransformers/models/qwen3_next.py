"""Qwen3-Next: mostly linear attention, with gated full attention in every few layers."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import is_qwen_dense, mlp, qwen_experts
from ktransformers.models.blocks.gated_delta import GatedDelta, is_linear
from ktransformers.models.blocks.mtp import Mtp


def build(checkpoint: Checkpoint) -> Graph:
    # Conversion to GGUF adds the 1 to the norms' weights.
    model = Decoder(checkpoint, norms_are_offsets=not checkpoint.converted)
    attention, delta = Attention(model, partial_rotary_factor=0.25, qk_norm="head", gated=True), GatedDelta(model)
    experts = qwen_experts(model, normalize=True, shared=True)
    x = model.embed()
    for layer in model.layers():
        x = delta(layer, x) if is_linear(layer) else attention(layer, x)
        x = mlp(layer, x) if is_qwen_dense(layer) else experts(layer, x)
    return model.head(x, mtp=Mtp(lambda layer, x: experts(layer, attention(layer, x))))
