"""GLM-4.5 to 4.7: DeepSeek-V3's experts, with GQA that applies RoPE to half of each head."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import deepseek_experts, is_dense, mlp
from ktransformers.models.blocks.mtp import Mtp


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint, epsilon=1e-5)
    normed = checkpoint.config.flag("use_qk_norm", "blk.0.attn_q_norm.weight" in checkpoint)  # a GGUF has no such key
    attention = Attention(model, partial_rotary_factor=0.5, qk_norm="head" if normed else None)
    experts = deepseek_experts(model, "sigmoid", group_top_k=2)
    x = model.embed()
    for layer in model.layers():
        x = attention(layer, x)
        x = mlp(layer, x) if is_dense(layer) else experts(layer, x)
    return model.head(x, mtp=Mtp(lambda layer, x: experts(layer, attention(layer, x))))
