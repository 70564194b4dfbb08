"""Tiny models with the config and the tensors that their publishers use, where transformers would save others."""

import json
import re

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from ktransformers.models.blocks.ngram_hashes import _alike_tokens
from ktransformers.quant_types import FP4_VALUES
from support.families import EVERY_FAMILY, SMALL
from support.tiny import VOCABULARY, save_tiny, save_tokenizer

# transformers derives these from the published keys, and saves them in their place.
_DERIVED = ("per_layer_config", "compress_rates")
_ALSO_DERIVED = {
    "mimo_v2_flash": ("layer_types", "mlp_layer_types", "rope_parameters", "rms_norm_eps"),
    "minimax_m3_vl": (
        "layer_types",
        "mlp_layer_types",
        "rope_parameters",
        "index_n_heads",
        "index_head_dim",
        "index_block_size",
        "index_topk_blocks",
        "index_local_blocks",
    ),
}
_SIGMOID = {"scoring_func": "sigmoid"}
_NOT_SAVED = {
    "deepseek_v3": _SIGMOID,
    "kimi_k25": _SIGMOID,
    "minimax_m2": {**_SIGMOID, "rotary_dim": 16},
    "minimax_m3_vl": {
        **_SIGMOID,
        "architectures": ["MiniMaxM3SparseForCausalLM"],
        "hidden_act": "swigluoai",
        "n_shared_experts": 1,
        "moe_layer_freq": [0, 1],
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.5,
        "sparse_attention_config": {
            "sparse_attention_freq": [0, 1],
            "sparse_num_index_heads": 2,
            "sparse_index_dim": 32,
            "sparse_block_size": 8,
            "sparse_topk_blocks": 5,
            "sparse_init_block": 0,
            "sparse_local_block": 1,
            "sparse_score_type": "max",
        },
    },
    "mimo_v2_flash": {
        **_SIGMOID,
        "topk_method": "noaux_tc",
        "routed_scaling_factor": None,
        "n_shared_experts": None,
        "hybrid_layer_pattern": [0, 1],
        "moe_layer_freq": [0, 1],
        "layernorm_epsilon": 1e-5,
        "rope_theta": 5e6,
        "swa_rope_theta": 1e4,
        "partial_rotary_factor": 0.334,
        "swa_num_attention_heads": 6,
        "swa_num_key_value_heads": 2,
        "swa_head_dim": 48,
        "swa_v_head_dim": 32,
        "sliding_window_size": 39,  # the converter reads sliding_window, which is then the same window
    },
}


