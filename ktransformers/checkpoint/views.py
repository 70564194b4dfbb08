"""Tensors that are part of another, or are computed from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN, FileTensor, Tensor
from ktransformers.errors import ModelError
from ktransformers.quant_types import FLOAT_TYPES, PANEL_ROWS, Rows


@dataclass(frozen=True, eq=False)
class _View(Tensor):
    source: Tensor

    @property
    def parts(self) -> Sequence[FileTensor]:
        return self.source.parts


@dataclass(frozen=True, eq=False)
class _Sliced(_View):
    first: int
    step: int
    head_stride: int  # if the source is one matrix, the rows from one head to the next

    @property
    def in_file(self) -> bool:
        return self.source.in_file

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        start = self.first + expert * self.head_stride + first * self.step
        codes, scales = self.source.rows(0 if self.head_stride else expert, start, (count - 1) * self.step + 1, mapped)
        if scales and self.step > 1:  # only gpt-oss alternates rows, and each of its rows has its own scales
            scales = scales._replace(values=scales.values[:: self.step])
        return Rows(codes[:: self.step], scales)


def rows_of(source: Tensor, name: str, first: int, count: int, step: int = 1) -> Tensor:
    """The same rows of each expert."""
    shape = (*source.shape[:-2], count, source.shape[-1])
    return _Sliced(name, _type_of_part(source, step == 1 and first % PANEL_ROWS == 0), shape, source, first, step, 0)


def heads_of(source: Tensor, name: str, heads: int, first: int, count: int) -> Tensor:
    """A matrix as a stack of heads, with some rows of each."""
    head_stride = source.shape[0] // heads
    type = _type_of_part(source, first % PANEL_ROWS == 0 and head_stride % PANEL_ROWS == 0)
    return _Sliced(name, type, (heads, count, source.shape[1]), source, first, 1, head_stride)


@dataclass(frozen=True, eq=False)
class _Runs(_View):
    first: int
    length: int
    period: int

    @property
    def in_file(self) -> bool:
        return False

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        cuts = [first, *range((first // self.length + 1) * self.length, first + count, self.length), first + count]
        runs = (
            (self.first + at // self.length * self.period + at % self.length, end - at) for at, end in pairwise(cuts)
        )
        return Rows(np.concatenate([self.source.rows(0, *run).codes for run in runs]))


def runs_of(source: FileTensor, name: str, first: int, length: int, period: int) -> Tensor:
    """Of each `period` rows of a matrix, `length` from `first`."""
    return _Runs(
        name, source.type, (source.shape[0] // period * length, source.shape[1]), source, first, length, period
    )


def _type_of_part(source: Tensor, whole_panels: bool) -> str:
    return "FP8_ROWS" if source.type == "FP8" and not whole_panels else source.type


@dataclass(frozen=True, eq=False)
class _Computed(_View):
    compute: Callable[[int], NDArray[np.generic]]  # one expert, in the tensor's own type

    @property
    def in_file(self) -> bool:
        return False

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        return Rows(np.ascontiguousarray(np.atleast_2d(self.compute(expert))[first : first + count]).view(np.uint8))


def transposed(source: Tensor) -> Tensor:
    """Blocks run along rows, so a quantized matrix can only be transposed as floats."""
    experts, rows, columns = source.shape

    def transpose(expert: int) -> NDArray[np.generic]:
        if source.type not in FLOAT_TYPES:
            return source.row_floats(expert, 0, rows).astype(np.float16).T
        return np.ascontiguousarray(source.rows(expert, 0, rows).codes).view("u4" if source.type == "F32" else "u2").T

    return _Computed(
        source.name, source.type if source.type in FLOAT_TYPES else "F16", (experts, columns, rows), source, transpose
    )


def plus(source: Tensor, name: str, addend: Callable[[int], NDArray[np.float32]]) -> Tensor:
    """Each matrix of a stack plus addend(its number), as floats."""
    type, dtype = ("F32", np.float32) if source.type == "F32" else ("F16", np.float16)

    def add(expert: int) -> NDArray[np.generic]:
        return (source.row_floats(expert, 0, source.shape[1]) + addend(expert)).astype(dtype)

    return _Computed(name, type, source.shape, source, add)


def derived(
    source: Tensor,
    function: Callable[[NDArray[np.float32]], NDArray[np.floating]],
    shape: tuple[int, ...] | None = None,
) -> Tensor:
    """A function of a small tensor."""
    return _Computed(
        source.name, "F32", shape or source.shape, source, lambda _: function(source.floats()).astype(np.float32)
    )


@dataclass(frozen=True, eq=False)
class _Concatenated(_Computed):
    sources: Sequence[Tensor]

    @property
    def parts(self) -> Sequence[FileTensor]:
        return [part for source in self.sources for part in source.parts]


def concatenated(sources: Sequence[Tensor]) -> Tensor:
    """The rows of some small matrices."""
    first = sources[0]
    shape = (sum(source.shape[0] for source in sources), *first.shape[1:])

    def join(expert: int) -> NDArray[np.generic]:
        return np.concatenate([source.floats() for source in sources])

    return _Concatenated(first.name, "F32", shape, first, join, sources)


def integers_of(source: Tensor) -> NDArray[np.int64]:
    if source.type not in ("I32", "I64"):
        raise ModelError(
            f"The tensor {source.name} has the type {source.type}, but must hold integers. {DOWNLOAD_AGAIN}"
        )
    codes = np.ascontiguousarray(source.rows(0, 0, source.stack_shape[1]).codes)
    return codes.view("<i4" if source.type == "I32" else "<i8").astype(np.int64).reshape(source.shape)


def as_floats(source: Tensor) -> Tensor:
    """A table of small integers."""
    return _Computed(source.name, "F32", source.shape, source, lambda _: integers_of(source).astype(np.float32))
