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


def mxfp8(weight, tile, name, dtype=torch.uint8):
    stored, values = fp8(weight, tile, name, torch.float8_e8m0fnu)
    return stored | {name: stored[name].view(dtype)}, values


def fp4(groups, scales):
    """The nearest E2M1 numbers, two to a byte with the first one low, and their values."""
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = ((groups.abs() / scales[..., None])[..., None] - magnitudes).abs().argmin(-1)
    nibbles = (codes + 8 * (groups < 0)).flatten(1).to(torch.uint8)
    values = magnitudes[codes].copysign(groups) * scales[..., None]
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4, values.flatten(1)


def nvfp4(weight, modelopt):
    groups = weight.unflatten(1, (-1, 16))
    inverse = 6 * 448 / weight.abs().max() / (1 + torch.rand(()))
    scales = (groups.abs().amax(-1) / 6 * inverse).to(torch.float8_e4m3fn)
    codes, values = fp4(groups, scales.float() * (1 / inverse))
    if modelopt:
        stored = {"weight": codes, "weight_scale_2": 1 / inverse, "input_scale": torch.tensor(0.5)}
    else:
        stored = {"weight_packed": codes, "weight_global_scale": inverse[None], "input_global_scale": torch.ones(1) * 9}
    return stored | {"weight_scale": scales}, values


def deepseek_fp4(weight):
    groups = weight.unflatten(1, (-1, 32))
    scales = (groups.abs().amax(-1) / 6).log2().ceil().exp2()
    codes, values = fp4(groups, scales)
    return {"weight": codes.view(torch.int8), "scale": scales.to(torch.float8_e8m0fnu)}, values


def in_words(nibbles, order=range(8)):
    """Packs each eight of a row into an int32. `order` has the one that goes in each place, from the lowest up."""
    return (nibbles.long().unflatten(1, (-1, 8))[..., list(order)] << torch.arange(0, 32, 4)).sum(-1).int()


def asymmetric_int4(weight, layout, group, dtype=torch.float16):
    index = torch.arange(weight.shape[1]) // group
    scales = torch.stack([part.abs().amax(1) / 8 for part in weight.split(group, 1)], 1).to(dtype)
    zeros = torch.randint(16, scales.shape)  # at random, so that every value is used
    codes = ((weight / scales[:, index]).round() + zeros[:, index]).clamp(0, 15)
    if layout == "compressed-tensors":
        stored = {"weight_packed": in_words(codes), "weight_scale": scales, "weight_zero_point": in_words(zeros.T).T}
    elif layout == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        stored = {"qweight": in_words(codes.T, order), "scales": scales.T, "qzeros": in_words(zeros.T, order)}
    else:
        stored = {"qweight": in_words(codes).T, "scales": scales.T, "g_idx": index.int()}
        stored["qzeros"] = in_words(zeros.T) - 0x11111111 * (layout == "gptq")
    return {name: part.contiguous() for name, part in stored.items()}, (codes - zeros[:, index]) * scales[:, index]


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
