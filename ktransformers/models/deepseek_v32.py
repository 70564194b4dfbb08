"""DeepSeek-V3.2: DeepSeek-V3, with an indexer that selects the tokens that MLA reads."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import deepseek_experts, is_dense, mlp
from ktransformers.models.blocks.indexer import Indexer
from ktransformers.models.blocks.mla import Mla
from ktransformers.models.blocks.mtp import Mtp


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint)
    attention, experts = Mla(model, Indexer(model)), deepseek_experts(model, "sigmoid", group_top_k=2)
    x = model.embed()
    for layer in model.layers():
        x = attention(layer, x)
        x = mlp(layer, x) if is_dense(layer) else experts(layer, x)
    return model.head(x, mtp=Mtp(lambda layer, x: experts(layer, attention(layer, x))))
