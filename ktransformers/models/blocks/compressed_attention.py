"""DeepSeek-V4's attention: all heads share one vector as key and value. A token sees a short window, and further back
only entries that each stand for several tokens."""

from dataclasses import dataclass, replace
from functools import cached_property

from ktransformers.checkpoint.views import heads_of
from ktransformers.graph.ops import Rope, Value
from ktransformers.models.blocks.decoder import Decoder, Layer
from ktransformers.models.blocks.indexer import at_first_token, fitting
from ktransformers.models.blocks.rope import rope

_INDEXED_RATIO = 4
_RATES = {"sliding_attention": 0, "compressed_sparse_attention": _INDEXED_RATIO, "heavily_compressed_attention": 128}


@dataclass
class _Entries:
    rows: Value | None = None
    ratio: int = 1
    selection: Value | None = None


class CompressedAttention:
    """Each layer compresses for itself. Those with short entries (CSA) select some, and the others (HCA) read all."""

    _NORMS_QUERIES = True

    def __init__(self, model: Decoder) -> None:
        self._model, self._config, config = model, model.config, model.config
        self._heads, self._dim = config.count("num_attention_heads"), config.count("head_dim")
        self._groups = config.count("o_groups")
        if self._heads * self._dim % self._groups:
            raise config.wrong("o_groups", "a divisor of the heads")
        if config.count("num_key_value_heads", 1) != 1:
            raise config.wrong("num_key_value_heads", "1")

    def branch(self, layer: Layer, x: Value) -> Value:
        graph, config, dim, ratio = layer.graph, self._config, self._dim, self._ratio(layer)
        small, keys = layer.project("attention_qkv", x, attn_q_a=config.count("q_lora_rank"), attn_kv=dim)
        small = layer.norm("attn_q_a_norm", small)
        (queries,) = layer.project("attention_q", small, attn_q_b=self._heads * dim)
        if self._NORMS_QUERIES:
            queries = self._model.unweighted_norm("attn_q_norm", queries, dim)
        own = self._far_rope if ratio else self._near_rope
        queries, keys = (_rotate(layer, each, dim, own) for each in (queries, layer.norm("attn_kv_a_norm", keys)))
        far = self._entries(layer, x, small, ratio) if ratio else _Entries()
        window, sinks = config.count("sliding_window"), layer.take("attn_sinks.weight", self._heads)
        mixed = graph.sparse_attention(
            queries, keys, None, dim, dim**-0.5, far.selection, window, far.rows, far.ratio, sinks
        )
        # The values were rotated with the keys, so the result is rotated back.
        mixed = _rotate(layer, mixed, dim, replace(own, frequencies=tuple(-each for each in own.frequencies)))
        rank, columns = config.count("o_lora_rank"), mixed.dim // self._groups
        if (found := layer.find("attn_output_a.weight")) and len(found.shape) == 3:
            by_group = layer.take("attn_output_a.weight", self._groups, rank, columns)
        else:
            whole = layer.take("attn_output_a.weight", self._groups * rank, columns)
            by_group = heads_of(whole, whole.name, self._groups, 0, rank)
        small = graph.grouped_linear("attention_output", layer.for_output(mixed), by_group)
        return layer.add("attention_output", "attn_output_b", small, None)

    def _ratio(self, layer: Layer) -> int:
        config = self._config
        if layer.is_mtp:
            return 0
        if config.values.get("layer_types") is None or config.values.get("compress_ratios") is not None:
            return config.counts("compress_ratios", self._model.num_layers)[layer.number]
        kind = config.for_layer("layer_types", layer.number, *_RATES)
        return _RATES[kind] and config.part("compress_rates").count(kind, _RATES[kind])

    def _entries(self, layer: Layer, x: Value, query_latents: Value, ratio: int) -> _Entries:
        is_indexed = ratio == _INDEXED_RATIO
        rows = self._at_entries(layer, self._compress(layer, "attn_compressor", x, self._dim, ratio, is_indexed), ratio)
        if not is_indexed:
            return _Entries(rows, ratio)
        keys = self._compress(layer, "indexer_compressor", x, self._config.count("index_head_dim"), ratio, True)
        queries, weights = self._index_queries(layer, x, query_latents)
        top_k = self._config.count("index_topk")
        return _Entries(
            rows, ratio, layer.graph.indexer(queries, self._at_entries(layer, keys, ratio), weights, top_k, ratio)
        )

    def _compress(self, layer: Layer, name: str, x: Value, dim: int, ratio: int, overlaps: bool) -> Value:
        width = dim * (1 + overlaps)
        values, logits = layer.project("compressor", x, **{f"{name}_kv": width, f"{name}_gate": width})
        bias = layer.take(f"{name}_ape.weight", ratio, width)
        return layer.norm(f"{name}_norm", layer.graph.compress(values, ratio, logits, bias, overlaps))

    def _index_queries(self, layer: Layer, x: Value, query_latents: Value) -> tuple[Value, Value]:
        heads, dim = self._config.count("index_n_heads"), self._config.count("index_head_dim")
        (queries,) = layer.project("indexer_q", query_latents, **{"indexer.attn_q_b": heads * dim})
        (weights,) = layer.project("indexer_k", x, **{"indexer.proj": heads})
        return _rotate(layer, queries, dim, fitting(self._config, self._far_rope)), weights

    def _at_entries(self, layer: Layer, x: Value, ratio: int) -> Value:
        return _rotate(layer, x, x.dim, at_first_token(self._far_rope, ratio))

    @cached_property
    def _near_rope(self) -> Rope:
        """Only the layers with entries stretch their context."""
        return self._rope("main", rope_type="default")

    @cached_property
    def _far_rope(self) -> Rope:
        return self._rope(
            "compress", rope_theta=self._config.number("compress_rope_theta", 160000.0), attention_factor=1.0
        )

    def _rope(self, kind: str, **usual: object) -> Rope:
        config = self._config.changed(**usual).with_rope_of(kind)
        rotary_dim = config.count("qk_rope_head_dim", int(self._dim * config.number("partial_rotary_factor", 1 / 8)))
        if rotary_dim > self._dim:
            raise config.wrong("qk_rope_head_dim", f"at most head_dim, {self._dim}")
        return rope(self._model.checkpoint, rotary_dim, True, config)


