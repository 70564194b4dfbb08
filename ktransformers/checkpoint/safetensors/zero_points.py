"""int4 with zero points, as AWQ, GPTQ and compressed-tensors store it. Each packs eight nibbles to an int32.

| Layout             | Codes                | Scales            | Zero points           |
|--------------------|----------------------|-------------------|-----------------------|
| compressed-tensors | [rows, columns / 8]  | [rows, groups]    | [rows / 8, groups]    |
| gptq, gptq_v2      | [columns / 8, rows]  | [groups, rows]    | [groups, rows / 8]    |
| gemm, AWQ's        | [columns, rows / 8]  | [groups, rows]    | [groups, rows / 8]    |
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.safetensors.quantization_config import USE_ANOTHER
from ktransformers.checkpoint.tensor import FileTensor, Tensor
from ktransformers.errors import ModelError
from ktransformers.quant_types import FLOAT_TYPES, Rows, Scales, with_zero_points

COMPRESSED_TENSORS = "compressed-tensors"
_AWQ = "gemm"
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]  # where each of a word's eight rows is
_STRIP_WORDS = 1 << 16  # rearranged while they are in cache


@dataclass(frozen=True, eq=False)
class _ZeroPointTensor(Tensor):
    layout: str
    group_size: int
    codes: FileTensor
    scales: FileTensor
    zeros: FileTensor
    groups: FileTensor | None  # GPTQ's g_idx: the group of each column

    @property
    def in_file(self) -> bool:
        return False

    @property
    def parts(self) -> Sequence[FileTensor]:
        return self.codes, self.scales, self.zeros

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        self._check_order(expert)
        wanted, zeros = slice(first, first + count), _words(self.zeros, expert)
        scales = self.scales.row_floats(expert, 0, self.scales.stack_shape[1])
        if self.layout == COMPRESSED_TENSORS:
            codes, scales, zeros = self.codes.rows(expert, first, count).codes, scales.T, zeros.T
        elif self.layout == _AWQ:
            words = _words(self.codes, expert)[:, first // 8 : -(-(first + count) // 8)]
            codes = _from_awq(words)[first % 8 :][:count].view(np.uint8)
        else:
            codes = _from_gptq(_words(self.codes, expert)[:, wanted]).view(np.uint8)
        if self.layout == "gptq":  # its zero points are one too low, and a zero has borrowed from its neighbour
            zeros = zeros + np.uint32(0x11111111)
        shifts = 4 * np.array(_AWQ_NIBBLES if self.layout == _AWQ else range(8), np.uint32)
        points = (zeros[..., None] >> shifts & 15).reshape(len(zeros), -1)
        values = with_zero_points(scales[:, wanted], points[:, wanted]).T
        return Rows(codes, Scales(np.ascontiguousarray(values).view(np.uint8), "F32", 1, self.group_size, 0))

    def _check_order(self, expert: int) -> None:
        if self.groups and (_words(self.groups, expert) != np.arange(self.shape[-1]) // self.group_size).any():
            raise ModelError(
                f"{self.groups.name} in {self.groups.entry_of(expert).path} shows that the weights are reordered by "
                f"their activations (desc_act), which this release does not run. {USE_ANOTHER}"
            )


def with_zeros(
    layout: str, group_size: object, codes: FileTensor, scales: FileTensor, zeros: FileTensor, groups: FileTensor | None
) -> Tensor:
    """`group_size` is the config's, which only a short last group needs."""
    *stack, height, width = codes.shape
    rows, columns = {COMPRESSED_TENSORS: (height, 8 * width), _AWQ: (8 * width, height)}.get(
        layout, (width, 8 * height)
    )
    step = -1 if layout == COMPRESSED_TENSORS else 1
    count = max(1, scales.stack_shape[1:][::step][0])
    size = group_size if isinstance(group_size, int) and group_size > 0 else columns
    size = size if -(-columns // size) == count else max(1, columns // count)
    expected = [(scales, FLOAT_TYPES, (count, rows)[::step]), (zeros, ("I32",), (count, -(-rows // 8))[::step])]
    for part, types, shape in expected + ([(groups, ("I32",), (columns,))] if groups else []):
        if part.type not in types or part.shape != (*stack, *shape) or codes.type != "I32":
            raise ModelError(
                f"{part.name} is {part.type} {list(part.shape)}, which does not fit {codes.name}, {codes.type} "
                f"{list(codes.shape)}, as int4 weights in the {layout} layout. {USE_ANOTHER}"
            )
    if (block := math.gcd(size, columns, 128)) < 32 or -(-columns // size) != count:
        raise ModelError(
            f"{codes.name} has {columns} columns in {count} groups, but a group must have 32 columns, or a multiple. "
            f"{USE_ANOTHER}"
        )
    groups = groups and replace(groups, shape=(*stack, 1, columns))
    shape = (*stack, rows, columns)
    return _ZeroPointTensor(codes.name, f"INT4_Z{block}", shape, layout, size, codes, scales, zeros, groups)


def _words(tensor: FileTensor, expert: int) -> NDArray[np.uint32]:
    return tensor.rows(expert, 0, tensor.stack_shape[1]).codes.view(np.uint32)


def _from_gptq(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    out = np.empty(words.shape[::-1], np.uint32)
    for first in range(0, len(words), 16):  # a cache line of each row
        out[:, first : first + 16] = words[first : first + 16].T
    return out


def _from_awq(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Transposes each square of 8 by 8 nibbles, which gives GPTQ's words."""
    squares, width = words.reshape(len(words) // 8, 8, -1), words.shape[1]
    out, step = np.empty((width, 8, len(squares)), np.uint32), max(16, _STRIP_WORDS // (8 * width))
    for first in range(0, len(squares), step):
        strip = squares[first : first + step].swapaxes(0, 1).copy()
        for half, mask in ((4, 0x0000FFFF), (2, 0x00FF00FF), (1, 0x0F0F0F0F)):
            upper, lower = strip.reshape(4 // half, 2, -1).swapaxes(0, 1)
            moved = (upper >> 4 * half ^ lower) & mask
            lower ^= moved
            upper ^= moved << 4 * half
        for row, nibble in enumerate(_AWQ_NIBBLES):
            out[:, row, first : first + step] = strip[nibble].T
    return out.reshape(8 * width, -1)
