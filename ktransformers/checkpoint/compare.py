"""Whether two checkpoints hold the same weights, by samples of every tensor that they share."""

import math
from collections.abc import Iterator

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.gguf.conversion import norm_offset, read_original_rows
from ktransformers.checkpoint.rounding import mostly_within_rounding
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import heads_of

_VOCAB_TENSORS = ("token_embd.weight", "output.weight")  # which converters may pad
# A fused tensor, the one that llama.cpp makes of the last rows of each head, and the setting that counts the heads.
_LAST_PARTS = (
    ("attn_kv_b.weight", "attn_v_b.weight", "num_attention_heads"),
    ("ssm_in.weight", "attn_gate.weight", "linear_num_key_heads"),
)
# A sample is a run of rows. A large model has two of each tensor, and a small one more.
_SAMPLE_VALUES, _TOTAL_SAMPLES, _MAX_SAMPLES = 8192, 2048, 32
_MAX_COMPUTED_VALUES = 1 << 26  # a tensor that is not in its file as it is comes a whole expert at a time


def difference(first: Checkpoint, second: Checkpoint) -> str | None:
    """What shows that they are two models. Fine-tunes share every shape, as DeepSeek-V3 and R1 do."""
    ours, theirs = _comparable(first, second), _comparable(second, first)
    # Vectors are the quickest to read, and are never quantized.
    names = sorted((name for name in ours if name in theirs), key=lambda name: len(ours[name].shape))
    samples, computed = min(max(2, _TOTAL_SAMPLES // max(1, len(names))), _MAX_SAMPLES), 0
    for name in names:
        one, other = ours[name], theirs[name]
        (rows, columns), (other_rows, other_columns) = one.matrix_shape, other.matrix_shape
        if (
            columns != other_columns
            or (rows != other_rows and name not in _VOCAB_TENSORS)
            or not rows * other_rows * columns
        ):
            return f"{name} has the shape {list(one.shape)} in one and {list(other.shape)} in the other"
        if not (one.in_file and other.in_file) and len(one.shape) == 3:
            computed += samples * math.prod(one.shape[1:])
            if computed > _MAX_COMPUTED_VALUES:
                continue
        # The sum was rounded, so compare that.
        added = np.float32(max(norm_offset(first, name), norm_offset(second, name)))
        for run in _runs(min(rows, other_rows), columns, samples):
            a, b = (read_original_rows(*side, run) + added for side in ((first, name, one), (second, name, other)))
            if not mostly_within_rounding(a, b, one.type, other.type):
                return f"the values of {name} differ, as those of two fine-tunes do"
    return None


def _comparable(checkpoint: Checkpoint, other: Checkpoint) -> dict[str, Tensor]:
    """Its tensors, and a part of each that the other has split. The part has the name that it has there."""
    # Integers are tables that no training changes.
    tensors = {name: tensor for name, tensor in checkpoint.tensors.items() if tensor.type not in ("I32", "I64")}
    for name, whole in checkpoint.tensors.items():
        for fused, own, heads_key in _LAST_PARTS:
            if name.endswith(fused) and name not in other and (part := other.tensors.get(name.replace(fused, own))):
                heads, rows = checkpoint.config.count(heads_key), part.matrix_shape[0]
                if len(whole.shape) == 2 and heads <= rows < whole.shape[0]:
                    tensors[part.name] = heads_of(whole, name, heads, (whole.shape[0] - rows) // heads, rows // heads)
    return tensors


def _runs(rows: int, columns: int, max_runs: int) -> Iterator[range]:
    """Evenly spread, or else all of the rows."""
    length = min(rows, -(-_SAMPLE_VALUES // columns))
    count = min(max_runs, -(-rows // length))
    for number in range(count):
        first = max(0, min(rows - length, (2 * number + 1) * rows // (2 * count) - length // 2))
        yield range(first, first + length)
