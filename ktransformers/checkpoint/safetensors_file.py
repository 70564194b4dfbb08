"""A safetensors header parser. The `safetensors` package gives no offsets, and no bfloat16 without torch."""

import json
import math
import os
from pathlib import Path
from typing import Any

from ktransformers.checkpoint.files import not_a, opened, truncated
from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN, Extent, Tensor, stored_bytes
from ktransformers.errors import ModelError

_LONGEST_HEADER = 100_000_000  # the format's own limit
_FLOAT_TYPES = ("F32", "F16", "BF16")  # GGML has the same names


def read_safetensors(path: Path) -> list[Tensor]:
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(64)
        length = int.from_bytes(start[:8], "little")
        if start[8:9] != b"{" or length > _LONGEST_HEADER:
            raise not_a("a safetensors file", path, start)
        if 8 + length > size:
            raise truncated(path, size, 8 + length)
        file.seek(8)
        header = file.read(length)
    try:
        entries = {name: entry for name, entry in json.loads(header).items() if name != "__metadata__"}
        tensors = [_tensor(path, 8 + length, name, entry) for name, entry in entries.items()]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ModelError(f"The header of {path} is damaged: {error}. {DOWNLOAD_AGAIN}") from None
    end = 8 + length + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    if end > size:
        raise truncated(path, size, end)
    return tensors


def _tensor(path: Path, data_start: int, name: str, entry: dict[str, Any]) -> Tensor:
    type, shape, (begin, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    if not all(isinstance(number, int) and number >= 0 for number in (*shape, begin, end)):
        raise ValueError(f"{name} has an impossible shape or offset")
    if type not in _FLOAT_TYPES:
        raise ModelError(
            f"{name} in {path} has the type {type}, but safetensors weights must be {', '.join(_FLOAT_TYPES)}. "
            "Use the unquantized model, or a GGUF file."
        )
    if end - begin != stored_bytes(type, math.prod(shape)):
        raise ValueError(f"the size of {name} does not match its shape")
    return Tensor(name, type, shape, (Extent(path, data_start + begin),))
