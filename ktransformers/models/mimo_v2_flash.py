"""The text side of MiMo-V2: mostly short windows with sinks, values narrower than keys, and sigmoid-chosen experts."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.graph.ops import Graph, Value
from ktransformers.models.blocks.attention import Attention, window_of
from ktransformers.models.blocks.decoder import Decoder, Layer
from ktransformers.models.blocks.feed_forward import deepseek_experts, is_dense, mlp
from ktransformers.models.blocks.mtp import Mtp


def build(checkpoint: Checkpoint) -> Graph:
    model, config = Decoder(checkpoint, epsilon=1e-5), checkpoint.config
    kv_heads, value_dim = config.count("num_key_value_heads"), config.count("v_head_dim")
    near = config.changed(
        num_key_value_heads=config.count("swa_num_key_value_heads", 2 * kv_heads),
        rope_theta=config.number("swa_rope_theta", 1e4),
    ).with_rope_of("sliding_attention")
    sliding = Attention(model, sinks=config.flag("add_swa_attention_sink_bias", True), value_dim=value_dim, config=near)
    far = config.with_rope_of("full_attention")
    full = Attention(model, sinks=config.flag("add_full_attention_sink_bias"), value_dim=value_dim, config=far)
    experts, scale = deepseek_experts(model, "sigmoid", group_top_k=2), config.number("attention_value_scale", 1.0)

    def mtp_layer(layer: Layer, x: Value) -> Value:
        return mlp(layer, sliding(layer, x, config.count("sliding_window"), scale))

    x = model.embed()
    for layer in model.layers():
        window = window_of(layer, slides=layer.number > 0 and (layer.number + 1) % 6 > 0)
        x = (sliding if window else full)(layer, x, window, scale)
        x = mlp(layer, x) if is_dense(layer) else experts(layer, x)
    return model.head(x, mtp=Mtp(mtp_layer, states=x))
