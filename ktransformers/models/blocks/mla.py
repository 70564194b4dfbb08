"""DeepSeek's multi-head latent attention (MLA). The KV cache holds one latent, which gives every head's K and V."""

from functools import cached_property

from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import heads_of, transposed
from ktransformers.graph.ops import Rope, Value
from ktransformers.models.blocks.decoder import Decoder, Layer
from ktransformers.models.blocks.indexer import Indexer
from ktransformers.models.blocks.rope import rope, yarn_gain


class Mla:
    def __init__(self, model: Decoder, indexer: Indexer | None = None, inner_epsilon: float = 1e-6) -> None:
        """In most families, the two inner norms ignore rms_norm_eps."""
        self._model, self._indexer, self._epsilon, config = model, indexer, inner_epsilon, model.config
        self._heads, self._kv_lora_rank = config.count("num_attention_heads"), config.count("kv_lora_rank")
        self._nope_dim, self._rope_dim = config.count("qk_nope_head_dim"), config.count("qk_rope_head_dim", least=0)
        self._value_dim = config.count("v_head_dim")
        self._q_lora_rank = config.count("q_lora_rank") if indexer else config.count("q_lora_rank", 0, least=0)
        self._scale = yarn_gain(config, "mscale_all_dim") ** 2 * (self._nope_dim + self._rope_dim) ** -0.5

    def __call__(self, layer: Layer, x: Value) -> Value:
        return self.branch(layer, layer.norm("attn_norm", x), x)

    def branch(self, layer: Layer, x: Value, stream: Value | None = None, query_scales: Value | None = None) -> Value:
        graph, selection, rope_queries, rope_keys = layer.graph, None, None, None
        q, kv = self._heads * (self._nope_dim + self._rope_dim), self._kv_lora_rank + self._rope_dim
        if self._q_lora_rank:
            small, latents = layer.project("attention_qkv", x, attn_q_a=self._q_lora_rank, attn_kv_a_mqa=kv)
            small = layer.norm("attn_q_a_norm", small, epsilon=self._epsilon)
            (queries,) = layer.project("attention_q", small, attn_q_b=q)
            selection = self._indexer(layer, x, small, self._rope) if self._indexer else None
        else:
            queries, latents = layer.project("attention_qkv", x, attn_q=q, attn_kv_a_mqa=kv)
        if query_scales:
            queries = graph.add_to_streams(queries, 1, query_scales)
        if self._rope_dim:
            queries, rope_queries = graph.split(queries, self._nope_dim, self._rope_dim)
            latents, rope_keys = graph.split(latents, self._kv_lora_rank, self._rope_dim)
        latents = layer.norm("attn_kv_a_norm", latents, epsilon=self._epsilon)
        matrices = self._head_matrices(layer)
        mixed = graph.mla(queries, rope_queries, latents, rope_keys, *matrices, self._scale, self._rope, selection)
        return layer.add_attention("attn_output", mixed, stream)

    def _head_matrices(self, layer: Layer) -> tuple[Tensor, Tensor]:
        """llama.cpp splits kv_b and transposes k_b. ik_llama.cpp may keep both forms, and stores them as 2D."""
        heads, kv_lora_rank, nope_dim, value_dim = self._heads, self._kv_lora_rank, self._nope_dim, self._value_dim
        if layer.find("attn_kv_b.weight") or not layer.find("attn_k_b.weight"):
            whole = layer.take("attn_kv_b.weight", heads * (nope_dim + value_dim), kv_lora_rank)
            if not layer.find("attn_k_b.weight"):
                keys = heads_of(whole, f"{whole.name} (keys)", heads, 0, nope_dim)
                return transposed(keys), heads_of(whole, f"{whole.name} (values)", heads, nope_dim, value_dim)

        def by_head(name: str, rows: int, columns: int) -> Tensor:
            if (found := layer.find(name)) and len(found.shape) == 2:
                return heads_of(layer.take(name, heads * rows, columns), found.name, heads, 0, rows)
            return layer.take(name, heads, rows, columns)

        return by_head("attn_k_b.weight", kv_lora_rank, nope_dim), by_head("attn_v_b.weight", value_dim, kv_lora_rank)

    @cached_property
    def _rope(self) -> Rope:
        return rope(self._model.checkpoint, self._rope_dim, self._model.config.flag("rope_interleave", True))