class SharedCompressedAttention(CompressedAttention):
    """V4.1: a few layers make entries, a few more make selections, and the others use the latest of each."""

    _NORMS_QUERIES = False

    def __init__(self, model: Decoder) -> None:
        super().__init__(model)
        self._latest = _Entries()
        self._index_keys: Value | None = None
        self._candidates: Value | None = None

    def _entries(self, layer: Layer, x: Value, query_latents: Value, ratio: int) -> _Entries:
        if layer.number in self._config.counts("kv_source_layer_ids"):
            self._make_entries(layer, x, ratio)
        if not self._index_keys or self._latest.ratio != ratio:
            raise self._config.wrong("kv_source_layer_ids", f"a list with a source for layer {layer.number}")
        if layer.number in self._config.counts("index_source_layer_ids"):
            self._select(layer, *self._index_queries(layer, x, query_latents), self._index_keys)
        if not self._latest.selection:
            raise self._config.wrong("index_source_layer_ids", f"a list with a source for layer {layer.number}")
        return self._latest

    def _make_entries(self, layer: Layer, x: Value, ratio: int) -> None:
        if 32 % ratio or (self._candidates and ratio != self._latest.ratio):
            raise self._config.wrong(
                "compress_ratios", "divisors of 32, which stay the same after the candidates' layer"
            )
        if ratio == 1:
            (latents,) = layer.project("compressor", x, attn_compressor_kv=self._dim)
        else:
            values, logits = layer.project(
                "compressor", x, attn_compressor_kv=self._dim, attn_compressor_gate=self._dim
            )
            latents = layer.graph.compress(values, ratio, logits)
        latents = layer.norm("attn_compressor_norm", latents)
        (keys,) = layer.project("indexer_k", latents, **{"indexer.attn_k": self._config.count("index_head_dim")})
        self._index_keys = self._at_entries(layer, layer.norm("indexer.k_norm", keys), ratio)
        self._latest = _Entries(self._at_entries(layer, latents, ratio), ratio)

    def _select(self, layer: Layer, queries: Value, weights: Value, keys: Value) -> None:
        """One layer also selects blocks of entries, and the later ones select only within those."""
        config, ratio = self._config, self._latest.ratio
        size, top_k = config.count("candidate_block_size", 1, least=0) or 1, config.count("index_topk")
        self._latest.selection = layer.graph.indexer(
            queries, keys, weights, top_k, ratio, "entries", size, self._candidates
        )
        if layer.number == config.values.get("candidate_source_layer_id"):
            blocks = config.count("candidate_topk_blocks")
            self._candidates = layer.graph.indexer(queries, keys, weights, blocks, ratio, "blocks", size)


def _rotate(layer: Layer, x: Value, dim: int, rope: Rope) -> Value:
    """The last columns of each head."""
    return layer.graph.rotate(x, dim, rope, dim - 2 * len(rope.frequencies))