def save_as_published(folder, family, fp4=False, **overrides):
    """With `fp4`, DeepSeek-V4's experts are in that format, which llama.cpp's converter insists on."""
    if family.startswith("deepseek_v4"):
        return _save_deepseek(folder, family, fp4, overrides)
    save_tiny(folder, family, **overrides)
    if family == "kimi_k25":  # transformers saves its text layers under the name of its vision layers
        tensors = load_file(file := folder / "model.safetensors")
        save_file({name.replace(".model.blocks.", ".model.layers."): t.clone() for name, t in tensors.items()}, file)
    config = json.loads((folder / "config.json").read_text())
    config["architectures"] = [name.replace("Kimi_K25", "KimiK25") for name in config["architectures"]]
    text = config.get("text_config", config)
    text |= EVERY_FAMILY.get(family, {}) | _NOT_SAVED.get(family, {}) | overrides
    for key in (*_DERIVED, *_ALSO_DERIVED.get(family, ())):
        text.pop(key, None)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _save_deepseek(folder, family, fp4, overrides):
    """The experts have the same values with and without `fp4`."""
    folder.mkdir(exist_ok=True)
    save_tokenizer(folder)
    name = {"deepseek_v4": "DeepseekV4ForCausalLM", "deepseek_v41": "DeepseekV41ForCausalLM"}[family]
    config = {"model_type": family, "architectures": [name], "vocab_size": VOCABULARY, "rms_norm_eps": 1e-6}
    config |= SMALL | EVERY_FAMILY[family] | {"bos_token_id": 0, "eos_token_id": 1} | overrides
    if family == "deepseek_v41":
        config["engram_compressed_vocab_size"] = max(_alike_tokens(folder / "tokenizer.json")) + 1
    random, tensors = np.random.default_rng(0), {}
    for name, shape in deepseek_tensors(config):
        if ".experts." in name:
            codes, powers = random.integers(0, 16, shape), random.integers(122, 124, (shape[0], shape[1] // 32))
            tensors[name] = FP4_VALUES[codes] * np.exp2(powers - 127.0).repeat(32, 1)
            if fp4:
                tensors[name] = torch.from_numpy((codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8)).view(
                    torch.int8
                )
                tensors[name.replace("weight", "scale")] = _e8m0(powers)
        elif "engram.embed" in name:
            tensors[name] = torch.from_numpy(random.normal(size=shape)).to(torch.float8_e4m3fn)
            tensors[name.replace("weight", "scale")] = _e8m0(random.integers(126, 129, (shape[0], shape[1] // 32)))
        elif name.endswith("tid2eid"):
            tensors[name] = torch.from_numpy(
                random.random((shape[0], config["n_routed_experts"])).argsort()[:, : shape[1]].copy()
            )
        elif re.search(r"norm|scale|[qk]_weight", name):
            tensors[name] = random.uniform(0.5, 1.5, shape)
        else:
            tensors[name] = random.normal(
                3 * name.endswith("sink"), 0.3 if len(shape) == 1 else 1.3 * shape[-1] ** -0.5, shape
            )
    as_torch = {name: t if torch.is_tensor(t) else torch.from_numpy(t).float() for name, t in tensors.items()}
    save_file(as_torch, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def _e8m0(powers):
    return torch.from_numpy(powers.astype(np.uint8)).view(torch.float8_e8m0fnu)


def deepseek_tensors(config):
    """The names and shapes of DeepSeek-V4's and V4.1's weights, without their scales."""
    c = type("Config", (), config)
    hidden, streams, is_v41 = c.hidden_size, c.hc_mult, c.model_type == "deepseek_v41"

    def mhc(name, rows, scales):
        return {f"{name}_fn": (rows, streams * hidden), f"{name}_base": (rows,), f"{name}_scale": (scales,)}

    def compressor(name, dim, ratio):
        width = dim * (2 if ratio == 4 and not is_v41 else 1)
        shapes = {f"{name}.wkv.weight": (width, hidden), f"{name}.norm.weight": (dim,)}
        shapes |= {f"{name}.wgate.weight": (width, hidden)} if ratio > 1 else {}
        return shapes | ({} if is_v41 else {f"{name}.ape": (ratio, width)})

    yield from {
        "embed.weight": (c.vocab_size, hidden),
        "head.weight": (c.vocab_size, hidden),
        "norm.weight": (hidden,),
    }.items()
    yield from () if is_v41 else mhc("hc_head", streams, 1).items()
    for layer, ratio in enumerate(c.compress_ratios[: c.num_hidden_layers]):
        all_heads, ranks = c.num_attention_heads * c.head_dim, c.o_groups * c.o_lora_rank
        own = mhc("hc_attn", (2 + streams) * streams, 3) | mhc("hc_ffn", (2 + streams) * streams, 3)
        own |= {
            "attn_norm.weight": (hidden,),
            "ffn_norm.weight": (hidden,),
            "attn.attn_sink": (c.num_attention_heads,),
            "attn.wq_a.weight": (c.q_lora_rank, hidden),
            "attn.q_norm.weight": (c.q_lora_rank,),
            "attn.wq_b.weight": (all_heads, c.q_lora_rank),
            "attn.wkv.weight": (c.head_dim, hidden),
            "attn.kv_norm.weight": (c.head_dim,),
            "attn.wo_a.weight": (ranks, all_heads // c.o_groups),
            "attn.wo_b.weight": (hidden, ranks),
            "ffn.gate.weight": (c.n_routed_experts, hidden),
        }
        by_token = layer < config.get("num_hash_layers", 0)
        own |= (
            {"ffn.gate.tid2eid": (c.vocab_size, c.num_experts_per_tok)}
            if by_token
            else {"ffn.gate.bias": (c.n_routed_experts,)}
        )
        for expert in ("shared_experts", *(f"experts.{number}" for number in range(c.n_routed_experts))):
            inward = c.moe_intermediate_size, hidden
            own |= {f"ffn.{expert}.{w}.weight": inward[:: -1 if w == "w2" else 1] for w in ("w1", "w2", "w3")}
        if layer in c.kv_source_layer_ids if is_v41 else ratio:
            own |= compressor("attn.compressor", c.head_dim, ratio)
            if is_v41:
                own |= {
                    "attn.indexer.wk.weight": (c.index_head_dim, c.head_dim),
                    "attn.indexer.k_norm.weight": (c.index_head_dim,),
                }
            elif ratio == 4:
                own |= compressor("attn.indexer.compressor", c.index_head_dim, ratio)
        if layer in c.index_source_layer_ids if is_v41 else ratio == 4:
            own["attn.indexer.wq_b.weight"] = c.index_n_heads * c.index_head_dim, c.q_lora_rank
            own["attn.indexer.weights_proj.weight"] = c.index_n_heads, hidden
        if layer in config.get("engram_layer_ids", ()):
            heads = (c.engram_max_ngram_size - 1) * c.engram_n_heads
            own["engram.embed.weight"] = c.engram_num_embeddings[c.engram_layer_ids.index(layer)], c.engram_head_dim
            own["engram.wkv.weight"] = (streams + 1) * hidden, heads * c.engram_head_dim
            own |= dict.fromkeys(("engram.q_weight", "engram.k_weight"), (streams, hidden))
        yield from ((f"layers.{layer}.{name}", shape) for name, shape in own.items())
