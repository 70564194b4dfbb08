"""Models of any size from a config alone. A weight is invented when a family asks for it, and made only if read."""

import functools
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.models import FAMILIES as BUILDERS
from support.families import EVERY_FAMILY, SMALL
from support.hollow import DEEPSEEK_V3

VOCABULARY = 275
_TABLE = "per_layer_token_embd.weight"
_NGRAMS = {
    "ple_layer_multipliers": [3**n for n in range(20, 26)],
    "ple_head_vocab_sizes": [11, 13, 17, 19] * 2,
    "ple_head_offsets": [0, 11, 24, 41, 60, 71, 84, 101],
    "eos_token_id": 1,
}
_BIASED = {"qwen2": r"attn_[qkv]\.", "qwen2_moe": r"attn_[qkv]\.", "glm4_moe": r"attn_[qkv]\.", "gpt_oss": "blk"}


@dataclass(frozen=True, eq=False)
class Invented(Tensor):
    is_sharp: bool = False  # a norm of queries or keys, in attention with no scale of its own
    parts = ()

    @functools.cached_property
    def made(self):
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        if self.type == "I32":  # each token's experts
            chosen = random.random((self.shape[0], 16)).argsort()[:, : self.shape[1]].astype(np.int32, order="C")
            return MemoryWeight(self.name, self.type, self.shape, chosen.view(np.uint8))
        if len(self.shape) > 1:
            rms = 0.3 if self.name.endswith("bias") else 1.3 * self.shape[-1] ** -0.5
            return MemoryWeight.random(self.name, self.type, self.shape, random, rms)
        low, high = (
            (0.2, 0.6)
            if self.is_sharp
            else (0.5, 1.5)
            if re.search("norm|scale", self.name)
            else (-5, 0)
            if "a_log" in self.name
            else (-0.5, 0.5)
        )
        return MemoryWeight.of(self.name, random.uniform(low, high, self.shape))

    def rows(self, expert, first, count, mapped=False):
        return self.made.rows(expert, first, count)


class _Inventor(Checkpoint):
    def take(self, name, *shape):
        is_matrix = len(shape) > 1 and name.endswith("weight") and not re.search("gate_inp|conv1d", name)
        type = "I32" if "tid2eid" in name else self.type_of(name, shape) if is_matrix else "F32"
        is_sharp = self.config.text("model_type") == "gemma4" and bool(re.search("attn_[qk]_norm", name))
        return self.tensors.setdefault(name, Invented(name, type, shape, is_sharp))

    def take_if_present(self, name, *shape):
        biased = _BIASED.get(self.config.text("model_type"))
        return self.take(name, *shape) if biased and re.search(biased, name) else None


def invent(config, type_of=lambda name, shape: "F32"):
    """N-gram tables are invented as a GGUF has them."""
    tensors, has_ngrams = {}, "ple_layer_ids" in config or "engram_layer_ids" in config
    if has_ngrams:
        config = (
            config
            | _NGRAMS
            | ({"engram_token_map": [n // 2 for n in range(VOCABULARY)]} if "engram_layer_ids" in config else {})
        )
        tensors[_TABLE] = Invented(_TABLE, "F32", (120, 32))
    checkpoint = _Inventor(Path(), None, Config.from_json("invented", config), tensors, converted=has_ngrams)
    checkpoint.type_of = type_of
    return BUILDERS[config["model_type"]](checkpoint)


def invent_tiny(family, **options):
    extra = {"linear_conv_kernel_dim": 4, "vocab_size": VOCABULARY, "model_type": family}
    return invent(SMALL | extra | EVERY_FAMILY[family] | options.pop("config", {}), **options)


def q4_k_m(layers):
    """llama.cpp's rule: Q4_K, with Q6_K for the head and for half of the values and down projections."""

    def type_of(name, shape):
        layer = int(found[1]) if (found := re.match(r"blk\.(\d+)", name)) else -1
        favoured = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
        return "Q6_K" if name == "output.weight" or (favoured and re.search(r"attn_v\.|ffn_down", name)) else "Q4_K"

    return type_of


PUBLISHED = {
    "R1": DEEPSEEK_V3,
    "Qwen3-235B": {
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "hidden_size": 4096,
        "moe_intermediate_size": 1536,
        "num_hidden_layers": 94,
        "num_attention_heads": 64,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "max_position_embeddings": 40960,
    },
    "Qwen3-30B": {
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "max_position_embeddings": 262144,
    },
    "Qwen2-7B": {
        "model_type": "qwen2",
        "vocab_size": 152064,
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
    },
}
