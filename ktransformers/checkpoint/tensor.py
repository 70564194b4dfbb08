"""A tensor in a file. Nothing is read until it is asked for."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from ktransformers.errors import ModelError

DOWNLOAD_AGAIN = "Download the file again."


class Extent(NamedTuple):
    path: Path
    offset: int


def stored_bytes(type: str, values: int) -> int:
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]]
    return values // block_values * block_bytes


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    extents: tuple[Extent, ...]  # one if the bytes are contiguous, and otherwise one for each expert

    @property
    def row_bytes(self) -> int:
        return stored_bytes(self.type, self.shape[-1])

    def extent_of(self, expert: int, first_row: int) -> Extent:
        if len(self.extents) > 1:
            path, offset = self.extents[expert]
        else:
            path, offset = self.extents[0]
            first_row += expert * math.prod(self.shape[1:-1])
        return Extent(path, offset + first_row * self.row_bytes)

    def read_rows(self, expert: int, first_row: int, out: NDArray[np.uint8]) -> None:
        # Read, not mapped: mapped pages would count toward the process's memory beside their packed copy.
        path, offset = self.extent_of(expert, first_row)
        try:
            with path.open("rb") as file:
                file.seek(offset)
                count = file.readinto(out.data)
        except OSError as error:
            raise ModelError(f"Cannot read {self.name} from {path}: {error.strerror}. Check the disk.") from error
        if count != out.size:
            raise ModelError(f"{path} ends inside the tensor {self.name}. {DOWNLOAD_AGAIN}")

    def floats(self) -> NDArray[np.float32]:
        stored = np.empty(stored_bytes(self.type, math.prod(self.shape)), np.uint8)
        self.read_rows(0, 0, stored)
        values = gguf.quants.dequantize(stored, gguf.GGMLQuantizationType[self.type])
        return np.asarray(values, np.float32).reshape(self.shape)
