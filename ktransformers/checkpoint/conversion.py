"""How llama.cpp's conversion to GGUF has moved the weights that transformers and its adapters know."""

import re

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.checkpoint import Checkpoint

_PAIRS_NEIGHBOURS = ("granitemoe", "llama", "mixtral")
_TURNED = re.compile(r"blk\.\d+\.attn_([qk])\.(weight|bias)")
_REARRANGES_LINEAR_ATTENTION = ("qwen3_next", "qwen3_5_moe")

USE_SAFETENSORS = "Give the model's safetensors version, and the GGUF as --experts."


def original_rows(checkpoint: Checkpoint, name: str, count: int) -> NDArray[np.int64] | None:
    """For each of a tensor's rows, which one it was. None if they have not moved."""
    config, turned = checkpoint.config, _TURNED.fullmatch(name)
    if not (checkpoint.converted and turned and config.text("model_type") in _PAIRS_NEIGHBOURS):
        return None
    heads = config.count("num_attention_heads")
    heads = config.count("num_key_value_heads", heads) if turned[1] == "k" else heads
    return np.arange(count, dtype=np.int64).reshape(heads, 2, -1).swapaxes(1, 2).ravel()


def has_rearranged_linear_attention(checkpoint: Checkpoint) -> bool:
    return checkpoint.converted and checkpoint.config.text("model_type") in _REARRANGES_LINEAR_ATTENTION
