"""MiMo's FP8 attention weights, which were quantized in shards, one for each KV head of its full attention.

A shard has its rows of Q, K and V one after another, and its blocks of scales run across the borders between them.
MiMo-V2.5 stores the shards as they are. V2-Flash has three matrices, and a block that two share is with the first.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.scaled import ScaledTensor
from ktransformers.checkpoint.tensor import FileTensor, Tensor
from ktransformers.checkpoint.views import concatenated, derived, runs_of
from ktransformers.errors import ModelError
from ktransformers.quant_types import PANEL_ROWS

_BLOCK = 128


def take_sharded_qkv(left: dict[str, FileTensor], config: Config) -> Iterator[Tensor]:
    """Yields ordinary projections, and takes what they are made from out of `left`."""
    for name, codes in list(left.items()):
        scales = left.get(f"{name}_scale_inv")
        if not scales or codes.type != "F8_E4M3" or len(codes.shape) != 2:
            continue
        if name.endswith(".qkv_proj.weight"):
            yield from _fused(left.pop(name), left.pop(scales.name), config)
        elif name.endswith(".k_proj.weight") and scales.matrix_shape[0] > _blocks(codes.shape[0]):
            values = name.replace(".k_proj.", ".v_proj.")
            if values in left and f"{values}_scale_inv" in left:
                yield from _apart(config, *map(left.pop, (name, scales.name, values, f"{values}_scale_inv")))


def _fused(codes: FileTensor, scales: FileTensor, config: Config) -> Iterator[Tensor]:
    shards, key_dim, value_dim = map(config.count, ("num_key_value_heads", "head_dim", "v_head_dim"))
    queries, period = config.count("num_attention_heads") // shards * key_dim, codes.shape[0] // shards
    kv_heads = (period - queries) // (key_dim + value_dim)
    sizes = queries, kv_heads * key_dim, kv_heads * value_dim
    _check(codes, sum(sizes) if min(sizes) > 0 else 0, scales, _blocks(period), shards)
    blocks, first = np.arange(scales.shape[0]).reshape(shards, -1), 0
    for part, size in zip("qkv", sizes, strict=True):
        own = runs_of(codes, codes.name.replace(".qkv_proj.", f".{part}_proj."), first, size, period)
        yield _scaled(own, scales, blocks, first)
        first += size


def _apart(
    config: Config, keys: FileTensor, key_scales: FileTensor, values: FileTensor, value_scales: FileTensor
) -> Iterator[Tensor]:
    """A shard's queries end with a block, so they need nothing."""
    shards = config.count("num_key_value_heads")
    key_rows, value_rows = keys.shape[0] // shards, values.matrix_shape[0] // shards
    _check(keys, key_rows, key_scales, _blocks(key_rows), shards)
    _check(values, value_rows, value_scales, _blocks(key_rows + value_rows) - _blocks(key_rows), shards, keys.shape[1])
    scales = concatenated([key_scales, value_scales])
    blocks = np.hstack([own.reshape(shards, -1) for own in np.split(np.arange(scales.shape[0]), key_scales.shape[:1])])
    yield _scaled(keys, scales, blocks, 0)
    yield _scaled(values, scales, blocks, key_rows)


def _scaled(codes: Tensor, scales: Tensor, blocks: NDArray[np.integer], first: int) -> Tensor:
    """`blocks` has each shard's rows of the scales, and these codes begin at row `first` of a shard."""
    rows = codes.shape[0] // len(blocks)
    height = math.gcd(first, rows, _BLOCK)
    order = blocks[:, np.arange(first, first + rows, height) // _BLOCK].ravel()
    own = derived(scales, partial(np.take, indices=order, axis=0), (len(order), scales.shape[1]))
    return ScaledTensor(
        codes.name, "FP8_ROWS" if height % PANEL_ROWS else "FP8", codes.shape, codes, own, (height, _BLOCK)
    )


def _check(codes: FileTensor, rows: int, scales: FileTensor, blocks: int, shards: int, columns: int = 0) -> None:
    columns = columns or codes.shape[1]
    fits = codes.shape == (shards * rows, columns) and scales.shape == (shards * blocks, _blocks(columns))
    if not (rows and fits and codes.type == "F8_E4M3"):
        raise ModelError(
            f"{codes.name} is {list(codes.shape)} with the scales {list(scales.shape)}, which are not the {shards} "
            "shards that its config calls for. Use the publisher's files, or a GGUF."
        )


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)
