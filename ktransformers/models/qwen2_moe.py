"""Qwen1.5-MoE and Qwen2-MoE: routed experts, beside a shared one with a gate of its own."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention, window_of
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import is_qwen_dense, mlp, qwen_experts


def build(checkpoint: Checkpoint) -> Graph:
    model, config = Decoder(checkpoint), checkpoint.config
    attention, experts = Attention(model), qwen_experts(model, normalize=False, shared=True)
    x = model.embed()
    for layer in model.layers():
        early = config.flag("use_sliding_window") and layer.number < config.count("max_window_layers", 28, least=0)
        x = attention(layer, x, window_of(layer, slides=early and layer.number % 2 == 0))
        x = mlp(layer, x) if is_qwen_dense(layer) else experts(layer, x)
    return model.head(x)
