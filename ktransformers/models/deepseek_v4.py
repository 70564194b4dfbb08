"""DeepSeek-V4: attention to a window and to compressed entries, and several residual streams."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.compressed_attention import CompressedAttention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import clamped_swiglu, deepseek_experts
from ktransformers.models.blocks.mtp import Mtp, head_norm
from ktransformers.models.blocks.streams import Mhc


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint)
    attention, streams = CompressedAttention(model), Mhc(model)
    experts = deepseek_experts(model, "sqrtsoftplus", 0, clamped_swiglu(checkpoint.config))
    x = model.embed()
    for layer in model.layers():
        x = streams.attend(layer, streams.start(layer, x), attention.branch)
        x = streams.feed_forward(layer, x, experts.branch)
    mtp = Mtp(
        lambda layer, x: streams.feed_forward(layer, streams.attend(layer, x, attention.branch), experts.branch),
        states=x,
        before_head=lambda layer, x: head_norm(layer, streams.merged_in_mtp(layer, x)),
    )
    return model.head(streams.merged(x), mtp=mtp)
