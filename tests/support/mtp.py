"""Tiny models with a layer for multi-token prediction (MTP), which transformers neither saves nor runs."""

import json
import re
from contextlib import closing
from itertools import pairwise

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from kt_machine.machine import Machine
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from ktransformers.runner.step import SequenceChunk, Step
from support.families import FAMILIES, SMALL
from support.published_layout import save_as_published
from support.tiny import edit_config, tiny_model

MTP_FAMILIES = ("deepseek_v3", "deepseek_v32", "glm4_moe", "glm4_moe_lite", "glm_moe_dsa")
MTP_FAMILIES += ("qwen3_5", "qwen3_5_moe", "qwen3_next")
# Their layers have a window, recurrent state or several streams, and llama.cpp is their only reference.
NEWER_MTP_FAMILIES = ("deepseek_v4", "glm5_next", "mimo_v2_flash", "qwen4_exp")
_DIM = SMALL["hidden_size"]
_NAMES = ("eh_proj", "enorm", "hnorm", "shared_head.norm")
_QWEN_NAMES = ("fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")


def _one_layer_more(family):
    count = (SMALL | FAMILIES[family])["num_hidden_layers"]
    own = {"layer_types": ["linear_attention"] * 3 + ["full_attention"] * 2} if family.startswith("qwen") else {}
    own |= {"indexer_types": ["full", "shared", "full", "full"]} if family == "glm_moe_dsa" else {}
    return count, own | {"num_hidden_layers": count + 1}


def _own_weights():
    source = torch.Generator().manual_seed(0)
    projection = torch.randn(_DIM, 2 * _DIM, generator=source) * (2 * _DIM) ** -0.5
    return projection, *(0.5 + torch.rand(_DIM, generator=source) for _ in range(3))


