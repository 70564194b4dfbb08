"""A few weights by which a model is known again, in any file and quantization. Fine-tunes share every shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint

_VALUES = 64
_ROUNDING = 2**-8  # of BF16


def mark_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """From the first router, or else the last norm, since neither is ever quantized."""
    routers = [name for name in checkpoint.tensors if name.endswith(".ffn_gate_inp.weight")]
    name = min(routers, key=lambda name: int(name.split(".")[1]), default="output_norm.weight")
    return {"format": 1, "tensor": name, "values": checkpoint.tensors[name].row_floats(0, 0, 1)[0, :_VALUES].tolist()}


def bears(checkpoint: Checkpoint, mark: Mapping[str, Any]) -> bool:
    own = mark_of(checkpoint)
    try:
        distance = np.linalg.norm(np.array(mark.get("values"), float) - own["values"])
    except (TypeError, ValueError):
        return False
    return mark.get("tensor") == own["tensor"] and bool(distance <= _ROUNDING * np.linalg.norm(own["values"]))
