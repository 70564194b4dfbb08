"""A quantized weight whose scales are tensors of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN, FileTensor, Tensor
from ktransformers.errors import ModelError
from ktransformers.quant_types import FLOAT_TYPES, Rows, Scales


@dataclass(frozen=True, eq=False)
class ScaledTensor(Tensor):
    codes: Tensor
    scales: Tensor | None  # one for each tile. A file may leave out a scale of 1
    tile: tuple[int, int]
    second: FileTensor | None = None  # NVFP4's, for each matrix

    @property
    def in_file(self) -> bool:
        return self.codes.in_file

    @property
    def parts(self) -> Sequence[FileTensor]:
        return [part for own in (self.codes, self.scales, self.second) if own for part in own.parts]

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        top, bottom = first // self.tile[0], (first + count - 1) // self.tile[0]
        values, type = np.ones((1, 1), np.float32).view(np.uint8), "F32"
        if self.scales:
            values, type = self.scales.rows(expert, top, bottom + 1 - top, mapped).codes, self.scales.type
        second = self.second.row_floats(expert, 0, 1).item() if self.second else 1.0
        codes = self.codes.rows(expert, first, count, mapped).codes
        return Rows(codes, Scales(values, type, *self.tile, first % self.tile[0], second))


def one_for_each_matrix(scales: FileTensor, codes: FileTensor) -> FileTensor:
    """Gives such scales the shape of a stack of matrices."""
    experts = codes.stack_shape[0]
    if scales.type not in FLOAT_TYPES or np.prod(scales.shape) != experts or len(scales.entries) not in (1, experts):
        raise ModelError(
            f"{scales.name} is {scales.type} {list(scales.shape)}, but must have one float for each matrix of "
            f"{codes.name}, which has {experts}. {DOWNLOAD_AGAIN}"
        )
    return replace(scales, shape=(experts, 1, 1))
