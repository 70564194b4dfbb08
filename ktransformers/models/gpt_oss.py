"""gpt-oss: attention sinks, a sliding window in every other layer, and experts with biases and a clamped SwiGLU."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Activation, Graph
from ktransformers.models.blocks.attention import Attention, window_of
from ktransformers.models.blocks.decoder import Decoder
from ktransformers.models.blocks.feed_forward import Experts


def build(checkpoint: Checkpoint) -> Graph:
    model, config = Decoder(checkpoint, epsilon=1e-5), checkpoint.config
    attention = Attention(model, sinks=True)
    alpha, limit = config.number("swiglu_alpha", 1.702), config.number("swiglu_limit", 7.0)
    experts = Experts(model, activation=Activation(alpha, limit=limit, offset=1))
    x = model.embed()
    for layer in model.layers():
        x = experts(layer, attention(layer, x, window_of(layer, slides=layer.number % 2 == 0)))
    return model.head(x)
