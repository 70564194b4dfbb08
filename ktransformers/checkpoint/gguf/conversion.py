"""Undoes the permutations and offsets that llama.cpp's converter applies to transformers' weights."""

import re

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.tensor import Tensor

_PERMUTES_FOR_ROPE = ("granitemoe", "llama", "mixtral")
_ROPE_PROJECTION = re.compile(r"blk\.\d+\.attn_([qk])\.(weight|bias)")
_BY_VALUE_HEAD = re.compile(r"blk\.\d+\.(attn_qkv|attn_gate|ssm_(?:alpha|beta|conv1d|dt|out))\.(?:weight|bias)")
_TILES_VALUE_HEADS = ("qwen3_5", "qwen3_5_moe", "qwen4_exp")
_REARRANGES_LINEAR_ATTENTION = ("qwen3_next", *_TILES_VALUE_HEADS)
_OFFSETS_NORMS = (*_REARRANGES_LINEAR_ATTENTION, "minimax_m3_vl")

USE_SAFETENSORS = "Give the model's safetensors version, and the GGUF as --experts."


def original_rows(checkpoint: Checkpoint, name: str, count: int) -> NDArray[np.int64] | None:
    """The original index of each row of a Q or K projection that was permuted for RoPE, or else None."""
    config, projection = checkpoint.config, _ROPE_PROJECTION.fullmatch(name)
    if not (checkpoint.converted and projection and config.text("model_type") in _PERMUTES_FOR_ROPE):
        return None
    heads = config.count("num_attention_heads")
    heads = config.count("num_key_value_heads", heads) if projection[1] == "k" else heads
    return np.arange(count, dtype=np.int64).reshape(heads, 2, -1).swapaxes(1, 2).ravel()


def has_rearranged_linear_attention(checkpoint: Checkpoint) -> bool:
    return checkpoint.converted and checkpoint.config.text("model_type") in _REARRANGES_LINEAR_ATTENTION


def _original_value_heads(
    checkpoint: Checkpoint, name: str, shape: tuple[int, int]
) -> tuple[int, NDArray[np.int64]] | None:
    """The axis along which Qwen3.5's value heads have moved, and for each place on it, which one it was."""
    config, moved = checkpoint.config, _BY_VALUE_HEAD.fullmatch(name)
    if not (checkpoint.converted and moved and config.text("model_type") in _TILES_VALUE_HEADS):
        return None
    key_heads, heads = config.count("linear_num_key_heads"), config.count("linear_num_value_heads")
    axis = int(moved[1] in ("ssm_out", "ssm_dt"))
    first = 2 * key_heads * config.count("linear_key_head_dim") if moved[1] in ("attn_qkv", "ssm_conv1d") else 0
    if heads % key_heads or first >= shape[axis] or (shape[axis] - first) % heads:
        return None  # the family refuses such a file
    order = np.arange(shape[axis], dtype=np.int64)
    order[first:] = order[first:].reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1).ravel()
    return axis, order


def norm_offset(checkpoint: Checkpoint, name: str) -> float:
    """These families multiply by 1 + a norm's weight, and a GGUF holds the sum."""
    is_offset = (name.endswith("norm.weight") or ".ple_norm_" in name) and not name.endswith("ssm_norm.weight")
    return float(is_offset and checkpoint.converted and checkpoint.config.text("model_type") in _OFFSETS_NORMS)


def read_original_rows(checkpoint: Checkpoint, name: str, tensor: Tensor, run: range) -> NDArray[np.float32]:
    """Some rows with the order and the values that they have in transformers."""
    shape, wanted = tensor.matrix_shape, np.array(run)
    axis, order = _original_value_heads(checkpoint, name, shape) or (int(len(tensor.shape) == 1), None)
    if order is None:
        order = original_rows(checkpoint, name, shape[axis])
    if order is not None and axis == 0:
        wanted = np.argsort(order)[wanted]
    values = _rows(tensor, wanted) - np.float32(norm_offset(checkpoint, name))
    return values[:, np.argsort(order)] if order is not None and axis == 1 else values


def _rows(tensor: Tensor, wanted: NDArray[np.int64]) -> NDArray[np.float32]:
    rows_per_expert = tensor.stack_shape[1]
    starts = np.flatnonzero((np.diff(wanted) != 1) | (wanted[1:] % rows_per_expert == 0)) + 1
    return np.concatenate(
        [tensor.row_floats(*divmod(int(run[0]), rows_per_expert), len(run)) for run in np.split(wanted, starts)]
    )
