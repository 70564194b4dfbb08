"""The metadata and the tensors of a GGUF model, from all of its shards."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ktransformers.checkpoint.files import add_entries
from ktransformers.checkpoint.gguf.header import read_gguf
from ktransformers.checkpoint.scaled import ScaledTensor, one_for_each_matrix
from ktransformers.checkpoint.source.layouts import shards_of
from ktransformers.checkpoint.tensor import Entry, FileTensor, Tensor
from ktransformers.errors import ModelError

# Mixtral's first GGUF files have a tensor for each expert.
_ONE_EXPERT = re.compile(r"(blk\.\d+\.ffn_(?:gate|up|down))\.(\d{1,6})\.weight")
# For engines that round activations and the KV cache to FP8 or FP4.
_UNUSED_SCALES = (".input_scale", ".k_scale", ".v_scale")
_SAME_DOWNLOAD = "Download all shards of one quantization again, and keep their names."


def read_gguf_model(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    shards = [Path(shard) for shard in shards_of(path)]
    metadata: dict[str, Any] = {}
    entries: dict[str, Entry] = {}
    for number, shard in enumerate(shards):
        keys, own = read_gguf(shard)
        _check_shard_index(shard, keys, number, len(shards))
        metadata = metadata or keys
        add_entries(entries, own)
    if (expected := metadata.get("split.tensors.count", len(entries))) != len(entries):
        raise ModelError(
            f"The shards of {path} hold {len(entries):,} tensors, but the first says {expected!r:.40}. {_SAME_DOWNLOAD}"
        )

    tensors, stacks = {}, defaultdict[str, dict[int, Entry]](dict)
    for name, entry in entries.items():
        if expert := _ONE_EXPERT.fullmatch(name):
            stacks[f"{expert[1]}_exps.weight"][int(expert[2])] = entry
        else:
            tensors[name] = FileTensor.of(entry)
    return metadata, _with_scales(tensors | {name: FileTensor.stack(name, each) for name, each in stacks.items()})


def _with_scales(stored: dict[str, FileTensor]) -> dict[str, Tensor]:
    """X.scale multiplies an NVFP4 or FP8 X.weight, expert by expert. The converter leaves it out if it is all ones."""
    tensors: dict[str, Tensor] = {name: tensor for name, tensor in stored.items() if not name.endswith(_UNUSED_SCALES)}
    for name, codes in stored.items():
        scales = stored.get(f"{name.removesuffix('.weight')}.scale")
        type = {"F8_E4M3": "FP8", "NVFP4": "NVFP4_SCALED" if scales else None}.get(codes.type)
        if type and name.endswith(".weight") and 0 not in codes.shape:
            if scales:
                del tensors[scales.name]
                scales = one_for_each_matrix(scales, codes)
            tensors[name] = ScaledTensor(name, type, codes.shape, codes, scales, codes.stack_shape[1:])
    return tensors


def _check_shard_index(shard: Path, keys: dict[str, Any], number: int, count: int) -> None:
    own_number, own_count = keys.get("split.no", number), keys.get("split.count", count)
    # llama-gguf-split leaves a count of zero in a file that it has merged.
    if (
        isinstance(own_number, int)
        and isinstance(own_count, int)
        and own_count
        and (own_number, own_count) != (number, count)
    ):
        raise ModelError(
            f"{shard} is shard {own_number + 1} of {own_count}, so its name must end in "
            f"-{own_number + 1:05}-of-{own_count:05}.gguf, with the other shards beside it. {_SAME_DOWNLOAD}"
        )
