"""The text side of GLM-5.3-Flash: mostly KDA, some layers of sparse MLA without RoPE, and several residual streams."""

from functools import partial

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import clamped_swiglu, deepseek_experts, is_dense, mlp_branch
from ktransformers.models.blocks.gated_delta import is_linear, kda
from ktransformers.models.blocks.indexer import Indexer
from ktransformers.models.blocks.mla import Mla
from ktransformers.models.blocks.mtp import Mtp
from ktransformers.models.blocks.streams import Mhc


def build(checkpoint: Checkpoint) -> Graph:
    model, activation = Decoder(checkpoint, epsilon=1e-5), clamped_swiglu(checkpoint.config)
    attention, streams = Mla(model, Indexer(model, pools=True), inner_epsilon=model.epsilon), Mhc(model)
    mlp, experts = partial(mlp_branch, activation=activation), deepseek_experts(model, "sigmoid", 2, activation)
    x = model.embed()
    for layer in model.layers():
        x = streams.attend(layer, streams.start(layer, x), kda if is_linear(layer) else attention.branch)
        x = streams.feed_forward(layer, x, mlp if is_dense(layer) else experts.branch)
    mtp = Mtp(lambda layer, x: experts(layer, attention(layer, x)))  # which has only one stream
    return model.head(model.graph.sum_streams(x, model.hidden_size), mtp=mtp)
