"""A bounds-checked GGUF header parser. `gguf.GGUFReader` takes seconds over a vocabulary; this takes milliseconds."""

import math
import struct
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import gguf
from gguf import GGUFValueType

from kt_machine.files import read_at
from ktransformers.checkpoint.files import MAX_HEADER_BYTES, damaged, joined, not_a, opened, truncated
from ktransformers.checkpoint.tensor import Entry
from ktransformers.checkpoint.weight_file import WeightFile
from ktransformers.errors import ModelError
from ktransformers.quant_types import GGML_TYPES, block_of, stored_bytes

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
_MAX_ITEMS = 1 << 22  # of all arrays together
_MAX_NAMES = 1 << 16  # keys, and tensors
_MAX_DIMENSIONS = 4
_FORKED_BLOCKS = {"Q2_0": (128, 34)}  # the columns and the bytes of another type with that number


def read_gguf(path: Path) -> tuple[dict[str, Any], dict[str, Entry]]:
    """The metadata and the tensors of one file."""
    with opened(path) as file:
        return _Parser(WeightFile(path, file.fileno()), file).parse()


class _Parser:
    """It reads the header and does not map it, since a file that is cut meanwhile would raise a bus error."""

    def __init__(self, source: WeightFile, stream: BinaryIO) -> None:
        self._source, self._path, self._stream = source, source.path, stream
        self._data, self._at, self._items_left = stream.read(1 << 16), 4, _MAX_ITEMS

    def parse(self) -> tuple[dict[str, Any], dict[str, Entry]]:
        if not self._data.startswith(b"GGUF"):
            raise not_a("a GGUF file", self._path, self._data[:64])
        (version,) = self._scalars("I")
        if version not in (2, 3):
            raise ModelError(
                f"{self._path} is GGUF version {version}, but only little-endian versions 2 and 3 are supported. "
                "Download a current conversion of the model."
            )
        tensor_count, key_count = self._count(_MAX_NAMES), self._count(_MAX_NAMES)
        metadata = {self._strings(1)[0]: self._value() for _ in range(key_count)}
        entries = [self._tensor_entry() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment <= 0:
            raise damaged(self._path, f"an alignment of {alignment!r:.40}")
        start = -(-self._at // alignment) * alignment
        tensors: dict[str, Entry] = {}
        end = self._at
        entries.sort(key=lambda entry: entry[3])
        self._check_not_forked(entries, alignment)
        for name, type, shape, offset in entries:
            if name in tensors or start + offset < end or offset % alignment:
                raise damaged(self._path, f"{name:.200} twice, or in the place of another tensor")
            tensors[name] = Entry(type, shape, self._source, start + offset, name)
            end = start + offset + stored_bytes(type, *shape)
        if end > (size := self._source.size):
            raise truncated(self._path, size, end)
        ends = end, min(-(-end // alignment) * alignment, size)
        if any(read_at(self._stream.fileno(), at, 4) == b"GGUF" for at in ends):
            raise joined(self._path)
        return metadata, tensors

    def _check_not_forked(self, entries: list[tuple[str, str, tuple[int, ...], int]], alignment: int) -> None:
        """Only the distance to the next tensor tells a fork's type from the one that has its number in llama.cpp."""
        for (name, type, shape, offset), (*_, following) in pairwise(entries):
            if type in _FORKED_BLOCKS:
                (columns, size), values = _FORKED_BLOCKS[type], math.prod(shape)
                theirs, ours = (-(-n // alignment) for n in (values // columns * size, stored_bytes(type, values)))
                if following - offset == theirs * alignment and theirs != ours:
                    raise ModelError(
                        f"{name:.200} in {self._path} has the number of {type}, but blocks of {columns} weights in "
                        f"{size} bytes, as in PrismML's fork of llama.cpp. This release does not run that type. "
                        "Use a file that was made for llama.cpp itself."
                    )

    def _tensor_entry(self) -> tuple[str, str, tuple[int, ...], int]:
        (name,), (dimensions,) = self._strings(1), self._scalars("I")
        if not 1 <= dimensions <= _MAX_DIMENSIONS:
            raise damaged(self._path, f"a tensor with {dimensions} dimensions")
        shape = self._scalars("Q", dimensions)[::-1]
        (type_number,), (offset,) = self._scalars("I"), self._scalars("Q")
        if not (type := GGML_TYPES.get(type_number)):
            raise ModelError(
                f"{name:.200} in {self._path} has the unknown type {type_number}, perhaps from a fork of llama.cpp "
                "or a newer release. "
                "Use a standard quantization such as Q4_K_M."
            )
        if shape[-1] % block_of(type)[0]:
            raise damaged(self._path, f"{name:.200}, whose rows are not whole {type} blocks")
        return name, type, shape, offset

    def _value(self) -> Any:
        (type,) = self._scalars("I")
        if type != GGUFValueType.ARRAY:
            return self._values(type, 1)[0]
        (type,) = self._scalars("I")
        count = self._count(self._items_left)
        self._items_left -= count
        return self._values(type, count)

    def _values(self, type: int, count: int) -> list[Any]:
        if type == GGUFValueType.STRING:
            return self._strings(count)
        if type not in _SCALAR_CODES:
            raise damaged(self._path, f"a value of type {type}")
        return list(self._scalars(_SCALAR_CODES[type], count))

    def _count(self, most: int) -> int:
        count: int = self._scalars("Q")[0]
        if count > most:
            raise damaged(self._path, f"a list of {count:,} items")
        return count

    def _scalars(self, code: str, count: int = 1) -> tuple[Any, ...]:
        layout = struct.Struct(f"<{count}{code}")
        start, self._at = self._at, self._at + layout.size
        if self._at > len(self._data):
            self._read_to(self._at)
        return layout.unpack_from(self._data, start)

    def _strings(self, count: int) -> list[str]:
        data, at, size, strings = self._data, self._at, len(self._data), []
        for _ in range(count):
            start = at + _LENGTH.size
            if start > size:
                size = len(data := self._read_to(start))
            at = start + _LENGTH.unpack_from(data, at)[0]
            if at > size:
                size = len(data := self._read_to(at))
            strings.append(data[start:at].decode(errors="replace"))
        self._at = at
        return strings

    def _read_to(self, end: int) -> bytes:
        if end > MAX_HEADER_BYTES:
            raise damaged(self._path, f"itself as longer than {MAX_HEADER_BYTES // 10**6} MB")
        if end > self._source.size:
            raise truncated(self._path, self._source.size, end)
        while (known := len(self._data)) < end:
            if not (more := self._stream.read(min(max(end, 2 * known), MAX_HEADER_BYTES) - known)):
                raise truncated(self._path, known, end)
            self._data += more
        return self._data
