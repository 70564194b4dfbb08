"""The GGUF types of ik_llama.cpp, which the gguf package lacks. csrc/formats/iqk.h describes their blocks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class IqkType(NamedTuple):
    number: int
    bits: int  # of a code
    block_bytes: int
    row_scale_bytes: int = 0  # of a float before each row, which then takes the place of its blocks' factors


IQK_COLUMNS = 256
IQK_TYPES = {
    "IQ2_K": IqkType(137, 2, 76),
    "IQ3_K": IqkType(138, 3, 110),
    "IQ4_K": IqkType(139, 4, 144),
    "IQ5_K": IqkType(140, 5, 176),
    "IQ6_K": IqkType(141, 6, 212),
    "IQ2_KS": IqkType(145, 2, 70, 2),
    "IQ3_KS": IqkType(156, 3, 102, 2),
    "IQ4_KS": IqkType(144, 4, 136, 4),
    "IQ4_KSS": IqkType(146, 4, 128, 4),
    "IQ5_KS": IqkType(152, 5, 168, 4),
}
# For each width of code: its levels, and how far a group's flag moves them up.
_LEVELS = {
    2: ((-31, -13, 1, 17), 5),
    3: ((-63, -40, -23, -10, 1, 13, 28, 47), 4),
    4: ((-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113), 4),
    5: (
        (
            *(-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6),
            *(-1, 5, 11, 17, 23, 29, 36, 43, 51, 59, 68, 77, 87, 97, 109, 121),
        ),
        2,
    ),
    6: (
        (
            *(-127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54),
            *(-51, -47, -44, -40, -37, -34, -31, -28, -25, -22, -19, -16, -13, -11, -8, -5),
            *(-2, 0, 3, 6, 9, 12, 14, 17, 20, 23, 27, 30, 33, 36, 40, 44),
            *(47, 51, 55, 59, 63, 68, 72, 77, 82, 87, 92, 98, 103, 109, 115, 121),
        ),
        1,
    ),
}


def dequantize_iqk(type: str, rows: NDArray[np.uint8]) -> NDArray[np.float32]:
    _, bits, size, head = IQK_TYPES[type]
    blocks = rows[:, head:].reshape(-1, size)
    factors = (rows[:, :head] if head else blocks[:, :2]).copy().view(f"<f{head or 2}").astype(np.float32)
    if type == "IQ4_KSS":
        words = blocks.copy().view("<u2")
        scales, upper = np.packbits(words & 1, axis=1, bitorder="little"), words & 0xFFFE
        blocks = np.hstack([scales, (upper ^ upper >> 1).view(np.uint8)])
    (levels, shift), first = _LEVELS[bits], -IQK_COLUMNS * bits // 8
    scales, flags = _groups(type, blocks[:, :first].astype(np.int16))
    values = np.array(levels, np.float32).take(_codes(blocks[:, first:], bits)).reshape(*flags.shape, -1)
    values += shift * flags[..., None]
    steps = factors * scales.reshape(len(factors), -1)
    return np.asarray(steps.reshape(*flags.shape, 1) * values, np.float32).reshape(len(rows), -1)


def _fields(stored: NDArray[Any], bits: int, run: int = 1) -> NDArray[Any]:
    """Of each run of bytes: the lowest field of them all, then the next, and so on."""
    runs = stored.reshape(len(stored), -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.asarray(runs >> shifts & (1 << bits) - 1).reshape(len(stored), -1)


def _codes(stored: NDArray[np.uint8], bits: int) -> NDArray[Any]:
    low = 2 if bits < 4 else 4
    codes = _fields(stored[:, : 32 * low], low, 16 if bits == 4 else 32)
    return codes if bits == low else codes | _fields(stored[:, 32 * low :], bits - low, 32) << low


def _groups(type: str, stored: NDArray[np.int16]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each group's scale and flag, from the bytes before the codes."""
    match type:
        case "IQ2_K":
            return _fields(stored[:, 4:], 4) - 8, _fields(stored[:, 2:4], 1)
        case "IQ3_K":
            signs = 1 - 2 * _fields(stored[:, 4:6], 1)
            return signs * (2 * _fields(stored[:, 6:], 4) + 1), _fields(stored[:, 2:4], 1)
        case "IQ4_K" | "IQ5_K":
            return (_fields(stored[:, 8:], 4) | _fields(stored[:, 4:8], 2) << 4) - 32, _fields(stored[:, 2:4], 1)
        case "IQ6_K":
            return stored[:, 4:].astype(np.int8), _fields(stored[:, 2:4], 1)
        case "IQ2_KS":
            return (_fields(stored[:, 2:], 4) | _fields(stored[:, 1:2], 1) << 4) - 16, _fields(stored[:, :1], 1)
        case "IQ3_KS":
            return (_fields(stored[:, 2:], 4, 4) | _fields(stored[:, :1], 1) << 4) - 16, _fields(stored[:, 1:2], 1)
    return (stored | 1) - 128, stored & 1
