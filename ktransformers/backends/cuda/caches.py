"""What a GPU keeps between steps: its layers' paged KV caches, and their recurrent state."""

from typing import Any

from ktransformers.backends.cuda import kernels
from ktransformers.backends.cuda.batch import PAGE_TOKENS
from ktransformers.backends.cuda.device import Device, divide_up
from ktransformers.backends.cuda.workspace import ALIGNMENT, padded
from ktransformers.errors import MachineError

_MAX_VALUE_DIM = 512


class Caches:
    def __init__(self, device: Device, num_pages: int, num_states: int) -> None:
        self._device, self._num_pages, self._num_states = device, num_pages, num_states
        self._paged: dict[object, list[Any]] = {}
        self._states: list[tuple[int, int]] = []

    def __contains__(self, key: object) -> bool:
        """If so, an earlier op writes that cache."""
        return key in self._paged

    def paged(self, key: object, kv_dtype: str, heads: int, *dims: int, ratio: int = 1) -> list[Any]:
        """A part for each of the dims."""
        if key in self._paged:
            return self._paged[key]
        if max(dims) > _MAX_VALUE_DIM:
            raise MachineError(
                f"A GPU takes heads of up to {_MAX_VALUE_DIM} values, not {max(dims)}. Use --device cpu."
            )
        is_int8, rows = kv_dtype == "int8", self._num_pages * divide_up(PAGE_TOKENS, ratio) * heads
        stored = [padded(dim, 32 if is_int8 else 8) for dim in dims]
        sizes = [padded(rows * dim * 9 // 8 if is_int8 else 2 * rows * dim, ALIGNMENT) for dim in stored]
        address, parts = self._device.zeros(sum(sizes)), self._paged.setdefault(key, [])
        for dim, size in zip(stored, sizes, strict=True):
            parts.append(kernels.Cache(address, address + rows * dim if is_int8 else 0, heads, dim, -1, ratio))
            address += size
        return parts

    def state(self, size: int) -> int:
        """The address of that many bytes for each sequence."""
        self._states.append((address := self._device.zeros(self._num_states * size), size))
        return address

    def copy_state(self, source: int, target: int) -> None:
        for address, size in self._states:
            self._device.stream.copy(address + target * size, address + source * size, size)
