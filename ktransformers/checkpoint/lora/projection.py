"""Projects a model's weights onto an adapter's delta.

Merging the adapter adds the delta's whole norm to that projection, while rounding errors have no preferred direction.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.gguf.conversion import read_original_rows
from ktransformers.checkpoint.lora.adapter import Adapter
from ktransformers.checkpoint.name_table import our_name

# Both are part of the format of base_model.json.
_MODULES, _WEIGHTS_PER_MODULE = 64, 1 << 18


class Sample(NamedTuple):
    """Measured on the first rows of one matrix."""

    type: str
    first_row: NDArray[np.float32]
    rms: float  # of the weights
    delta_norm: float  # of the adapter's delta
    projection: float  # the weights' component along that delta


def sample_modules(checkpoint: Checkpoint, adapter: Adapter) -> dict[str, Sample]:
    """By module, for a sample that is spread over the model."""
    modules, found = sorted(adapter.modules), {}
    for module in (modules[at * len(modules) // _MODULES] for at in range(_MODULES)):
        name, (down, up) = our_name(f"{module}.weight"), adapter.modules[module]
        tensor = checkpoint.tensors.get(name)
        if module in found or tensor is None or tensor.shape != (len(up), down.shape[1]):
            continue  # as a tied head, or a kv_b_proj that a GGUF has split
        count = min(len(up), max(1, _WEIGHTS_PER_MODULE // down.shape[1]))
        weights = read_original_rows(checkpoint, name, tensor, range(count))
        rows, delta = weights.astype(float), up[:count].astype(float) @ down
        norm = float(np.linalg.norm(delta))
        projection = float(np.vdot(rows, delta)) / norm if norm else 0.0
        found[module] = Sample(tensor.type, weights[0].copy(), float(np.sqrt(np.mean(rows**2))), norm, projection)
    return found
