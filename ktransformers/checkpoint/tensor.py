"""A tensor in a file. Nothing is read until it is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.weight_file import WeightFile
from ktransformers.errors import ModelError
from ktransformers.quant_types import Rows, dequantize, stored_bytes

DOWNLOAD_AGAIN = "Download the file again."


class Entry(NamedTuple):
    """A tensor's entry in a file's header. A tuple, since a checkpoint can have 200,000."""

    type: str
    shape: tuple[int, ...]
    file: WeightFile
    offset: int
    name: str

    @property
    def path(self) -> Path:
        return self.file.path


@dataclass(frozen=True, eq=False)
class Tensor(ABC):
    """A `Weight` of the graph."""

    name: str
    type: str
    shape: tuple[int, ...]

    @property
    def in_file(self) -> bool:
        return True

    @property
    def files(self) -> Collection[WeightFile]:
        return {entry.file for part in self.parts for entry in part.entries}

    @property
    def stack_shape(self) -> tuple[int, int, int]:
        experts, rows, columns = (1, 1, 1, *self.shape)[-3:]
        return experts, rows, columns

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """With the rows of all experts stacked."""
        experts, rows, columns = self.stack_shape
        return experts * rows, columns

    @property
    @abstractmethod
    def parts(self) -> Sequence["FileTensor"]:
        """The tensors of the files that it is made from."""

    @abstractmethod
    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows: ...

    def row_floats(self, expert: int, first: int, count: int) -> NDArray[np.float32]:
        try:
            return dequantize(self.type, self.rows(expert, first, count))
        except (KeyError, NotImplementedError):
            raise ModelError(
                f"The tensor {self.name} has the type {self.type}, but such weights must be floats. {DOWNLOAD_AGAIN}"
            ) from None

    def floats(self) -> NDArray[np.float32]:
        experts, rows, _ = self.stack_shape
        return np.stack([self.row_floats(expert, 0, rows) for expert in range(experts)]).reshape(self.shape)

    def named(self, name: str) -> "Tensor":
        return replace(self, name=name)


@dataclass(frozen=True, eq=False)
class FileTensor(Tensor):
    entries: Sequence[Entry]  # one if the bytes are contiguous, and otherwise one for each expert

    @classmethod
    def of(cls, entry: Entry) -> "FileTensor":
        return cls(entry.name, entry.type, entry.shape, (entry,))

    @classmethod
    def stack(cls, name: str, experts: dict[int, Entry]) -> "FileTensor":
        """One tensor, from one for each expert."""
        if missing := [number for number in range(len(experts)) if number not in experts]:
            raise ModelError(
                f"The model lacks the tensor {name} of expert {missing[0]}. Download all of its files again."
            )
        entries = [experts[number] for number in range(len(experts))]
        type, shape = entries[0][:2]
        if odd := next((entry for entry in entries if entry.shape != shape or entry.type != type), None):
            raise ModelError(
                f"The experts of {name} differ: one is {entries[0].type} {list(entries[0].shape)}, and one in "
                f"{odd.path} is {odd.type} {list(odd.shape)}. Keep the files of one model in a folder."
            )
        return cls(name, entries[0].type, (len(entries), *entries[0].shape), entries)

    @property
    def parts(self) -> Sequence["FileTensor"]:
        return (self,)

    def entry_of(self, expert: int) -> Entry:
        return self.entries[expert if len(self.entries) > 1 else 0]

    @property
    def size(self) -> int:
        return stored_bytes(self.type, *self.shape)

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        _, rows, columns = self.stack_shape
        if len(self.entries) > 1 and len(self.shape) < 3:  # a vector or a number of each expert, such as its bias
            each = len(self.entries) // rows
            wanted = self.entries[first * each : (first + count) * each]
            return Rows(np.hstack([FileTensor.of(entry).rows(0, 0, 1).codes for entry in wanted]).reshape(count, -1))
        entry = self.entry_of(expert)
        row_bytes = stored_bytes(self.type, columns)
        offset = entry.offset + (first if len(self.entries) > 1 else expert * rows + first) * row_bytes
        size = count * row_bytes
        try:
            data = entry.file.mapping()[offset : offset + size] if mapped else entry.file.read(offset, size)
        except OSError as error:
            raise ModelError(f"Cannot read {self.name} from {entry.path}: {error.strerror}. Check the disk.") from error
        if data.size != size:
            raise ModelError(f"{entry.path} ends inside the tensor {self.name}. {DOWNLOAD_AGAIN}")
        return Rows(data.reshape(count, row_bytes))
