"""Each family in small, with the options of its published models on."""

SMALL = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}


def rope(type="default", theta=1000.0, **more):
    return {"rope_parameters": {"rope_type": type, "rope_theta": theta, **more}}


def yarn(**more):
    return rope("yarn", factor=8.0, original_max_position_embeddings=128, **more)


_LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 64,
    "q_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 48,
}
_DEEPSEEK_EXPERTS = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 64,
    "n_routed_experts": 16,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 2.5,
}
_QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
_DELTA = {
    **_QWEN_EXPERTS,
    "num_hidden_layers": 4,
    "shared_expert_intermediate_size": 32,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}

# With few heads, many scores would be exactly zero, and each library breaks those ties in its own way.
_INDEXER = {"index_n_heads": 20, "index_head_dim": 32, "index_topk": 48}
_SPARSE_LATENT = {**_LATENT, **_DEEPSEEK_EXPERTS, **_INDEXER, "norm_topk_prob": True, "scoring_func": "sigmoid"}
_STREAMS = {"hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "swiglu_limit": 1.5}
_COMPRESSED = {
    **{key: value for key, value in _DEEPSEEK_EXPERTS.items() if key != "first_k_dense_replace"},
    **_INDEXER,
    **_STREAMS,
    "intermediate_size": 64,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 32,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 40,
    "index_topk": 16,
    "scoring_func": "sqrtsoftplus",
    "norm_topk_prob": True,
    "rope_theta": 500.0,
    "compress_rope_theta": 4000.0,
    "rope_scaling": {
        "type": "yarn",
        "factor": 8.0,
        "original_max_position_embeddings": 128,
        "beta_fast": 32,
        "beta_slow": 1,
    },
}
_MROPE = rope(partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True)

FAMILIES = {
    "llama": {},
    "granitemoe": {
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.2,
        "residual_multiplier": 0.6,
        "logits_scaling": 1.5,
        "tie_word_embeddings": True,
    },
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2, **rope()},
    "qwen2": yarn(),
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True, **yarn()},
    "qwen2_moe": {**_QWEN_EXPERTS, "shared_expert_intermediate_size": 128, **rope()},
    "qwen3_moe": {**_QWEN_EXPERTS, "head_dim": 32, "norm_topk_prob": True, **yarn()},
    "deepseek_v2": {**_LATENT, **_DEEPSEEK_EXPERTS, "n_shared_experts": 2, **yarn(mscale=0.707, mscale_all_dim=0.707)},
    "deepseek_v3": {
        **_LATENT,
        **_DEEPSEEK_EXPERTS,
        "n_group": 4,
        "topk_group": 2,
        **yarn(mscale=1.0, mscale_all_dim=1.0),
    },
    "glm4_moe": {
        **_DEEPSEEK_EXPERTS,
        "head_dim": 32,
        "attention_bias": True,
        "use_qk_norm": True,
        **rope(partial_rotary_factor=0.5),
    },
    "glm4_moe_lite": {**_LATENT, **_DEEPSEEK_EXPERTS, "routed_scaling_factor": 1.8, **rope()},
    "minimax_m2": {"num_local_experts": 8, "num_experts_per_tok": 3, "head_dim": 32, **rope(partial_rotary_factor=0.5)},
    "gpt_oss": {
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "head_dim": 32,
        "sliding_window": 40,
        **yarn(truncate=False),
    },
    "qwen3_next": {**_DELTA, **rope(partial_rotary_factor=0.25)},
    "qwen3_5_moe": {**_DELTA, **_MROPE},
    "qwen3_5": {
        **{key: value for key, value in _DELTA.items() if "expert" not in key and "moe" not in key},
        **_MROPE,
        "tie_word_embeddings": True,
    },
    "deepseek_v32": {**_SPARSE_LATENT, "n_group": 4, "topk_group": 2, **yarn(mscale=1.0, mscale_all_dim=1.0)},
    "glm_moe_dsa": {**_SPARSE_LATENT, "num_hidden_layers": 3, "indexer_types": ["full", "shared", "full"], **rope()},
    "glm5_next": {
        **_SPARSE_LATENT,
        **_STREAMS,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "deepseek_sparse_attention", "linear_attention"],
        "mlp_layer_types": ["dense", "sparse", "sparse"],
        "qk_rope_head_dim": 0,
        "mla_use_nope": True,
        "index_kpool": 4,
        "linear_attn_config": {"num_heads": 6, "head_dim": 16, "short_conv_kernel_size": 4, "gate_lower_bound": -5.0},
    },
    "deepseek_v4": {**_COMPRESSED, "num_hidden_layers": 3, "compress_ratios": [0, 4, 128], "num_hash_layers": 1},
    "qwen4_exp": {
        **_DELTA,
        **_MROPE,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        "full_attention_interval": 3,
        "output_gate_type": "sigmoid",
        "hc_count": 4,
        "hc_lowrank": 32,
        "indexer_n_heads": 20,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 48,
        "indexer_compress_ratio": 4,
        "ple_layer_ids": [2],
        "ple_embed_dim": 128,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 100,
        "split_ngram_parts": 4,
    },
    "gemma4": {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 40,
        "head_dim": 32,
        "global_head_dim": 64,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": 275,
        "enable_moe_block": True,
        "num_experts": 8,
        "top_k_experts": 3,
        "moe_intermediate_size": 64,
        "final_logit_softcapping": 3.0,
    },
    "mimo_v2_flash": {
        "num_key_value_heads": 1,
        "head_dim": 48,
        "v_head_dim": 32,
        "sliding_window": 40,
        "attention_value_scale": 0.707,
        "n_routed_experts": 8,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 64,
    },
    "minimax_m3_vl": {
        "layer_types": ["full_attention", "indexed_attention"],
        "mlp_layer_types": ["dense", "sparse"],
        "head_dim": 32,
        "rotary_dim": 16,
        "intermediate_size": 64,
        "dense_intermediate_size": 160,
        "shared_intermediate_size": 64,
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "index_n_heads": 2,
        "index_head_dim": 32,
        "index_block_size": 8,
        "index_topk_blocks": 5,
        **rope(partial_rotary_factor=0.5),
    },
    "mistral4": {
        **_LATENT,
        **_DEEPSEEK_EXPERTS,
        "routed_scaling_factor": 1.0,
        **rope(
            "yarn",
            factor=4.0,
            original_max_position_embeddings=32,
            mscale=1.0,
            mscale_all_dim=1.0,
            llama_4_scaling_beta=0.1,
        ),
    },
}
# transformers lacks these, so llama.cpp is their only reference.
ONLY_IN_LLAMA_CPP = {
    "deepseek_v41": {
        **_COMPRESSED,
        "num_hidden_layers": 6,
        "rms_norm_eps": 1e-20,
        "compress_ratios": [0, 2, 2, 1, 1, 1],
        "kv_source_layer_ids": [1, 3],
        "index_source_layer_ids": [1, 3, 5],
        "index_topk": 24,
        "candidate_source_layer_id": 3,
        "candidate_topk_blocks": 6,
        "candidate_block_size": 8,
        "engram_layer_ids": [1, 2],
        "engram_max_ngram_size": 3,
        "engram_n_heads": 2,
        "engram_head_dim": 32,
        "engram_vocab_size": 100,
        "engram_num_embeddings": [420, 508],
        "engram_pad_token_id": 2,
    },
}
EVERY_FAMILY = FAMILIES | ONLY_IN_LLAMA_CPP
ROUTED = [
    family for family, settings in EVERY_FAMILY.items() if {"num_experts_per_tok", "top_k_experts"} & settings.keys()
]
