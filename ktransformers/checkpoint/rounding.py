"""Whether two copies of some weights differ by no more than their formats round."""

import math

import numpy as np
from numpy.typing import NDArray

from ktransformers.quant_types import FLOAT_TYPES, block_of

_FLOAT_STEP = 2**-8 + 2**-10  # of BF16, after one of F16
_SMALLEST = 2**-23  # F16 has nothing finer
_BLOCK = 32
_UNRELATED = 0.8  # a relative distance that only ternary types reach by rounding
_UNDERFLOW = 2**-14  # what a weight may lose where its block's float16 scale is subnormal


def within_rounding(first: NDArray[np.float32], second: NDArray[np.float32], *types: str) -> NDArray[np.bool_]:
    """For each row. Floats are compared one by one, since the small ones show a change that the large ones hide."""
    if all(type in FLOAT_TYPES for type in types):
        return np.asarray((abs(first - second) <= _FLOAT_STEP * np.maximum(abs(first), abs(second)) + _SMALLEST).all(1))
    sizes = np.linalg.norm(first, axis=1)
    sizes = np.maximum(sizes, sizes.mean() / 10)  # an unused token's row is so small that its scale underflows
    return np.asarray(np.linalg.norm(first - second, axis=1) <= sum(map(_max_relative_error, types)) * sizes)


def mostly_within_rounding(first: NDArray[np.float32], second: NDArray[np.float32], *types: str) -> bool:
    """For a large sample, in which some quantized blocks may be far off."""
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return True  # damage is no fine-tune, and has its own diagnosis
    if all(type in FLOAT_TYPES for type in types):
        return bool(within_rounding(first, second, *types).all())
    # Outliers spoil some blocks, but the median block stays within half of the largest error. One scale for 128
    # columns may also stand for that of a whole row, which is far coarser.
    limit = sum(_max_relative_error(type) / (1 if type in ("INT4_G128", "INT4_Z128") else 2) for type in types)
    limit = limit if any(type.startswith(("TQ", "Q2_0")) for type in types) else min(limit, _UNRELATED)
    block_size = math.gcd(first.size, _BLOCK)
    ours, theirs = (values.reshape(-1, block_size).astype(np.float64) for values in (first, second))
    distances, *sizes = (np.linalg.norm(blocks, axis=1) for blocks in (ours - theirs, ours, theirs))
    return bool(np.median(distances - limit * np.maximum(*sizes)) <= _UNDERFLOW * block_size**0.5)


def _max_relative_error(type: str) -> float:
    """Relative to a row's length. It is about four times the usual error, which each bit halves."""
    if type in FLOAT_TYPES:
        return _FLOAT_STEP
    columns, size = block_of(type)
    bits = 7 if type.startswith("FP8") else 8 * size / columns  # FP8 spends bits on its exponent
    return float(8 * 2**-bits)
