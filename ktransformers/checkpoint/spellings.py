"""Settings that a publisher's config.json spells in a way of its own, under the keys that the families read."""

from collections.abc import Callable, Mapping
from typing import Any

_Values = Mapping[str, Any]
_SPARSE_KEYS = {
    "sparse_num_index_heads": "index_n_heads",
    "sparse_index_dim": "index_head_dim",
    "sparse_block_size": "index_block_size",
    "sparse_topk_blocks": "index_topk_blocks",
    "sparse_local_block": "index_local_blocks",
}


def _kinds(key: str, flags: object, off: str, on: str) -> dict[str, Any]:
    """What is no list passes as it is, for the family to refuse."""
    if flags is None:
        return {}
    return {key: [on if flag else off for flag in flags] if isinstance(flags, list) else flags}


def _mimo(values: _Values) -> dict[str, Any]:
    own = _kinds("layer_types", values.get("hybrid_layer_pattern"), "full_attention", "sliding_attention")
    own |= _kinds("mlp_layer_types", values.get("moe_layer_freq"), "dense", "sparse")
    if "layernorm_epsilon" in values:
        own["rms_norm_eps"] = values["layernorm_epsilon"]
    if isinstance(earlier := values.get("sliding_window_size"), int):  # which does not count the token itself
        own["sliding_window"] = earlier + 1
    return own


def _minimax_m3(values: _Values) -> dict[str, Any]:
    """Its intermediate_size is an expert's, and the family has its activation built in."""
    sparse = given if isinstance(given := values.get("sparse_attention_config"), dict) else {}
    own = {_SPARSE_KEYS.get(key) or str(key): value for key, value in sparse.items()}
    own |= _kinds("layer_types", sparse.get("sparse_attention_freq"), "full_attention", "indexed_attention")
    own |= _kinds("mlp_layer_types", values.get("moe_layer_freq"), "dense", "sparse")
    own |= {"hidden_act": "silu"} if values.get("hidden_act") == "swigluoai" else {}
    sizes = {"moe_intermediate_size": "intermediate_size", "intermediate_size": "dense_intermediate_size"}
    return own | {ours: values.get(theirs) for ours, theirs in sizes.items()}


def _qwen4(values: _Values) -> dict[str, Any]:
    """N-grams end at the text model's EOS, which need not be the one that ends an answer."""
    text = values.get("text_config")
    eos = (text if isinstance(text, dict) and "eos_token_id" in text else values).get("eos_token_id")
    return {"ple_eos_token_id": eos[0] if isinstance(eos, list) and eos else eos}


SPELLINGS: dict[str, Callable[[_Values], dict[str, Any]]] = {
    "mimo_v2_flash": _mimo,
    "minimax_m3_vl": _minimax_m3,
    "qwen4_exp": _qwen4,
}
