"""A bounds-checked GGUF header parser. `gguf.GGUFReader` takes seconds over a vocabulary; this takes milliseconds."""

import math
import mmap
import struct
from pathlib import Path
from typing import Any

import gguf
from gguf import GGUFValueType

from ktransformers.checkpoint.files import not_a, opened, truncated
from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN, Extent, Tensor, stored_bytes
from ktransformers.errors import ModelError

_SCALAR_CODES: dict[int, str] = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_LENGTH = struct.Struct("<Q")
# Far above any real header, and low enough that a damaged count cannot cost much time or memory.
_MOST_ITEMS = 1 << 22
_LONGEST_STRING = 1 << 26
_MOST_DIMENSIONS = 4


def read_gguf(path: Path) -> tuple[dict[str, Any], list[Tensor]]:
    """The metadata and the tensors of one file."""
    with opened(path) as file:
        start = file.read(64)
        if not start.startswith(b"GGUF"):
            raise not_a("a GGUF file", path, start)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(path, data).parse()


class _Parser:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._at = path, data, 4

    def parse(self) -> tuple[dict[str, Any], list[Tensor]]:
        (version,) = self._scalars("I")
        if version not in (2, 3):
            raise ModelError(
                f"{self._path} is GGUF version {version}, but only little-endian versions 2 and 3 are supported. "
                "Download a current conversion of the model."
            )
        tensor_count, key_count = self._count(), self._count()
        metadata = {self._strings(1)[0]: self._value() for _ in range(key_count)}
        entries = [self._tensor_entry() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment <= 0:
            raise self._damaged(f"an alignment of {alignment!r}")
        start = -(-self._at // alignment) * alignment
        end = max((start + at + stored_bytes(type, math.prod(shape)) for _, type, shape, at in entries), default=0)
        if end > len(self._data):
            raise truncated(self._path, len(self._data), end)
        return metadata, [
            Tensor(name, type, shape, (Extent(self._path, start + at),)) for name, type, shape, at in entries
        ]

    def _tensor_entry(self) -> tuple[str, str, tuple[int, ...], int]:
        (name,), (dimensions,) = self._strings(1), self._scalars("I")
        if not 1 <= dimensions <= _MOST_DIMENSIONS:
            raise self._damaged(f"a tensor with {dimensions} dimensions")
        shape = self._scalars("Q", dimensions)[::-1]
        (type_number,), (offset,) = self._scalars("I"), self._scalars("Q")
        try:
            type = gguf.GGMLQuantizationType(type_number)
        except ValueError:
            raise ModelError(
                f"{name} in {self._path} has the unknown type {type_number}, perhaps from a fork of llama.cpp. "
                "Use a standard quantization such as Q4_K_M."
            ) from None
        if shape[-1] % gguf.GGML_QUANT_SIZES[type][0]:
            raise self._damaged(f"{name}, whose rows are not whole {type.name} blocks")
        return name, type.name, shape, offset

    def _value(self) -> Any:
        (type,) = self._scalars("I")
        if type != GGUFValueType.ARRAY:
            return self._values(type, 1)[0]
        (type,) = self._scalars("I")
        return self._values(type, self._count())

    def _values(self, type: int, count: int) -> list[Any]:
        if type == GGUFValueType.STRING:
            return self._strings(count)
        if type not in _SCALAR_CODES:
            raise self._damaged(f"a value of type {type}")
        return list(self._scalars(_SCALAR_CODES[type], count))

    def _count(self) -> int:
        count: int = self._scalars("Q")[0]
        if count > _MOST_ITEMS:
            raise self._damaged(f"a list of {count:,} items")
        return count

    def _scalars(self, code: str, count: int = 1) -> tuple[Any, ...]:
        layout = struct.Struct(f"<{count}{code}")
        start, self._at = self._at, self._at + layout.size
        if self._at > len(self._data):
            raise truncated(self._path, len(self._data), self._at)
        return layout.unpack_from(self._data, start)

    def _strings(self, count: int) -> list[str]:
        data, at, size, strings = self._data, self._at, len(self._data), []
        for _ in range(count):
            start = at + _LENGTH.size
            length = _LENGTH.unpack_from(data, at)[0] if start <= size else 0
            if length > _LONGEST_STRING:
                raise self._damaged(f"a string of {length:,} bytes")
            at = start + length
            if at > size:
                raise truncated(self._path, size, at)
            strings.append(data[start:at].decode(errors="replace"))
        self._at = at
        return strings

    def _damaged(self, found: str) -> ModelError:
        return ModelError(f"The header of {self._path} is damaged: it describes {found}. {DOWNLOAD_AGAIN}")
