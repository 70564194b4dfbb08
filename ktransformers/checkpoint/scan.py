"""Reads every weight, to find damage that no header shows."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.tensor import FileTensor, Tensor
from ktransformers.quant_types import Rows, block_of, dequantize, factor_offsets, row_scale_bytes, stored_bytes

_CHUNK_BYTES = 16 << 20
_HOLE_BYTES = 1 << 16  # a downloader that makes the file first leaves zeros where it has not been
_VOCAB_TENSORS = re.compile(r"^token_embd\.|^output\.|embed_tokens|lm_head")
_NUM_THREADS = 8
# No trained weight or scale comes near 2^16, where float16 ends, and a flipped bit in an exponent usually passes it.
# For each type: its unsigned dtype, and the bit pattern of that limit.
_TOO_LARGE = {"F32": ("<u4", 0x47800000), "BF16": ("<u2", 0x4780), "F16": ("<u2", 0x7C00), "F8_E4M3": ("u1", 0x7F)}
_TOO_LARGE_EXPONENT = 127 + 16


class Damage(NamedTuple):
    tensor: str  # as its file calls it
    path: str
    place: str
    is_hole: bool


def scan(tensors: Iterable[Tensor]) -> tuple[list[Damage], int]:
    """The first damage in each tensor, and the bytes that were looked through."""
    parts = list({part.entries[0]: part for tensor in tensors for part in tensor.parts}.values())
    with ThreadPoolExecutor(_NUM_THREADS) as pool:
        found = [damage for damage in pool.map(_worst_damage, parts) if damage]
    return sorted(found, key=lambda damage: damage.is_hole), sum(part.size for part in parts)


def _worst_damage(tensor: FileTensor) -> Damage | None:
    hole = None
    for damage in _damage_in(tensor):
        if not damage.is_hole:
            return damage
        hole = hole or damage
    return hole


def _damage_in(tensor: FileTensor) -> Iterator[Damage]:
    experts, rows, columns = tensor.stack_shape
    step = max(1, _CHUNK_BYTES // max(1, stored_bytes(tensor.type, columns)))
    # The rows that pad a vocabulary are often zero.
    first_padding = 0.95 * rows if _VOCAB_TENSORS.search(tensor.entries[0].name) else rows
    for expert in range(experts if columns else 0):
        entry = tensor.entry_of(expert)
        within = f"expert {expert}, " if experts > len(tensor.entries) else ""
        for first in range(0, rows, step):
            codes = tensor.rows(expert, first, min(step, rows - first)).codes
            if (bad := np.flatnonzero(_impossible(tensor.type, codes))).size:
                yield Damage(entry.name, str(entry.path), f"{within}row {first + bad[0]:,}", is_hole=False)
            runs = codes.ravel()[: codes.size // _HOLE_BYTES * _HOLE_BYTES].view("u8").reshape(-1, _HOLE_BYTES // 8)
            zero_rows = first + np.flatnonzero(runs.max(axis=1, initial=0) == 0) * _HOLE_BYTES // codes.shape[1]
            for row in zero_rows[zero_rows < first_padding][:1]:
                yield Damage(entry.name, str(entry.path), f"{within}row {row:,}", is_hole=True)


def _impossible(type: str, codes: NDArray[np.uint8]) -> Any:
    """For each row, whether it holds a NaN, an infinity or an absurd size."""
    if type in _TOO_LARGE:
        element, limit = _TOO_LARGE[type]
        return (codes.view(element) & (np.iinfo(element).max >> 1)).max(axis=1) >= limit
    if type == "F32_INVERSE":
        return ~(np.abs(dequantize(type, Rows(codes))) < 2**16).all(axis=1)
    if head := row_scale_bytes(type):
        return _impossible(f"F{8 * head}", codes[:, :head].copy())
    columns, size = block_of(type)
    blocks = codes.reshape(len(codes), -1, size)
    if type in ("E8M0", "MXFP4"):
        return blocks[..., 0].max(axis=1) >= _TOO_LARGE_EXPONENT
    if type == "IQ1_M":  # its factor's top byte is in the top nibbles of its last two words
        tops: list[Any] = [blocks[..., 55] & 0xF0 | blocks[..., 53] >> 4]
    else:
        tops = [blocks[..., offset + 1] for offset in factor_offsets(type) if columns > 1]
    return np.any([(top & 0x7C).max(axis=1) == 0x7C for top in tops] or [np.zeros(len(codes), bool)], axis=0)
