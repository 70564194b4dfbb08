"""Quantizes a transformers folder as published checkpoints are. It shares no code with our readers."""

import json
import re
import shutil

import gguf
import torch
from safetensors.torch import load_file, save_file

from support.convert import Type, gguf_tensors
from support.tiny import edit_config

LINEAR = r"\.(\w+_proj(_with_mqa)?|w[123]|in_proj_qkvz?|in_proj_z)\.weight"


def fp8(weight, tile=(128, 128), name="weight_scale_inv", dtype=torch.float32):
    """The stored tensors, and the values that they stand for."""
    rows, columns = weight.shape
    tile = min(tile[0], rows), min(tile[1], columns)
    largest = torch.nn.functional.max_pool2d(weight.abs()[None], tile, ceil_mode=True)[0]
    # Uneven on purpose, so that a scale in the wrong place shows.
    scales = (largest / 448 * (1.01 + 7 * torch.rand(largest.shape))).to(dtype)
    each = scales.float().repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)[:rows, :columns]
    codes = (weight / each).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {"weight": codes, name: scales}, codes.float() * each


def int4(weight, group, dtype):
    groups = weight.unflatten(1, (-1, group))
    scales = (groups.abs().amax(-1) / 7.5).to(dtype)
    codes = (groups / scales.float()[..., None]).round().clamp(-8, 7)
    packed = ((codes.flatten(1).long() + 8).unflatten(1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).int()
    stored = {"weight_packed": packed, "weight_scale": scales, "weight_shape": torch.tensor(weight.shape)}
    return stored, (codes * scales.float()[..., None]).flatten(1)


def quantize_folder(source, target, quantize, config, pattern=LINEAR):
    """Writes the quantized model to `target`, and makes `source` hold exactly the values that it stands for."""
    torch.manual_seed(0)
    shutil.copytree(source, target)
    values, stored = load_file(source / "model.safetensors"), {}
    for name, weight in values.items():
        if re.search(f"{pattern}$", name):
            parts, values[name] = quantize(weight)
            stored |= {name.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
        else:
            stored[name] = weight
    save_file(stored, target / "model.safetensors")
    save_file(values, source / "model.safetensors", {"format": "pt"})
    edit_config(target, quantization_config=config)
    return target


def write_merged(values, quantized, target, type=Type.Q8_0):
    """Upstream's layout: GGUF's names, `quantized`'s linears, and the experts of `values` as a GGUF's bytes."""
    config = json.loads((values / "config.json").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.DEEPSEEK2, config["num_hidden_layers"])
    tensors = {}
    for name, tensor in load_file(quantized / "model.safetensors").items():
        if ".experts." not in name:
            name = name.replace("e_score_correction_bias", "e_score_correction.bias")
            tensors[names.get_name(name, try_suffixes=(".weight", ".bias", ".weight_scale_inv"))] = tensor
    for name, tensor in gguf_tensors(values, config, older=True).items():
        if "_exps" in name:
            tensors[name] = torch.from_numpy(gguf.quants.quantize(tensor.numpy(), type)).view(torch.uint8).flatten()
            if type != Type.F32:
                tensors[name.replace(".weight", ".ggml_type")] = torch.tensor(int(type))
    target.mkdir()
    shards = [[name for name in tensors if name.startswith(f"blk.{n}.")] for n in range(config["num_hidden_layers"])]
    for number, own in enumerate([[name for name in tensors if not name.startswith("blk.")], *shards]):
        save_file({name: tensors[name] for name in own}, target / f"model-{number:05}-of-{len(shards):05}.safetensors")
    return target
