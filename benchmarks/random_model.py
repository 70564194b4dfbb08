"""Layers of Qwen3-30B-A3B's shape with random weights, as a GGUF."""

import itertools
from pathlib import Path

import gguf
import numpy as np
import tokenizers

from ktransformers.graph.memory_weight import MemoryWeight

HIDDEN, HEADS, KV_HEADS, HEAD, EXPERTS, CHOSEN, WIDTH, VOCABULARY = 2048, 32, 4, 128, 128, 8, 768, 4096


def write_model(path: Path, type: str, layers: int) -> None:
    writer, random = gguf.GGUFWriter(path, "qwen3moe"), np.random.default_rng(0)
    for add, value in {
        writer.add_block_count: layers,
        writer.add_context_length: 32768,
        writer.add_embedding_length: HIDDEN,
        writer.add_feed_forward_length: 8 * WIDTH,
        writer.add_head_count: HEADS,
        writer.add_head_count_kv: KV_HEADS,
        writer.add_key_length: HEAD,
        writer.add_value_length: HEAD,
        writer.add_expert_count: EXPERTS,
        writer.add_expert_used_count: CHOSEN,
        writer.add_expert_feed_forward_length: WIDTH,
    }.items():
        add(value)
    writer.add_layer_norm_rms_eps(1e-6)
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pairs = list(itertools.islice(itertools.product(letters, letters), VOCABULARY - len(letters)))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(letters + ["".join(pair) for pair in pairs])
    writer.add_token_merges([" ".join(pair) for pair in pairs])

    def add_matrix(name: str, *shape: int) -> None:
        rows = MemoryWeight.random(name, type, (64, shape[-1]), random).stored
        stored = rows[random.integers(len(rows), size=shape[:-1])]
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=gguf.GGMLQuantizationType[type])

    # The embedding outweighs what the layers add, so each token picks other experts, and none stays in cache.
    writer.add_tensor("token_embd.weight", random.normal(size=(VOCABULARY, HIDDEN)).astype(np.float16))
    writer.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    add_matrix("output", VOCABULARY, HIDDEN)
    for block in (f"blk.{layer}" for layer in range(layers)):
        for name, (width, size) in {
            "attn": (HIDDEN, 1e-4),
            "ffn": (HIDDEN, 1e-3),
            "attn_q": (HEAD, 1),
            "attn_k": (HEAD, 1),
        }.items():
            writer.add_tensor(f"{block}.{name}_norm.weight", np.full(width, size, np.float32))
        writer.add_tensor(f"{block}.ffn_gate_inp.weight", random.normal(0, 20, (EXPERTS, HIDDEN)).astype(np.float32))
        for name, shape in {
            "attn_q": (HEADS * HEAD, HIDDEN),
            "attn_k": (KV_HEADS * HEAD, HIDDEN),
            "attn_v": (KV_HEADS * HEAD, HIDDEN),
            "attn_output": (HIDDEN, HEADS * HEAD),
            "ffn_gate_exps": (EXPERTS, WIDTH, HIDDEN),
            "ffn_up_exps": (EXPERTS, WIDTH, HIDDEN),
            "ffn_down_exps": (EXPERTS, HIDDEN, WIDTH),
        }.items():
            add_matrix(f"{block}.{name}", *shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
