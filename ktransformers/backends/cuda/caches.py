"""What a GPU keeps between steps: its layers' paged KV caches, and their recurrent state."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktransformers.backends.cuda import kernels
from ktransformers.backends.cuda.batch import PAGE_TOKENS
from ktransformers.backends.cuda.device import Device, divide_up, gpu_failures
from ktransformers.backends.cuda.workspace import ALIGNMENT, padded
from ktransformers.errors import MachineError
from ktransformers.runner.step import CacheKind

_MAX_VALUE_DIM = 512


class Caches:
    def __init__(self, device: Device, num_pages: int, num_window_pages: int, num_states: int) -> None:
        self._device, self._counts = device, (num_pages, num_window_pages, num_states)
        self._paged: dict[object, list[Any]] = {}
        # The address of each array, and the bytes that one page or state has in it.
        self._arrays: dict[CacheKind, list[tuple[int, int]]] = {kind: [] for kind in CacheKind}

    def __contains__(self, key: object) -> bool:
        """If so, an earlier op writes that cache."""
        return key in self._paged

    def paged(
        self, key: object, kv_dtype: str, heads: int, *dims: int, ratio: int = 1, slides: bool = False
    ) -> list[Any]:
        """A part for each of the dims."""
        if key in self._paged:
            return self._paged[key]
        if max(dims) > _MAX_VALUE_DIM:
            raise MachineError(
                f"A GPU takes heads of up to {_MAX_VALUE_DIM} values, not {max(dims)}. Use --device cpu."
            )
        kind, page_rows = CacheKind.WINDOW_PAGE if slides else CacheKind.PAGE, divide_up(PAGE_TOKENS, ratio) * heads
        is_int8, rows = kv_dtype == "int8", self._counts[kind] * page_rows
        stored = [padded(dim, 32 if is_int8 else 8) for dim in dims]
        sizes = [padded(rows * dim * 9 // 8 if is_int8 else 2 * rows * dim, ALIGNMENT) for dim in stored]
        address, parts = self._device.zeros(sum(sizes)), self._paged.setdefault(key, [])
        for dim, size in zip(stored, sizes, strict=True):
            parts.append(kernels.Cache(address, address + rows * dim if is_int8 else 0, heads, dim, -1, ratio))
            codes_and_scales = [(address, page_rows * dim), (address + rows * dim, page_rows * dim // 8)]
            self._arrays[kind] += codes_and_scales if is_int8 else [(address, 2 * page_rows * dim)]
            address += size
        return parts

    def state(self, size: int) -> int:
        """The address of that many bytes for each sequence."""
        address = self._device.zeros(self._counts[CacheKind.STATE] * size)
        self._arrays[CacheKind.STATE].append((address, size))
        return address

    def copy_state(self, source: int, target: int) -> None:
        for address, size in self._arrays[CacheKind.STATE]:
            self._device.stream.copy(address + target * size, address + source * size, size)

    def cache_bytes(self, kind: CacheKind) -> int:
        return sum(size for _, size in self._arrays[kind])

    def read_cache(self, kind: CacheKind, index: int, to: NDArray[np.uint8]) -> None:
        with gpu_failures():
            for address, piece in self._pieces(kind, index, to):
                self._device.stream.download(piece, address)

    def write_cache(self, kind: CacheKind, index: int, data: NDArray[np.uint8]) -> None:
        with gpu_failures():
            for address, piece in self._pieces(kind, index, data):
                self._device.stream.upload(address, piece)

    def _pieces(self, kind: CacheKind, index: int, whole: NDArray[np.uint8]) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        for address, size in self._arrays[kind]:
            yield address + index * size, whole[:size]
            whole = whole[size:]
