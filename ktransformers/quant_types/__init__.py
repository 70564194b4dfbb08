"""Rows of a matrix as a file has them, and the numbers that they stand for."""

import math
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from ktransformers.quant_types.iqk import IQK_COLUMNS, IQK_TYPES, dequantize_iqk

FLOAT_TYPES = ("F32", "F16", "BF16")
# By their numbers in a file. The last two are newer than the gguf package.
GGML_TYPES = {int(type): type.name for type in gguf.GGMLQuantizationType} | {42: "Q2_0", 43: "F8_E4M3"}
GGML_TYPES |= {type.number: name for name, type in IQK_TYPES.items()}
# The formats that keep scales in a second tensor. Each has its block's columns and bytes.
SCALED_TYPES = {
    "FP8": (1, 1),  # the rows of a panel share their scales
    "FP8_ROWS": (1, 1),
    "FP8_MX": (1, 1),  # a power of two for each 32 columns
    "MXFP4_PAIRS": (32, 16),
    "NVFP4_PAIRS": (64, 32),
    "NVFP4_SCALED": (64, 36),  # GGML's NVFP4, times a scale for the matrix
    "INT4_BF16": (32, 16),
    "INT4_F16": (32, 16),
    "INT4_F32": (32, 16),
    "INT4_G128": (128, 64),
    **{f"INT4_Z{columns}": (columns, columns // 2) for columns in (32, 64, 128)},  # see with_zero_points
}
PANEL_ROWS = 16
# The element types of safetensors that GGML lacks. They hold codes and scales, or belong to parts that do not run.
_ELEMENT_BYTES = {"BOOL": 1, "U8": 1, "F8_E4M3": 1, "F8_E5M2": 1, "E8M0": 1, "U16": 2, "U32": 4, "U64": 8, "C64": 8}
_BLOCKS = {
    **{type.name: sizes for type, sizes in gguf.GGML_QUANT_SIZES.items()},
    **{type: (1, size) for type, size in _ELEMENT_BYTES.items()},
    "F32_INVERSE": (1, 4),  # a scale that is stored as its reciprocal
    "Q2_0": (64, 18),
    **{name: (IQK_COLUMNS, type.block_bytes) for name, type in IQK_TYPES.items()},
    **SCALED_TYPES,
}
# Where a GGML block keeps its float16 factors, unless that is its first two bytes.
_FACTOR_OFFSETS = {
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
    "TQ1_0": (52,),
    "TQ2_0": (64,),
    **dict.fromkeys(("IQ1_M", "MXFP4", "NVFP4", *SCALED_TYPES), ()),
    **{name: () for name, type in IQK_TYPES.items() if type.row_scale_bytes},
}
FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


class Scales(NamedTuple):
    """One for each tile of a matrix."""

    values: NDArray[np.uint8]
    type: str  # a float type, E8M0 or F8_E4M3
    tile_rows: int
    tile_columns: int
    first_row: int  # how far into its tile the first row of codes lies
    second: float = 1.0  # NVFP4's second scale, of the whole matrix


class Rows(NamedTuple):
    codes: NDArray[np.uint8]  # [rows, bytes]
    scales: Scales | None = None


def block_of(type: str) -> tuple[int, int]:
    """The columns and the bytes of one block."""
    return _BLOCKS[type]


def row_scale_bytes(type: str) -> int:
    """Of the float that some types have before the blocks of each row."""
    return IQK_TYPES[type].row_scale_bytes if type in IQK_TYPES else 0


def stored_bytes(type: str, *shape: int) -> int:
    """Without any second tensor of scales."""
    columns, size = _BLOCKS[type]
    return math.prod(shape) // columns * size + math.prod(shape[:-1]) * row_scale_bytes(type)


def factor_offsets(type: str) -> tuple[int, ...]:
    return _FACTOR_OFFSETS.get(type, (0,))


def with_zero_points(scales: NDArray[np.float32], zeros: NDArray[np.integer]) -> NDArray[np.uint32]:
    """The scales of the INT4_Z formats have a zero point in their lowest four bits, which no 16-bit float reaches."""
    return np.asarray(scales.view(np.uint32) >> 4 << 4 | zeros, np.uint32)


def dequantize(type: str, rows: Rows) -> NDArray[np.float32]:
    codes, scales = np.ascontiguousarray(rows.codes), rows.scales
    with np.errstate(all="ignore"):  # damage stays a NaN, for whoever looks
        values = _unscaled(type, codes)
        if scales is None:
            return values
        tiles = (scales.first_row + np.arange(len(codes))) // scales.tile_rows
        factors = _unscaled(scales.type, scales.values[tiles]).take(
            np.arange(values.shape[1]) // scales.tile_columns, 1
        )
        if type.startswith("INT4_Z"):
            words = factors.view(np.uint32)
            values, factors = values - (words & 15).astype(np.float32), (words >> 4 << 4).view(np.float32)
        elif type.startswith("INT4"):
            values -= 8
        return values * (factors * np.float32(scales.second))


def _unscaled(type: str, codes: NDArray[np.uint8]) -> NDArray[np.float32]:
    if type == "E8M0":
        return (codes.astype(np.uint32) << 23).view(np.float32)
    if type == "F32_INVERSE":
        divisors = codes.view(np.float32)
        return np.where(np.isinf(divisors), np.float32(np.nan), 1 / divisors)
    if type.startswith(("FP8", "F8_E4M3")):
        every = np.arange(256, dtype=np.uint16)
        values = ((every & 0x80) << 8 | (every & 0x7F) << 7).view(np.float16).astype(np.float32) * 256
        values[[0x7F, 0xFF]] = np.nan
        return values[codes]
    if type in ("Q1_0", "Q2_0"):
        blocks = codes.reshape(-1, block_of(type)[1])
        levels = 2 * _fields(blocks[:, 2:], 1) if type == "Q1_0" else _fields(blocks[:, 2:], 2)
        factors = blocks[:, :2].copy().view(np.float16).astype(np.float32)
        return np.asarray((levels.astype(np.float32) - 1) * factors).reshape(len(codes), -1)
    if type in IQK_TYPES:
        return dequantize_iqk(type, codes)
    if type.endswith("_PAIRS"):
        return FP4_VALUES.take(_fields(codes, 4))
    if type.startswith("INT4"):
        return _fields(codes, 4).astype(np.float32)
    return np.asarray(
        gguf.quants.dequantize(codes, gguf.GGMLQuantizationType[type.removesuffix("_SCALED")]), np.float32
    )


def _fields(codes: NDArray[np.uint8], bits: int) -> NDArray[Any]:
    """Those of each byte, lowest first."""
    return np.stack([codes >> at & (1 << bits) - 1 for at in range(0, 8, bits)], axis=-1).reshape(len(codes), -1)
