"""Finds a model's first layer for multi-token prediction (MTP), and names its tensors as the layer after the last."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.gguf.model import read_gguf_model
from ktransformers.checkpoint.name_table import LAYER
from ktransformers.checkpoint.source.layouts import gguf_files
from ktransformers.checkpoint.tensor import Tensor

_APART = re.compile(r"(?:model\.)?mtp\.(?:layers\.0\.|0\.)?([^.]+)(.*)")  # from the model's layers
_MODULES = {
    "fc": "eh_proj",
    "fc_embedding": "e_proj",
    "fc_hidden": "h_proj",
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "norm": "shared_head.norm",
}
# Later MTP layers, and copies of the model's embedding and head.
_UNUSED = re.compile(r"^(layers|\d+|emb|embed|head)\.|embed_tokens|shared_head[._]head|inv_freq|bias_vl|probs_b_vl")


def mtp_tensors(tensors: Mapping[str, Tensor], config: Config) -> dict[str, Tensor]:
    count, found = config.values.get("num_hidden_layers"), {}
    for name, tensor in tensors.items():
        if apart := _APART.fullmatch(name):
            name = f"model.layers.{count}.{_MODULES.get(apart[1], apart[1])}{apart[2]}"
        if (layer := LAYER.fullmatch(name)) and layer[1] == str(count) and not _UNUSED.search(layer[2]):
            found[name] = tensor.named(name)
    is_dspark = any(".main_proj." in name for name in found)  # another kind of draft, in MTP's place
    return {} if is_dspark else found


def mtp_tensors_beside(path: Path, metadata: Mapping[str, Any], config: Config) -> dict[str, Tensor]:
    """From the file that llama.cpp's converter writes with --mtp. That is its only form of DeepSeek-V4's layer."""
    count, architecture = config.count("num_hidden_layers"), metadata["general.architecture"]
    sizes = [f"{architecture}.{key}" for key in ("embedding_length", "expert_count")]
    for file in gguf_files(file.name for file in path.parent.glob("mtp-*.gguf")):
        keys, tensors = read_gguf_model(path.with_name(file))
        if f"blk.{count}.nextn.enorm.weight" in tensors and all(keys.get(key) == metadata.get(key) for key in sizes):
            # In such a file, the weights that merge DeepSeek-V4's residual streams are the layer's own.
            named = {re.sub("^output_hc", f"blk.{count}.nextn.hc_head", name): own for name, own in tensors.items()}
            return mtp_tensors(named | tensors, config)
    return {}
