"""A model's hyperparameters, under the names of config.json whichever format they came from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ktransformers.errors import ModelError

# config.json's name, and the GGUF key that follows the architecture's name.
_GGUF_KEYS = {
    "vocab_size": "vocab_size",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "rope_theta": "rope.freq_base",
    "rotary_dim": "rope.dimension_count",
    "rope_type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}


@dataclass(frozen=True)
class Config:
    source: str
    values: Mapping[str, Any]
    spelling: Mapping[str, str] = field(default_factory=dict)  # what the source calls a key, for messages

    @classmethod
    def from_json(cls, source: str, document: Mapping[str, Any]) -> "Config":
        values = dict(document)
        # The rotary settings have had two homes. Here they stand beside the other keys.
        for key in ("rope_scaling", "rope_parameters"):
            rope = document.get(key) or {}
            if not isinstance(rope, dict):
                raise ModelError(f"{key} in {source} must be an object, not {rope!r}. Correct it.")
            values |= {"rope_type" if name == "type" else name: value for name, value in rope.items()}
        return cls(source, values)

    @classmethod
    def from_gguf(cls, source: str, metadata: Mapping[str, Any]) -> "Config":
        architecture = metadata.get("general.architecture")
        spelling = {name: f"{architecture}.{key}" for name, key in _GGUF_KEYS.items()}
        spelling["model_type"] = "general.architecture"
        values = {name: metadata.get(key) for name, key in spelling.items()}
        values["factor"] = values["factor"] or metadata.get(f"{architecture}.rope.scale_linear")
        if values["rope_type"] is None and values["factor"]:
            values["rope_type"] = "linear"
        if values["vocab_size"] is None and isinstance(tokens := metadata.get("tokenizer.ggml.tokens"), list):
            values["vocab_size"] = len(tokens)
        values["tie_word_embeddings"] = True  # unless the file has an output matrix
        return cls(source, values, spelling)

    def count(self, key: str, default: int | None = None) -> int:
        value = self._get(key, default)
        if isinstance(value, bool) or not isinstance(value, int) or value <= 0:
            raise self.wrong(key, "a positive integer")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self._get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
            raise self.wrong(key, "a positive number")
        return float(value)

    def text(self, key: str, default: str | None = None) -> str:
        value = self._get(key, default)
        if not isinstance(value, str):
            raise self.wrong(key, "a string")
        return value

    def wrong(self, key: str, expected: str) -> ModelError:
        value = self.values.get(key)
        found = "missing" if value is None else f"{value!r:.80}"
        return ModelError(
            f"{self.spelling.get(key, key)} in {self.source} is {found}, but must be {expected}. "
            "Correct it, or download the file again."
        )

    def _get(self, key: str, default: object) -> object:
        value = self.values.get(key)
        return default if value is None else value
