"""Indexers, which select the tokens that sparse attention reads."""

from dataclasses import replace

from ktransformers.checkpoint.config import Config
from ktransformers.graph.ops import Rope, Value
from ktransformers.models.blocks.decoder import Decoder, Layer

_EPSILON = 1e-6  # of the keys' LayerNorm


class Indexer:
    """DeepSeek's lightning indexer (DSA). If it `pools`, it scores groups of tokens, as in GLM-5.3."""

    def __init__(self, model: Decoder, interleaved_rope: bool = False, pools: bool = False) -> None:
        self._config, self._interleaved_rope, self._pools = model.config, interleaved_rope, pools
        self._heads, self._dim = self._config.count("index_n_heads"), self._config.count("index_head_dim")
        self._latest: Value | None = None

    def __call__(self, layer: Layer, x: Value, query_latents: Value, rope: Rope) -> Value:
        if not self._is_shared(layer):
            self._latest = self._select(layer, x, query_latents, replace(rope, interleaved=self._interleaved_rope))
        elif self._latest:
            layer.ignore("indexer")
        else:
            raise self._config.wrong("indexer_types", "full for the first layer that has an indexer")
        return self._latest

    def _is_shared(self, layer: Layer) -> bool:
        config, number = self._config, layer.number
        if layer.is_mtp:  # which runs apart
            return False
        if config.values.get("indexer_types") is not None:
            return config.for_layer("indexer_types", number, "full", "shared") == "shared"
        if config.values.get("index_topk_pattern") is not None:
            return config.for_layer("index_topk_pattern", number, "F", "S", "full", "shared") in ("S", "shared")
        since_first = max(number + 1 - config.count("index_skip_topk_offset", 2, least=0), 0)
        return since_first % max(1, config.count("index_topk_freq", 1, least=0)) > 0

    def _select(self, layer: Layer, x: Value, query_latents: Value, rope: Rope) -> Value:
        graph, dim = layer.graph, self._dim
        (queries,) = layer.project("indexer_q", query_latents, **{"indexer.attn_q_b": self._heads * dim})
        rows = {"indexer.attn_k": dim, "indexer.proj": self._heads} | (
            {"indexer_compressor_gate": dim} if self._pools else {}
        )
        keys, weights, *logits = layer.project("indexer_k", x, **rows)
        weight, bias = (layer.take(f"indexer.k_norm.{part}", dim) for part in ("weight", "bias"))
        keys = graph.layer_norm(keys, weight, bias, _EPSILON)
        if rope.frequencies:
            queries, keys = (graph.rotate(each, dim, fitting(self._config, rope)) for each in (queries, keys))
        if not self._pools:
            return graph.indexer(queries, keys, weights, self._config.count("index_topk"))
        groups, size = _groups(self._config)
        keys = graph.compress(keys, size, logits[0], layer.take("indexer_compressor_ape.weight", size, dim))
        return graph.indexer(queries, keys, weights, groups, size, "tokens")


def qwen_indexer(layer: Layer, x: Value, rope: Rope) -> list[Value]:
    """Qwen's sparse attention (QSA) scores the mean key of each group of tokens."""
    graph, config = layer.graph, layer.model.config
    heads, dim, (groups, size) = config.count("index_n_heads"), config.count("index_head_dim"), _groups(config)
    if layer.find("indexer.qk_proj.weight"):
        (fused,) = layer.project("indexer_k", x, **{"indexer.qk_proj": (heads + 1) * dim})
        queries, keys = graph.split(fused, heads * dim, dim)
    else:
        queries, keys = layer.project("indexer_k", x, **{"indexer.q_proj": heads * dim, "indexer.k_proj": dim})
    queries = graph.rotate(layer.norm("indexer.q_norm", queries, dim), dim, fitting(config, rope))
    keys = graph.rotate(layer.norm("indexer.k_norm", graph.compress(keys, size)), dim, at_first_token(rope, size))
    return [graph.indexer(queries, keys, None, groups, size, "tokens")]


def minimax_indexer(layer: Layer, x: Value, rope: Rope) -> list[Value]:
    """In MiniMax's sparse attention (MSA), each KV head selects blocks of tokens, by the best score in each."""
    graph, config = layer.graph, layer.model.config
    heads, dim = config.count("index_n_heads"), config.count("index_head_dim")
    size, blocks = config.count("index_block_size"), config.count("index_topk_blocks")
    only = {
        "index_n_heads": config.count("num_key_value_heads"),
        "index_local_blocks": 1,
        "sparse_init_block": 0,
        "sparse_score_type": "max",
    }
    for key, value in only.items():
        if config.values.get(key, value) != value:
            raise config.wrong(key, str(value))
    if size * blocks > config.count("max_position_embeddings"):
        raise config.wrong("index_topk_blocks", f"few enough that blocks of {size} tokens fit in the context")
    queries, keys = layer.project("indexer_k", x, **{"indexer.q_proj": heads * dim, "indexer.k_proj": dim})
    queries = graph.rotate(layer.norm("indexer.q_norm", queries, dim), dim, fitting(config, rope))
    keys = graph.rotate(layer.norm("indexer.k_norm", keys), dim, rope)
    signs, selections = layer.constant((1, -1), x), []
    for query in graph.split(queries, *[dim] * heads):
        # Its score has no ReLU, so it is relu(s) - relu(-s). The second op lists all tokens of the selected blocks.
        scoring = graph.add_to_streams(query, 2, signs), keys, signs
        best = graph.indexer(*scoring, blocks, 1, "blocks", size)
        selections.append(graph.indexer(*scoring, blocks * size, 1, "entries", size, best))
    return selections


def at_first_token(rope: Rope, ratio: int) -> Rope:
    """An entry has the position of the first of its tokens, and its row is that of the last."""
    return replace(rope, shift=1 - ratio)


def fitting(config: Config, rope: Rope) -> Rope:
    if 2 * len(rope.frequencies) > config.count("index_head_dim"):
        raise config.wrong("index_head_dim", f"at least RoPE's {2 * len(rope.frequencies)} columns")
    return rope


def _groups(config: Config) -> tuple[int, int]:
    """How many are selected, and the tokens in each."""
    size = config.count("index_kpool")
    if 32 % size:
        raise config.wrong("index_kpool", "a divisor of 32")
    if config.count("index_topk") % size:
        raise config.wrong("index_topk", f"a multiple of the {size} tokens in a group")
    if not config.flag("index_kpool_always_select_tail", True):
        raise config.wrong("index_kpool_always_select_tail", "true")
    return config.count("index_topk") // size, size
