"""Fills a transformers model with a checkpoint's weights, apart from its routed experts."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.gguf.conversion import USE_SAFETENSORS, original_rows
from ktransformers.checkpoint.name_table import gate_and_up, our_name
from ktransformers.checkpoint.views import integers_of
from ktransformers.errors import ModelError
from ktransformers.graph.weight import Weight
from ktransformers.loading.training import TrainingPlan
from ktransformers.quant_types import dequantize

_CHUNK_FLOATS = 1 << 22
_HELD_ELSEWHERE = re.compile(r".*_exps\.(weight|bias)|.*\.ngram_embd\..*|rope_freqs\.weight")


class TableOnDisk(torch.nn.Module):
    """A frozen embedding that is too large to load."""

    def __init__(self, shards: Sequence[Weight], dtype: torch.dtype) -> None:
        super().__init__()
        self._shards, self._starts = shards, np.cumsum([0, *(shard.shape[0] for shard in shards)])
        self.weight = torch.empty(0, dtype=dtype)  # transformers asks for its device

    def forward(self, ids: Tensor) -> Tensor:
        distinct, places = ids.unique(return_inverse=True)
        return torch.from_numpy(np.concatenate(list(map(self._row, distinct.tolist())))).to(self.weight.dtype)[places]

    def _row(self, number: int) -> Any:
        index = int(self._starts.searchsorted(number, "right")) - 1
        return dequantize(self._shards[index].type, self._shards[index].rows(0, number - int(self._starts[index]), 1))


def load_dense_weights(model: Any, plan: TrainingPlan) -> None:
    checkpoint = plan.checkpoint
    unread = {name for name in checkpoint.tensors if not _HELD_ELSEWHERE.fullmatch(name)}
    empty = [(name, t) for name, t in chain(model.named_parameters(), model.named_buffers()) if t.is_meta]
    for name, tensor in empty:
        is_parameter, ours = (
            isinstance(tensor, torch.nn.Parameter),
            our_name(name, checkpoint.config.text("model_type")),
        )
        # Buffers stay float32, since the router's bias has large values that differ little.
        dtype = torch.float32 if tensor.is_floating_point() and not is_parameter else tensor.dtype
        values = torch.empty(tensor.shape, dtype=dtype, device=plan.device)
        unread -= _read(checkpoint, ours, values)
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, torch.nn.Parameter(values) if is_parameter else values)
    # AutoGPTQ gave every matrix a bias of zeros.
    if unread := {name for name in unread if not name.endswith(".bias") or checkpoint.tensors[name].floats().any()}:
        raise mismatch(checkpoint, f"has no place for {min(unread)}")
    model.tie_weights()


def _read(checkpoint: Checkpoint, name: str, out: Tensor) -> set[str]:
    """Returns the names of the tensors that it came from."""
    keys, values = (name.replace("attn_kv_b", part) for part in ("attn_k_b", "attn_v_b"))
    if name not in checkpoint and keys in checkpoint:
        heads, rank = checkpoint.config.count("num_attention_heads"), out.shape[1]
        to_keys = checkpoint.tensors[keys].floats().reshape(heads, rank, -1).swapaxes(1, 2)
        joined = np.concatenate([to_keys, checkpoint.tensors[values].floats().reshape(heads, -1, rank)], 1)
        out.copy_(torch.from_numpy(joined.reshape(-1, rank)))
        return {keys, values}
    parts = gate_and_up(name) or [name.replace("ssm_conv1d", f"ssm_conv1d_{part}") for part in "qkv"]
    if name not in checkpoint and parts[0] in checkpoint:
        out.copy_(torch.from_numpy(np.concatenate([checkpoint.tensors[part].floats() for part in parts])))
        return set(parts)
    tensor = checkpoint.tensors.get(name)
    if tensor is None or np.prod(tensor.shape) != out.numel():
        raise mismatch(checkpoint, f"needs {name} in the shape {list(out.shape)}")
    if not out.is_floating_point():
        out.copy_(torch.from_numpy(integers_of(tensor)))
        return {name}
    stacked, rows, columns = tensor.stack_shape
    table, step = out.view(stacked, rows, columns), max(1, _CHUNK_FLOATS // columns)
    if stacked > 1:  # a convolution's taps
        table.copy_(torch.from_numpy(tensor.floats()))
    for first in range(0, rows if stacked == 1 else 0, step):
        table[0, first : first + step] = torch.tensor(tensor.row_floats(0, first, min(step, rows - first)))
    if (order := original_rows(checkpoint, name, len(out))) is not None:
        out[torch.from_numpy(order)] = out.clone()
    return {name, keys, values}


def mismatch(checkpoint: Checkpoint, how: str) -> ModelError:
    cure = USE_SAFETENSORS if checkpoint.converted else "Upgrade transformers and ktransformers."
    return ModelError(
        f"The model that transformers {transformers.__version__} makes of {checkpoint.path} {how}. {cure}"
    )
