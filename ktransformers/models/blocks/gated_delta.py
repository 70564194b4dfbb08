"""Linear attention by the gated delta rule, which keeps a recurrent state in place of a KV cache."""

import numpy as np

from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import concatenated, derived
from ktransformers.graph.ops import DeltaRule, Value
from ktransformers.models.blocks.decoder import Decoder, Layer


class GatedDelta:
    """Qwen's Gated DeltaNet."""

    def __init__(self, model: Decoder, tiled: bool = False) -> None:
        self._model, self._tiled, config = model, tiled, model.config
        self._key_heads, self._heads = config.count("linear_num_key_heads"), config.count("linear_num_value_heads")
        self._key_dim, self._value_dim = config.count("linear_key_head_dim"), config.count("linear_value_head_dim")
        if self._heads % self._key_heads:
            raise config.wrong("linear_num_key_heads", f"a divisor of the {self._heads} value heads")
        if self._key_dim % 4:
            raise config.wrong("linear_key_head_dim", "a multiple of 4")

    def __call__(self, layer: Layer, x: Value) -> Value:
        return self.branch(layer, layer.norm("attn_norm", x), x)

    def branch(self, layer: Layer, x: Value, stream: Value | None = None) -> Value:
        graph, heads, config = layer.graph, self._heads, self._model.config
        queries, keys, values, gates, betas, dts = self._project(layer, x)
        convolution = layer.take("ssm_conv1d.weight", 2 * keys.dim + values.dim, config.count("linear_conv_kernel_dim"))
        rule = DeltaRule(
            self._key_heads, self._tiled, convolution, _rates(layer, heads), layer.take("ssm_dt.bias", heads)
        )
        normed = _norm(layer, graph.gated_delta(queries, keys, values, betas, dts, rule), self._value_dim)
        if (kind := config.text("output_gate_type", "silu")) not in ("silu", "swish", "sigmoid"):
            raise config.wrong("output_gate_type", "silu or sigmoid")
        return layer.add_attention(
            "ssm_out", graph.gate(normed, gates) if kind == "sigmoid" else graph.glu(gates, normed), stream
        )

    def _project(self, layer: Layer, x: Value) -> tuple[Value, ...]:
        """Files fuse the six projections in several ways. ssm_in and ssm_ba go key head by key head."""
        graph, group = layer.graph, self._heads // self._key_heads
        keys, values = self._key_heads * self._key_dim, self._heads * self._value_dim
        if layer.find("ssm_in.weight"):
            (fused,) = layer.project("attention_qkv", x, ssm_in=2 * keys + 2 * values)
            large = graph.split(fused, self._key_dim, self._key_dim, group * self._value_dim, group * self._value_dim)
        else:
            fused, gates = layer.project("attention_qkv", x, attn_qkv=2 * keys + values, attn_gate=values)
            large = (*graph.split(fused, keys, keys, values), gates)
        if layer.find("ssm_ba.weight"):
            (fused,) = layer.project("delta_rates", x, ssm_ba=2 * self._heads)
            return *large, *graph.split(fused, group, group)
        return *large, *layer.project("delta_rates", x, ssm_beta=self._heads, ssm_alpha=self._heads)


def kda(layer: Layer, x: Value) -> Value:
    """The branch of Kimi's delta attention (KDA), in which each row of a head's state decays at its own rate."""
    graph, config = layer.graph, layer.model.config
    heads, dim = config.count("linear_num_heads"), config.count("linear_head_dim")
    if dim % 4:
        raise config.wrong("linear_head_dim", "a multiple of 4")
    width, taps = heads * dim, config.count("linear_conv_kernel_dim")
    queries, keys, values = layer.project("attention_qkv", x, attn_q=width, attn_k=width, attn_v=width)
    betas, forgetting, gating = layer.project("delta_rates", x, ssm_beta=heads, ssm_f_a=dim, ssm_g_a=dim)
    (dts,), (gates,) = (
        layer.project("delta_rates", forgetting, ssm_f_b=width),
        layer.project("delta_rates", gating, ssm_g_b=width),
    )
    if layer.find("ssm_conv1d.weight"):
        convolution = layer.take("ssm_conv1d.weight", 3 * width, taps)
    else:
        convolution = concatenated([layer.take(f"ssm_conv1d_{part}.weight", width, taps) for part in "qkv"])
    bound = config.values.get("linear_lower_bound")
    if bound is not None and (not isinstance(bound, int | float) or not -1e38 < bound < 0):
        raise config.wrong("linear_lower_bound", "a negative number")
    rule = DeltaRule(heads, False, convolution, _rates(layer, heads), layer.take("ssm_dt.bias", width), bound or 0.0)
    normed = _norm(layer, graph.gated_delta(queries, keys, values, betas, dts, rule), dim)
    return layer.add_attention("attn_output", graph.gate(normed, gates), None)


def is_linear(layer: Layer) -> bool:
    config = layer.model.config
    usual = "linear_attention" if (layer.number + 1) % config.count("full_attention_interval", 4) else "full_attention"
    kinds = "linear_attention", "indexed_attention", "deepseek_sparse_attention"
    return config.layer_type(layer.number, usual, *kinds) == "linear_attention"


def _rates(layer: Layer, heads: int) -> Tensor:
    if layer.find("ssm_a"):
        return layer.take("ssm_a", heads)
    return derived(layer.take("ssm_a_log", heads), lambda logs: -np.exp(logs))


def _norm(layer: Layer, x: Value, dim: int) -> Value:
    """Unlike Qwen's other norms, this one's weight is no offset."""
    return layer.graph.rms_norm(x, layer.take("ssm_norm.weight", dim), layer.model.epsilon, "ssm_norm")
