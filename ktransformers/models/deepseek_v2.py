"""DeepSeek-V2, V2-Lite and Coder-V2: MLA, and experts that a softmax chooses, perhaps by group."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import deepseek_experts, is_dense, mlp
from ktransformers.models.blocks.mla import Mla


def build(checkpoint: Checkpoint) -> Graph:
    model, config = Decoder(checkpoint), checkpoint.config
    if (method := config.text("topk_method", "greedy")) not in ("greedy", "group_limited_greedy"):
        raise config.wrong("topk_method", "greedy or group_limited_greedy")
    attention, experts = (
        Mla(model),
        deepseek_experts(model, "softmax", group_top_k=int(method != "greedy")),
    )
    x = model.embed()
    for layer in model.layers():
        x = attention(layer, x)
        x = mlp(layer, x) if is_dense(layer) else experts(layer, x)
    return model.head(x)
