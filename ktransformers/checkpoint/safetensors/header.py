"""A safetensors header parser. The `safetensors` package gives no offsets, and no bfloat16 without torch."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ktransformers.checkpoint.files import MAX_HEADER_BYTES, damaged, joined, not_a, opened, truncated
from ktransformers.checkpoint.tensor import Entry
from ktransformers.checkpoint.weight_file import WeightFile
from ktransformers.errors import ModelError
from ktransformers.quant_types import block_of

_TYPES = {
    **{type: type for type in ("F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "C64", "BOOL")},
    **{f"{sign}{bits}": f"{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)},
    "F8_E8M0": "E8M0",
}
_MAX_DIMENSIONS = 8


def read_safetensors(path: Path) -> dict[str, Entry]:
    with opened(path) as file:
        source = WeightFile(path, file.fileno())
        size, start = source.size, file.read(64)
        length = int.from_bytes(start[:8], "little")
        if start[8:9] != b"{" or length > MAX_HEADER_BYTES:
            raise not_a("a safetensors file", path, start)
        if 8 + length > size:
            raise truncated(path, size, 8 + length)
        file.seek(8)
        try:
            entries, end = _entries(source, json.loads(file.read(length)), 8 + length)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise damaged(path, f"something impossible ({error!s:.200})") from None
        if end > size:
            raise truncated(path, size, end)
        file.seek(end)
        if file.read(10)[8:] == b'{"':
            raise joined(path)
    return entries


def _entries(file: WeightFile, header: dict[str, Any], start: int) -> tuple[dict[str, Entry], int]:
    """The tensors, and where the last one ends."""
    header.pop("__metadata__", None)
    entries, last, in_order = {}, 0, True
    new_entry = tuple.__new__  # twice as fast as the constructor
    kinds: dict[tuple[Any, ...], tuple[str, tuple[int, ...], int]] = {}  # thousands of tensors share a few
    for name, entry in header.items():
        key, (begin, end) = (entry["dtype"], *entry["shape"]), entry["data_offsets"]
        dtype, shape, size = kinds.get(key) or kinds.setdefault(key, _kind(file.path, name, key[0], key[1:]))
        if type(begin) is not int or type(end) is not int or end - begin != size:
            raise ValueError(f"the size of {name} does not match its shape")
        entries[name] = new_entry(Entry, (dtype, shape, file, start + begin, name))
        in_order &= begin >= last
        last = end
    return entries, start + (last if in_order else _end_of(entry["data_offsets"] for entry in header.values()))


def _end_of(spans: Iterable[list[int]]) -> int:
    last = 0
    for begin, end in sorted(spans):
        if begin < last:
            raise ValueError("two tensors overlap")
        last = end
    return last


def _kind(path: Path, name: str, dtype: str, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...], int]:
    if len(shape) > _MAX_DIMENSIONS or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise ValueError(f"the shape of {name}")
    if dtype not in _TYPES:
        raise ModelError(
            f"{name:.200} in {path} has the type {dtype!s:.40}, but safetensors weights must be floats, FP8, FP4 or "
            "int4. Use such a version of the model, or a GGUF file."
        )
    return _TYPES[dtype], shape, math.prod(shape) * block_of(_TYPES[dtype])[1]
