"""The tensors of a folder of safetensors files, with each layer's experts as one."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.files import add_entries, read_text
from ktransformers.checkpoint.names import ROUTED_EXPERTS
from ktransformers.checkpoint.safetensors.header import read_safetensors
from ktransformers.checkpoint.source import layouts
from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN, Entry, FileTensor
from ktransformers.errors import ModelError
from ktransformers.quant_types import GGML_TYPES, block_of

# Parsing an index of 200,000 names as JSON would take as long as reading all the headers.
_FILE_IN_INDEX = re.compile(r':\s*"([^"]+)"')


def safetensors_files(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    present = layouts.safetensors_weights(path.name for path in folder.iterdir())
    if not present or not (folder / layouts.INDEX).exists():
        return [folder / name for name in present]
    values = set(_FILE_IN_INDEX.findall(read_text(folder / layouts.INDEX)))
    listed = {Path(value).name for value in values if value.lower().endswith(".safetensors")}
    # Some repositories keep the index of the model that they were converted from.
    return [folder / name for name in sorted(present if listed.isdisjoint(present) else listed)]


def read_safetensors_model(folder: Path, config: Config) -> dict[str, FileTensor]:
    entries: dict[str, Entry] = {}
    for file in safetensors_files(folder):
        add_entries(entries, read_safetensors(file))
    tensors, stacks = {}, defaultdict[tuple[str, str], dict[int, Entry]](dict)
    for name, entry in entries.items():
        layer, _, rest = name.partition(".experts.")
        number, _, part = rest.partition(".")
        if number.isdecimal() and len(number) < 7:
            stacks[layer, part][int(number)] = entry
        else:
            tensors[name] = FileTensor.of(entry)
    for (layer, part), experts in stacks.items():
        tensors[f"{layer}.experts.{part}"] = FileTensor.stack(f"{layer}.experts.{part}", experts)
    for name, tensor in list(tensors.items()):
        if ROUTED_EXPERTS.fullmatch(name) and tensor.type == "U8":
            tensors[name] = _merged_experts(tensor, tensors.pop(name.replace(".weight", ".ggml_type"), None), config)
    return tensors


def _merged_experts(flat: FileTensor, type_id: FileTensor | None, config: Config) -> FileTensor:
    """Upstream's merged checkpoints hold a GGUF's bytes, with the number of their type unless that is F32's zero."""
    number = int.from_bytes(type_id.rows(0, 0, 1).codes.tobytes(), "little") if type_id and 0 < type_id.size <= 8 else 0
    if not (type := GGML_TYPES.get(number)):
        raise ModelError(
            f"{flat.name} has the unknown type {number}, perhaps from a fork of llama.cpp. {DOWNLOAD_AGAIN}"
        )
    hidden_size, ffn_dim = config.count("hidden_size"), config.expert_width
    shape = (
        config.count("num_local_experts"),
        *((hidden_size, ffn_dim) if "down" in flat.name else (ffn_dim, hidden_size)),
    )
    experts = replace(flat, type=type, shape=shape)
    if experts.size != flat.size or shape[-1] % block_of(type)[0]:
        raise ModelError(
            f"{flat.name} in {flat.entries[0].path} has {flat.size:,} bytes, but its config calls for {list(shape)} in "
            f"{type}, which is {experts.size:,}. Use the config of the model that was merged."
        )
    return experts
