"""DeepSeek's latent attention. Only a latent is cached, from which each head's keys and values follow."""

from functools import cached_property

from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import heads_of, transposed
from ktransformers.graph.ops import Rope, Value
from ktransformers.models.blocks.decoder import Decoder, Layer
from ktransformers.models.blocks.rope import rope, yarn_gain

_INNER_EPSILON = 1e-6  # the two inner norms ignore rms_norm_eps


class LatentAttention:
    def __init__(self, model: Decoder) -> None:
        self._model, config = model, model.config
        self._heads, self._rank = config.count("num_attention_heads"), config.count("kv_lora_rank")
        self._plain, self._turned = config.count("qk_nope_head_dim"), config.count("qk_rope_head_dim")
        self._value_width, self._query_rank = config.count("v_head_dim"), config.count("q_lora_rank", 0, least=0)
        self._scale = yarn_gain(config, "mscale_all_dim") ** 2 * (self._plain + self._turned) ** -0.5

    def __call__(self, layer: Layer, x: Value) -> Value:
        graph, normed = layer.graph, layer.norm("attn_norm", x)
        q, kv = self._heads * (self._plain + self._turned), self._rank + self._turned
        if self._query_rank:
            small, compressed = layer.project("attention_qkv", normed, attn_q_a=self._query_rank, attn_kv_a_mqa=kv)
            (queries,) = layer.project(
                "attention_q", layer.norm("attn_q_a_norm", small, epsilon=_INNER_EPSILON), attn_q_b=q
            )
        else:
            queries, compressed = layer.project("attention_qkv", normed, attn_q=q, attn_kv_a_mqa=kv)
        queries, rope_queries = graph.split(queries, self._plain, self._turned)
        latents, rope_keys = graph.split(compressed, self._rank, self._turned)
        latents = layer.norm("attn_kv_a_norm", latents, epsilon=_INNER_EPSILON)
        matrices = self._head_matrices(layer)
        mixed = graph.latent_attention(queries, rope_queries, latents, rope_keys, *matrices, self._scale, self._rope)
        mixed, x = layer.for_output(mixed, x)
        return layer.add("attention_output", "attn_output", mixed, x)

    def _head_matrices(self, layer: Layer) -> tuple[Tensor, Tensor]:
        """llama.cpp now parts kv_b, and turns its first part. ik_llama.cpp may keep both forms, and stacks no heads."""
        heads, rank, plain, width = self._heads, self._rank, self._plain, self._value_width
        if layer.find("attn_kv_b.weight") or not layer.find("attn_k_b.weight"):
            whole = layer.take("attn_kv_b.weight", heads * (plain + width), rank)
            if not layer.find("attn_k_b.weight"):
                keys = heads_of(whole, f"{whole.name} (keys)", heads, 0, plain)
                return transposed(keys), heads_of(whole, f"{whole.name} (values)", heads, plain, width)

        def by_head(name: str, rows: int, columns: int) -> Tensor:
            if (found := layer.find(name)) and len(found.shape) == 2:
                return heads_of(layer.take(name, heads * rows, columns), found.name, heads, 0, rows)
            return layer.take(name, heads, rows, columns)

        return by_head("attn_k_b.weight", rank, plain), by_head("attn_v_b.weight", width, rank)

    @cached_property
    def _rope(self) -> Rope:
        return rope(self._model.checkpoint, self._turned, self._model.config.flag("rope_interleave", True))
