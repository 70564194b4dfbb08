"""Grouped-query attention."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ktransformers.graph.ops import Rope, Value
from ktransformers.models.blocks.decoder import Decoder, Layer
from ktransformers.models.blocks.rope import rope


@dataclass
class Attention:
    model: Decoder
    interleaved_rope: bool = False
    turned_share: float = 1.0  # of a head, unless the config says
    qk_norm: Literal["head", "whole"] | None = None
    gated: bool = False  # each head's queries are followed by logits that gate its result
    sinks: bool = False
    softmax_scale: float | None = None

    def __post_init__(self) -> None:
        config = self.model.config
        self._heads = config.count("num_attention_heads")
        self._kv_heads = config.count("num_key_value_heads", self._heads)
        if self._heads % self._kv_heads:
            raise config.wrong("num_key_value_heads", f"a divisor of the {self._heads} attention heads")
        self._width = config.count("head_dim", self.model.hidden // self._heads)

    def __call__(self, layer: Layer, x: Value, window: int | None = None, scale: float = 1.0) -> Value:
        graph, width = layer.graph, self._width
        normed = layer.norm("attn_norm", x)
        q, kv = self._heads * width * (1 + self.gated), self._kv_heads * width
        if layer.find("attn_qkv.weight"):
            (fused,) = layer.project("attention_qkv", normed, attn_qkv=q + 2 * kv)
            queries, keys, values = graph.split(fused, q, kv, kv)
        else:
            queries, keys, values = layer.project("attention_qkv", normed, attn_q=q, attn_k=kv, attn_v=kv)
        if self.gated:
            queries, logits = graph.split(queries, width, width)
        if self.qk_norm:
            each = width if self.qk_norm == "head" else None
            queries, keys = layer.norm("attn_q_norm", queries, each), layer.norm("attn_k_norm", keys, each)
        sinks = layer.take("attn_sinks.weight", self._heads) if self.sinks else None
        mixed = graph.attention(
            queries, keys, values, width, self.softmax_scale or width**-0.5, self._rope, window, sinks
        )
        if self.gated:
            mixed = graph.gate(mixed, logits)
        mixed, x = layer.for_output(mixed, x)
        return layer.add("attention_output", "attn_output", mixed, x, scale)

    @cached_property
    def _rope(self) -> Rope:
        """Not before a weight has shown that the width is real, since the table is as large as the width says."""
        config = self.model.config
        turned = config.count(
            "rotary_dim", int(self._width * config.number("partial_rotary_factor", self.turned_share))
        )
        if turned > self._width:
            raise config.wrong("rotary_dim", f"at most the width of a head, {self._width}")
        return rope(self.model.checkpoint, turned, self.interleaved_rope)


def window_of(layer: Layer, slides: bool) -> int | None:
    """`slides` is the family's rule for this layer, for a config that has no list of layer types."""
    config = layer.model.config
    kind = config.layer_type(layer.number, "sliding_attention" if slides else "full_attention", "sliding_attention")
    return config.count("sliding_window") if kind == "sliding_attention" else None