def save_with_mtp(folder, family, fp4=False, **overrides):
    """The last layer of a deeper model becomes the MTP layer, under its publisher's names."""
    if family in NEWER_MTP_FAMILIES:
        return _save_newer(folder, family, overrides | {"fp4": fp4})
    count, deeper = _one_layer_more(family)
    tensors = load_file(file := save_as_published(folder, family, **deeper | overrides) / "model.safetensors")
    if is_qwen := family.startswith("qwen"):
        tensors = {re.sub(rf".*layers\.{count}\.", "mtp.layers.0.", name): own for name, own in tensors.items()}
    for name, weight in zip(_QWEN_NAMES if is_qwen else _NAMES, _own_weights(), strict=True):
        prefix = "mtp" if is_qwen else f"model.layers.{count}"
        tensors[f"{prefix}.{name}.weight"] = weight - (is_qwen and weight.ndim == 1) * 1.0  # its norms are offsets
    if not is_qwen:  # copies of the model's own
        tensors[f"model.layers.{count}.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
        tensors[f"model.layers.{count}.shared_head.head.weight"] = tensors["lm_head.weight"].clone()
    save_file(tensors, file, {"format": "pt"})
    return _without_last_layer(folder, family, count)


def _without_last_layer(folder, family, count):
    config = json.loads((folder / "config.json").read_text())
    lists = {key: own[:count] for key, own in config.get("text_config", config).items() if key.endswith("_types")}
    key = "mtp_num_hidden_layers" if family.startswith("qwen") else "num_nextn_predict_layers"
    edit_config(folder, num_hidden_layers=count, **lists, **{key: 1})
    return folder


def _newer_layer(family, count, dim):
    """The settings of a model with that layer as its last, the start of its tensors' names, and its further weights."""
    norms, wide, given = {"enorm.weight": (dim,), "hnorm.weight": (dim,)}, 4 * dim, FAMILIES[family]
    if family == "deepseek_v4":
        shapes = norms | {"e_proj.weight": (dim, dim), "h_proj.weight": (dim, dim), "norm.weight": (dim,)}
        shapes |= {"hc_head_fn": (4, wide), "hc_head_base": (4,), "hc_head_scale": (1,)}
        return {"compress_ratios": [*given["compress_ratios"], 0]}, "mtp.0.", shapes
    if family == "glm5_next":
        last = {"layer_types": "deepseek_sparse_attention", "mlp_layer_types": "sparse"}
        shapes = norms | {"eh_proj.weight": (dim, 2 * dim), "shared_head.norm.weight": (dim,)}
        return {key: [*given[key], kind] for key, kind in last.items()}, f"model.language_model.layers.{count}.", shapes
    if family == "mimo_v2_flash":
        shapes = norms | {"eh_proj.weight": (dim, 2 * dim), "final_layernorm.weight": (dim,)}
        return {"mlp_layer_types": ["dense", "sparse", "dense"]}, "model.mtp.layers.0.", shapes
    mixer = {"hc_norm": (wide,), "input_mix_weight_down": (32, wide), "input_mix_weight_up": (wide, 32)}
    shapes = {f"hyper_connection_mixer.{part}.weight": shape for part, shape in mixer.items()}
    shapes |= {"pre_fc_norm_embedding.weight": (dim,), "pre_fc_norm_hidden.weight": (wide,)}
    shapes |= {"fc_embedding.weight": (dim, dim), "fc_hidden.weight": (dim, dim)}
    return {"layer_types": [*given["layer_types"], "full_attention"]}, "mtp.", shapes


def _save_newer(folder, family, overrides):
    settings, source = SMALL | FAMILIES[family] | overrides, torch.Generator().manual_seed(0)
    deeper, prefix, shapes = _newer_layer(family, count := settings["num_hidden_layers"], settings["hidden_size"])
    file = save_as_published(folder, family, num_hidden_layers=count + 1, **deeper | overrides) / "model.safetensors"
    of_layer = prefix + "layers.0." * (family == "qwen4_exp")
    tensors = {re.sub(rf".*layers\.{count}\.", of_layer, name): own for name, own in load_file(file).items()}
    for name, shape in shapes.items():
        values = torch.rand(shape, generator=source) - 0.5
        if shape[1:]:  # which Q8_0 holds exactly, since llama.cpp's converter insists on that for DeepSeek-V4's
            values = (values * 254).round().index_fill(1, torch.arange(0, shape[1], 32), 127) / 1024
        tensors[prefix + name] = values + (len(shape) == 1 and family != "qwen4_exp")  # whose norms are offsets
    if family == "glm5_next":  # its layer has one stream
        tensors = {name: own for name, own in tensors.items() if not (name.startswith(prefix) and "hc" in name)}
    if family == "mimo_v2_flash":  # it has two more layers, for later tokens
        tensors[f"{prefix}pre_mlp_layernorm.weight"] = tensors.pop(f"{prefix}post_attention_layernorm.weight")
        first = {name: own for name, own in tensors.items() if name.startswith(prefix)}
        tensors |= {name.replace(".0.", f".{n}."): -own for name, own in first.items() for n in (1, 2)}
    save_file(tensors, file, {"format": "pt"})
    return _without_last_layer(folder, family, count)


def reference_draft_logits(family, tokens):
    """transformers runs the deeper model twice. The second time, its last layer gets what an MTP layer gets."""
    model, (projection, *norms) = tiny_model(family, **_one_layer_more(family)[1]).eval(), _own_weights()
    text, seen = getattr(model.model, "language_model", model.model), {}

    def norm(x, weight):
        return torch.nn.functional.rms_norm(x, (_DIM,), weight, text.config.rms_norm_eps)

    def swap(_, arguments):
        seen["before"] = arguments[0]
        return seen.get("given", arguments[0]), *arguments[1:]

    text.layers[-1].register_forward_pre_hook(swap)
    text.layers[-1].register_forward_hook(lambda *call: seen.update(after=call[2]))
    with torch.no_grad():
        model(ids := torch.tensor([tokens[:-1]]), use_cache=False)
        following, states = text.embed_tokens(torch.tensor([tokens[1:]])), text.norm(seen["before"])
        seen["given"] = torch.cat([norm(following, norms[0]), norm(states, norms[1])], -1) @ projection.T
        model(ids, use_cache=False)
        after = seen["after"][0] if isinstance(seen["after"], tuple) else seen["after"]
        return model.lm_head(norm(after, norms[2]))[0].numpy()


def draft_logits_of(runner, tokens):
    """Row i guesses token i + 2. The rows first only fill the layer's KV cache, and are then computed again.

    Each step moves the recurrent state to another slot.
    """
    count, rows, pages = len(tokens) - 1, [], range(runner.num_pages)
    for number, (begin, end) in enumerate(pairwise([0, count - 6, count - 3, count - 2, count - 1, count])):
        runner.copy_state(1 - number % 2, slot := number % 2)
        states = runner.run(Step.of([SequenceChunk(tokens[begin:end], begin, pages, [None], slot)])).token_states
        for outputs, own in (0, runner.mtp.fork_state(slot)), (end - begin, slot):
            step = Step.of([SequenceChunk(tokens[begin + 1 : end + 1], begin, pages, [None] * outputs, own)])
            rows.append(runner.mtp.predict(step, states)[0].logits)
    return np.concatenate(rows)


def draft_logits(model, tokens):
    loaded = load(str(model), EngineConfig(), Machine())
    with closing(loaded.service.engine):
        return draft_logits_of(loaded.runner, tokens)
