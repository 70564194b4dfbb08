"""A weight that is held in memory, for self-tests."""

from dataclasses import dataclass

import gguf
import numpy as np
from numpy.typing import NDArray

from ktransformers.quant_types import (
    FLOAT_TYPES,
    PANEL_ROWS,
    SCALED_TYPES,
    Rows,
    Scales,
    block_of,
    dequantize,
    factor_offsets,
    row_scale_bytes,
    with_zero_points,
)

# The type of each format's scales, and their tile.
_SCALES = {
    "FP8": ("F32", PANEL_ROWS, 128),
    "FP8_ROWS": ("BF16", 1, 128),
    "FP8_MX": ("E8M0", 1, 32),
    "MXFP4_PAIRS": ("E8M0", 1, 32),
    "NVFP4_PAIRS": ("F8_E4M3", 1, 16),
    "NVFP4_SCALED": ("BF16", PANEL_ROWS, 64),
    "INT4_BF16": ("BF16", 1, 32),
    "INT4_F16": ("F16", 1, 32),
    "INT4_F32": ("F32", 1, 32),
    "INT4_G128": ("F32", 1, 128),
    **{f"INT4_Z{columns}": ("F32", 1, columns) for columns in (32, 64, 128)},
}
_SECOND_SCALE = 0.003  # of NVFP4_PAIRS


@dataclass(frozen=True)
class MemoryWeight:
    name: str
    type: str
    shape: tuple[int, ...]
    stored: NDArray[np.uint8]
    scales: NDArray[np.uint8] | None = None
    in_file = True
    files = ()

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        index = (expert,) if len(self.shape) == 3 else ()
        codes = np.atleast_2d(self.stored[index])[first : first + count]
        if self.scales is None:
            return Rows(codes)
        type, tile_rows, tile_columns = _SCALES[self.type]
        values = self.scales[index][first // tile_rows :]
        second = _SECOND_SCALE if self.type == "NVFP4_PAIRS" else 1.0
        return Rows(codes, Scales(values, type, tile_rows, tile_columns, first % tile_rows, second))

    def floats(self) -> NDArray[np.float32]:
        experts, rows, _ = (1, 1, *self.shape)[-3:]
        return np.stack([dequantize(self.type, self.rows(e, 0, rows)) for e in range(experts)]).reshape(self.shape)

    @classmethod
    def of(cls, name: str, values: NDArray[np.floating], type: str = "F32") -> "MemoryWeight":
        stored = gguf.quants.quantize(np.ascontiguousarray(values, np.float32), gguf.GGMLQuantizationType[type])
        return cls(name, type, values.shape, stored.view(np.uint8))

    @classmethod
    def random(
        cls, name: str, type: str, shape: tuple[int, ...], random: np.random.Generator, rms: float = 1
    ) -> "MemoryWeight":
        """Weights of about that size that use every code and scale of the format."""
        if type in FLOAT_TYPES:
            return cls.of(name, random.normal(0, rms, shape), type)
        columns, size = block_of(type)
        blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // columns, size), np.uint8)
        if type.startswith("FP8"):
            blocks[blocks & 0x7F == 0x7F] = 0  # a NaN
        elif type == "NVFP4_SCALED":
            _set_factors("NVFP4", blocks, random.uniform(1, 100, (1, *blocks.shape[:-1])))
        tile_rows, tile_columns = _SCALES[type][1:] if type in SCALED_TYPES else (1, columns)
        factors = random.uniform(-1, 1, (2, *shape[:-2], -(-shape[-2] // tile_rows), -(-shape[-1] // tile_columns)))

        def scaled_by(values: NDArray[np.float64]) -> MemoryWeight:
            codes = blocks.reshape(*shape[:-1], -1)
            if type.startswith("INT4_Z"):
                zeros = (8 + 8 * factors[1]).astype(np.uint32)
                return cls(
                    name, type, shape, codes, with_zero_points(values[0].astype(np.float32), zeros).view(np.uint8)
                )
            if type in SCALED_TYPES:
                scales = values[0] / (_SECOND_SCALE if type == "NVFP4_PAIRS" else 1)
                return cls(name, type, shape, codes, _as_bytes(scales, _SCALES[type][0]))
            if head := row_scale_bytes(type):
                row_scales = _as_bytes(values[0, ..., :1], f"F{8 * head}")
                return cls(name, type, shape, np.concatenate([row_scales, codes], -1))
            _set_factors(type, blocks, values)
            return cls(name, type, shape, codes)

        return scaled_by(factors * rms / (np.sqrt(np.square(scaled_by(factors).floats()).mean()) or 1))


def _as_bytes(values: NDArray[np.float64], type: str) -> NDArray[np.uint8]:
    if type == "E8M0":
        return np.asarray(127 + np.round(np.log2(np.abs(values))), np.uint8)
    if type == "F8_E4M3":  # with eight codes to an octave
        return np.asarray(np.clip(56 + 8 * np.log2(np.abs(values)), 0, 126), np.uint8)
    return MemoryWeight.of("", values, type).stored


def _set_factors(type: str, blocks: NDArray[np.uint8], factors: NDArray[np.float64]) -> None:
    for offset, values in zip(factor_offsets(type), factors, strict=False):
        blocks[..., offset : offset + 2] = _as_bytes(values[..., None], "F16")
    if type == "MXFP4":
        blocks[..., 0] = _as_bytes(factors[0], "E8M0")
    elif type == "NVFP4":
        blocks[..., :4] = _as_bytes(factors[0][..., None] * np.exp2(np.array([0, -3, 5, -9]) / 8), "F8_E4M3")
    elif type == "IQ1_M":  # in the top nibbles of four 16-bit words
        bits = factors[0].astype(np.float16).view(np.uint16)[..., None]
        blocks[..., 49::2] = blocks[..., 49::2] & 15 | (bits >> np.arange(0, 16, 4) & 15) << 4
