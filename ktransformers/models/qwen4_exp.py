"""The text side of Qwen3.8-Flash-Next: Qwen3.5 with sparse attention, several streams and n-gram embeddings."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.attention import Attention
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import qwen_experts
from ktransformers.models.blocks.gated_delta import GatedDelta, is_linear
from ktransformers.models.blocks.indexer import qwen_indexer
from ktransformers.models.blocks.mtp import Mtp
from ktransformers.models.blocks.ngrams import add_ple
from ktransformers.models.blocks.streams import GatedStreams


def build(checkpoint: Checkpoint) -> Graph:
    model = Decoder(checkpoint, norms_are_offsets=not checkpoint.converted)
    attention = Attention(model, qk_norm="head", gated=True, indexer=qwen_indexer)
    delta, streams = GatedDelta(model, tiled=checkpoint.converted), GatedStreams(model)
    experts = qwen_experts(model, normalize=True, shared=True)
    x = model.embed()
    for layer in model.layers():
        x = streams.attend(
            layer, add_ple(layer, streams.start(layer, x)), (delta if is_linear(layer) else attention).branch
        )
        x = streams.feed_forward(layer, x, experts.branch)
    mtp = Mtp(
        lambda layer, x: streams.feed_forward(layer, streams.attend(layer, x, attention.branch), experts.branch),
        states=x,
        before_head=streams.merged_in_mtp,
    )
    return model.head(streams.merged(x), is_normed=True, mtp=mtp)
