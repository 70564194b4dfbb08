"""Settings that a publisher's config.json spells in a way of its own, under the keys that the families read."""

from collections.abc import Callable, Mapping
from typing import Any

_Values = Mapping[str, Any]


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


SPELLINGS: dict[str, Callable[[_Values], dict[str, Any]]] = {"mimo_v2_flash": _mimo}
