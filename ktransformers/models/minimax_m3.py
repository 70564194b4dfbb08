"""The text side of MiniMax-M3: sparse attention in which each KV head selects blocks, and gpt-oss's clamped SwiGLU."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Activation, Graph
from ktransformers.models.blocks.attention import Attention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import Experts, is_dense, mlp_branch
from ktransformers.models.blocks.indexer import minimax_indexer


def build(checkpoint: Checkpoint) -> Graph:
    model, config = Decoder(checkpoint, norms_are_offsets=not checkpoint.converted), checkpoint.config
    if not config.flag("use_gemma_norm", True):
        raise config.wrong("use_gemma_norm", "true")
    full, sparse = Attention(model, qk_norm="head"), Attention(model, qk_norm="head", indexer=minimax_indexer)
    activation = Activation(config.number("swiglu_alpha", 1.702), limit=config.number("swiglu_limit", 7.0), offset=1)
    shared = config.count("shared_intermediate_size", config.count("n_shared_experts", 1) * config.expert_width)
    scale = config.number("routed_scaling_factor", 1.0)
    experts = Experts(model, "sigmoid", scale=scale, shared_size=shared, activation=activation)
    x = model.embed()
    for layer in model.layers():
        is_sparse = config.layer_type(layer.number, "full_attention", "indexed_attention") == "indexed_attention"
        x = (sparse if is_sparse else full)(layer, x)
        x = mlp_branch(layer, layer.norm("ffn_norm", x), x, activation) if is_dense(layer) else experts(layer, x)
    return model.head(x)
