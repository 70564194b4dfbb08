"""The text side of Mistral Small 4: MLA whose queries grow with their position, and experts that a softmax chooses."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import deepseek_experts, is_dense, mlp
from ktransformers.models.blocks.mla import Mla
from ktransformers.models.blocks.temperature import query_scales


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint)
    attention, experts = Mla(model), deepseek_experts(model, "softmax", group_top_k=2)
    x, scales = model.embed(), None
    for layer in model.layers():
        if layer.number == 0 and model.config.values.get("llama_4_scaling_beta"):
            scales = query_scales(layer, x)
        x = attention.branch(layer, layer.norm("attn_norm", x), x, scales)
        x = mlp(layer, x) if is_dense(layer) else experts(layer, x)
    return model.head(x)
