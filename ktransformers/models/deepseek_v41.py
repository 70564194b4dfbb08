"""The text side of DeepSeek-V4.1: V4 with entries and selections that layers share, and with n-gram embeddings."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.compressed_attention import SharedCompressedAttention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import clamped_swiglu, deepseek_experts
from ktransformers.models.blocks.ngrams import add_engram
from ktransformers.models.blocks.streams import Mhc


def build(checkpoint: Checkpoint) -> Graph:
    model, config = Decoder(checkpoint), checkpoint.config
    if config.number("gate_temp", 1.0) != 1:
        raise config.wrong("gate_temp", "1")
    attention, streams = SharedCompressedAttention(model), Mhc(model, lagged=True)
    experts = deepseek_experts(model, "sqrtsoftplus", 0, clamped_swiglu(config))
    experts.normalize &= config.count("num_experts_per_tok") > 1
    x = model.embed()
    for layer in model.layers():
        x = streams.attend(layer, add_engram(layer, streams.start(layer, x)), attention.branch)
        x = streams.feed_forward(layer, x, experts.branch)
    return model.head(streams.merged(x))
