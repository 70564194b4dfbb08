"""Writes a transformers folder as a GGUF file, laid out as llama.cpp expects. It shares no code with our readers."""

import json
import sys
from pathlib import Path

import gguf
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
Type = gguf.GGMLQuantizationType


def download(model):
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]))


def write_gguf(folder, target, type=Type.F32, edit=lambda writer: None, **writer_options):
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(target, config["model_type"], **writer_options)
    head_width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    _add_config(writer, config, head_width)
    _add_tokenizer(writer, folder, "refact" if config["model_type"] == "granitemoe" else "smollm")
    for name, tensor in _tensors(folder, config, head_width):
        stays_float = tensor.ndim == 1 or "ffn_gate_inp" in name
        if type == Type.BF16 and not stays_float:
            writer.add_tensor(name, tensor.bfloat16().contiguous().view(torch.uint8).numpy(), raw_dtype=type)
        else:
            kind = Type.F32 if stays_float else type
            writer.add_tensor(name, gguf.quants.quantize(tensor.float().contiguous().numpy(), kind), raw_dtype=kind)
    edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def _tensors(folder, config, head_width):
    architecture = gguf.MODEL_ARCH.GRANITE_MOE if config["model_type"] == "granitemoe" else gguf.MODEL_ARCH.LLAMA
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for file in sorted(folder.glob("*.safetensors")):
        for name, tensor in load_file(file).items():
            if ".input_linear." in name:
                for half, rows in zip(("gate", "up"), tensor.chunk(2, dim=1), strict=True):
                    yield f"blk.{name.split('.')[2]}.ffn_{half}_exps.weight", rows
                continue
            if ".q_proj." in name or ".k_proj." in name:  # GGUF turns adjacent pairs, not the two halves of a head
                tensor = tensor.unflatten(0, (-1, 2, head_width // 2)).transpose(1, 2).flatten(0, 2)
            yield names.get_name(name, try_suffixes=(".weight", ".bias")), tensor


def _add_config(writer, config, head_width):
    rope = {"rope_theta": config.get("rope_theta"), **(config.get("rope_parameters") or {})}
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope.get("rope_type") == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if rope.get("rope_type") == "llama3":
        from transformers import LlamaConfig
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](LlamaConfig(**config))
        plain = rope["rope_theta"] ** (-torch.arange(0, head_width, 2) / head_width)
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "num_local_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "vocab_size": writer.add_vocab_size,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "attention_multiplier": writer.add_attention_scale,
        "embedding_multiplier": writer.add_embedding_scale,
        "residual_multiplier": writer.add_residual_scale,
        "logits_scaling": writer.add_logit_scale,
    }.items():
        if key in config:
            add(config[key])


def _add_tokenizer(writer, folder, pre):
    document = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in document["added_tokens"]}
    ids = document["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


if __name__ == "__main__":
    write_gguf(download(GRANITE), Path(sys.argv[1]), Type.BF16)
