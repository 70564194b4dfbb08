"""Qwen3's mixtures of experts, and Qwen3-Coder."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention, window_of
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import is_qwen_dense, mlp, qwen_experts


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint)
    attention, experts = Attention(model, qk_norm="head"), qwen_experts(model, normalize=False, shared=False)
    x = model.embed()
    for layer in model.layers():
        x = attention(layer, x, window_of(layer, slides=checkpoint.config.flag("use_sliding_window")))
        x = mlp(layer, x) if is_qwen_dense(layer) else experts(layer, x)
    return model.head(x)
