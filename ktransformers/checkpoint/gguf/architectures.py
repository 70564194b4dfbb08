"""The settings that a GGUF of some families gives in a way of its own."""

from collections.abc import Callable, Collection
from typing import Any

from ktransformers.checkpoint.config import Config
from ktransformers.errors import ModelError

_MAX_LAYERS = 4096  # so that a damaged count takes no memory

_Keys = Callable[[str], Any]  # reads one of the architecture's keys


def _gpt_oss(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    """The last layer of each period has no window."""
    period, theta = own("attention.sliding_window_pattern"), own("rope.freq_base_swa")
    if theta not in (None, config.values.get("rope_theta")):
        raise ModelError(
            f"{config.source} gives its sliding-window layers a RoPE base of their own, which this release does not "
            "run. Use a model with one base for all layers."
        )
    if not isinstance(period, int):
        return {}
    layers = range(min(config.count("num_hidden_layers"), _MAX_LAYERS))
    return {
        "layer_types": ["full_attention" if period and (n + 1) % period == 0 else "sliding_attention" for n in layers]
    }


def _sliding_layers(config: Config) -> list[bool]:
    layers = range(min(config.count("num_hidden_layers"), _MAX_LAYERS))
    return [
        config.for_layer("layer_types", n, "sliding_attention", "full_attention") != "full_attention" for n in layers
    ]


def _of_layer(config: Config, key: str, layer: int) -> int:
    return config.counts(key, layer + 1)[layer] if isinstance(config.values.get(key), list) else config.count(key)


def _gemma4(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    """The usual keys describe full attention, and some sizes are lists with one for each layer."""
    layers = range(len(slides := _sliding_layers(config)))
    full = max((n for n in layers if not slides[n]), default=0)
    first_full = min((n for n in layers if not slides[n]), default=0)
    sliding_rope = {"rope_theta": own("rope.freq_base_swa"), "rotary_dim": own("rope.dimension_count_swa")}
    kv_heads, full_kv_heads = (_of_layer(config, "num_key_value_heads", n) for n in (slides.index(any(slides)), full))
    has_values = any(f"blk.{first_full}.attn_{part}.weight" in tensors for part in ("v", "qkv"))
    return {
        "head_dim": own("attention.key_length_swa"),
        "per_layer_config": {"full": {"head_dim": config.count("head_dim"), "num_key_value_heads": full_kv_heads}},
        "num_key_value_heads": kv_heads,
        "attention_k_eq_v": not has_values,
        "intermediate_size": _of_layer(config, "intermediate_size", 0),
        "use_double_wide_mlp": isinstance(config.values.get("intermediate_size"), list),
        "enable_moe_block": "blk.0.ffn_gate_inp.weight" in tensors,
        "sliding_attention": sliding_rope | {"gguf_rope_divisors": False},
    }


def _glm_moe_dsa(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    """The first files of GLM-5.2 do not say which layers share a selection. Its context tells it from GLM-5."""
    return (
        {"index_topk_freq": 4, "index_skip_topk_offset": 3} if config.count("max_position_embeddings") >= 2**20 else {}
    )


def _glm5_next(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    """Its layers of linear attention have no KV heads."""
    kv_heads = own("attention.head_count_kv")
    kv_heads = (
        kv_heads if isinstance(kv_heads, list) else [kv_heads] * min(config.count("num_hidden_layers"), _MAX_LAYERS)
    )
    types = ["full_attention" if count else "linear_attention" for count in kv_heads]
    return {"layer_types": types, "linear_num_heads": config.count("num_attention_heads")}


def _mimo(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    """Only its tensors show which layers have sinks, and which have experts."""
    slides = _sliding_layers(config)
    sliding, full = slides.index(any(slides)), slides.index(all(slides))
    return {
        "num_key_value_heads": _of_layer(config, "num_key_value_heads", full),
        "swa_num_key_value_heads": _of_layer(config, "num_key_value_heads", sliding),
        "swa_rope_theta": own("rope.freq_base_swa"),
        "add_swa_attention_sink_bias": f"blk.{sliding}.attn_sinks.weight" in tensors,
        "add_full_attention_sink_bias": f"blk.{full}.attn_sinks.weight" in tensors,
        "mlp_layer_types": [
            "sparse" if f"blk.{n}.ffn_gate_inp.weight" in tensors else "dense" for n in range(len(slides))
        ],
    }


def _minimax_m3(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    """The first files do not list the layers with an indexer, which are those with experts."""
    layers, dense = (
        range(min(config.count("num_hidden_layers"), _MAX_LAYERS)),
        config.count("first_k_dense_replace", 0, least=0),
    )
    flags = listed if isinstance(listed := own("attention.indexer.types"), list) else [n >= dense for n in layers]
    return {"layer_types": ["indexed_attention" if flag else "full_attention" for flag in flags]}


def _mistral4(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    """llama.cpp's converter leaves the attention temperature out. Mistral Small 4 is known by its sizes."""
    sizes = [config.values.get(key) for key in ("num_hidden_layers", "hidden_size", "num_local_experts")]
    return (
        {"llama_4_scaling_beta": 0.1} if sizes == [36, 4096, 128] and own("attention.temperature_scale") is None else {}
    )


def _qwen4_exp(config: Config, own: _Keys, tensors: Collection[str]) -> dict[str, Any]:
    layers = config.counts("engram_layer_ids", default=[])
    if not (block := max(config.counts("compress_ratios", 1))):
        raise ModelError(
            f"{config.source} does not say how many tokens its indexer pools: llama.cpp's converter loses that with "
            "some releases of transformers. Convert it again with the packages in llama.cpp's requirements.txt."
        )
    return {"index_kpool": block, "ple_layer_ids": [layer + 1 for layer in layers]}


OWN_SETTINGS = {
    "gemma4": _gemma4,
    "glm5_next": _glm5_next,
    "glm_moe_dsa": _glm_moe_dsa,
    "gpt_oss": _gpt_oss,
    "mimo_v2_flash": _mimo,
    "minimax_m3_vl": _minimax_m3,
    "mistral4": _mistral4,
    "qwen4_exp": _qwen4_exp,
}
