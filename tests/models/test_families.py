"""Each family gives transformers' logits, from safetensors and from GGUF."""

import functools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ktransformers import LLM
from ktransformers.models import FAMILIES as OUR_FAMILIES
from support.convert import ARCHITECTURES, Type, write_gguf
from support.families import EVERY_FAMILY, FAMILIES, ROUTED, rope, yarn
from support.selections import logits_and_selections, reference_with
from support.tiny import VOCABULARY, edit_config, errors_by_token, mean_kl, reference_logits, save_tiny, stock_model

LLAMA3_ROPE = rope(
    "llama3", 500.0, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=128
)
WINDOW = {"use_sliding_window": True, "sliding_window": 300, "max_window_layers": 1}
VARIANTS = {
    **{family: (family, {}) for family in ARCHITECTURES},
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama3 rope": ("llama", {**LLAMA3_ROPE, "tie_word_embeddings": True}),
    "linear rope": ("llama", rope("linear", 100.0, factor=4.0)),
    "granitemoe untied": ("granitemoe", {"tie_word_embeddings": False, "attention_bias": True}),
    "DeepSeek-V2-Lite": ("deepseek_v2", {"q_lora_rank": None, "n_group": 1, "topk_group": 1}),
    "DeepSeek-V2": ("deepseek_v2", {"topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2}),
    "Kimi-K2": ("deepseek_v3", {"n_group": 1, "topk_group": 1, **yarn(beta_fast=1.0, mscale=1.0, mscale_all_dim=1.0)}),
    "GLM-4.5-Air": ("glm4_moe", {"use_qk_norm": False}),
}
# A GGUF has no way to say these, or tests/peers has llama.cpp's converter write it.
SAFETENSORS_VARIANTS = {
    **{family: (family, {}) for family in FAMILIES if family not in ARCHITECTURES},
    "Kimi-K2.5": ("kimi_k25", {"n_group": 1, "topk_group": 1}),
    "GLM-5, expanded at first": (
        "glm_moe_dsa",
        {"index_topk": 300, "indexer_types": None, "index_topk_freq": 2, "first_k_dense_replace": 2},
    ),
    "KDA without a bound": (
        "glm5_next",
        {"linear_attn_config": {"num_heads": 6, "head_dim": 16, "gate_lower_bound": None, "safe_gate": False}},
    ),
    "deepseek_v4 all by token": (
        "deepseek_v4",
        {
            "num_hash_layers": 3,
            "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 48},
        },
    ),
    "gemma4 dense": (
        "gemma4",
        {
            "enable_moe_block": False,
            "num_kv_shared_layers": 0,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": False,
        },
    ),
    "mixtral window": ("mixtral", {"sliding_window": 70}),
    "qwen2 window": ("qwen2", WINDOW),
    "qwen2_moe window, dense layer": ("qwen2_moe", {**WINDOW, "mlp_only_layers": [0]}),
    "qwen3_moe window, dense layer": ("qwen3_moe", {**WINDOW, "decoder_sparse_step": 2, "norm_topk_prob": False}),
    "deepseek_v3 odd": (
        "deepseek_v3",
        {"rope_interleave": False, "kv_lora_rank": 40, "attention_bias": True, **yarn(mscale=2.0, mscale_all_dim=0.5)},
    ),
    "glm4_moe_lite ending dense": ("glm4_moe_lite", {"mlp_layer_types": ["sparse", "dense"]}),
    "qwen3_next ending in delta": (
        "qwen3_next",
        {
            "layer_types": ["full_attention", "linear_attention"],
            "num_hidden_layers": 2,
            "mlp_only_layers": [0],
            "linear_value_head_dim": 24,
        },
    ),
}
CASES = [
    *((variant, container) for variant in VARIANTS for container in ("safetensors", "gguf")),
    *((variant, "safetensors") for variant in SAFETENSORS_VARIANTS),
    *((variant, "older gguf") for variant in ("deepseek_v2", "deepseek_v3", "qwen3_next")),
]
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 560).tolist()  # past one chunk and two attention segments


def reference_for(folder):
    """Gives the logits, for our selections if it has any."""
    model = stock_model(folder)
    plain = functools.cache(lambda: reference_with([], model, TOKENS))
    return lambda masks: reference_with(masks, model, TOKENS) if masks else plain()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(variant):
        family, options = (VARIANTS | SAFETENSORS_VARIANTS)[variant]
        folder = save_tiny(tmp_path_factory.mktemp("model"), family, **options)
        return SimpleNamespace(folder=folder, reference=reference_for(folder))

    return save


def agrees(model, reference, routed=True):
    logits, masks = logits_and_selections(model, TOKENS, decoded=40)
    errors = errors_by_token(logits, reference(masks))
    print(f"median {np.median(errors):.1e}, and {(errors > 5e-3).sum()} tokens above 5e-3")
    # The float16 cache rounds by 2^-11. That may also flip a near-tie in a router, for a token or two.
    return max(np.median(errors), np.median(errors[-40:])) < 2e-3 and (errors > 5e-3).sum() <= 3 * routed


def test_every_family_is_tested():
    assert EVERY_FAMILY.keys() == OUR_FAMILIES.keys()


@pytest.mark.parametrize("kernels", ["portable", None])  # and the fastest. The kernel tests have those between
@pytest.mark.parametrize(("variant", "container"), CASES)
def test_logits_equal_transformers(variant, container, saved, kernels, tmp_path, monkeypatch):
    if kernels:
        monkeypatch.setenv("KT_ISA", kernels)
    model, family = saved(variant).folder, (VARIANTS | SAFETENSORS_VARIANTS)[variant][0]
    if container != "safetensors":
        model = write_gguf(model, tmp_path / "model.gguf", older=container == "older gguf")
    assert agrees(model, saved(variant).reference, routed=family in (*ROUTED, "kimi_k25"))


@pytest.mark.parametrize(
    ("variant", "mistake"),
    [
        ("qwen2", yarn(attention_factor=1.0)),
        ("qwen3", yarn(beta_slow=2.0)),
        ("mixtral", rope(theta=1100.0)),
        ("qwen2_moe", {"norm_topk_prob": True}),
        ("qwen3_moe", {"num_experts_per_tok": 2}),
        ("deepseek_v2", yarn(mscale=1.0, mscale_all_dim=1.0)),
        ("DeepSeek-V2", {"topk_method": "greedy"}),
        ("deepseek_v3", {"topk_group": 3}),
        ("deepseek_v3", {"rope_interleave": False}),
        ("glm4_moe", {"routed_scaling_factor": 2.4}),
        ("minimax_m2", rope(partial_rotary_factor=1.0)),
        ("gpt_oss", {"sliding_window": 41}),
        ("gpt_oss", {"swiglu_limit": 8.0}),
        ("gpt_oss", yarn(truncate=True)),
        ("qwen3_next", rope(partial_rotary_factor=0.5)),
        ("qwen3_5_moe", rope(theta=2000.0, partial_rotary_factor=0.25)),
        ("mimo_v2_flash", {"sliding_window_size": 40}),
        ("mistral4", {"rope_scaling": {"llama_4_scaling_beta": 0.11}}),
        ("minimax_m3_vl", {"index_topk_blocks": 4}),
        ("minimax_m3_vl", {"swiglu_limit": 8.0}),
        ("deepseek_v32", {"index_topk": 47}),
        ("glm5_next", {"swiglu_limit": 1.6}),
        ("glm5_next", {"hc_sinkhorn_iters": 1}),
        ("deepseek_v4", {"sliding_window": 41}),
        ("deepseek_v4", {"index_topk": 17}),
        ("qwen4_exp", {"output_gate_type": "silu"}),
        ("qwen4_exp", {"eos_token_id": TOKENS[7]}),
        ("gemma4", {"final_logit_softcapping": 3.1}),
    ],
    ids=str,
)
def test_the_comparison_notices_a_small_mistake(variant, mistake, saved, tmp_path):
    folder = shutil.copytree(saved(variant).folder, tmp_path / "model")
    edit_config(folder, **mistake)
    assert not agrees(folder, saved(variant).reference)


def test_decoding_follows_the_logits_of_a_prefill(tiny_folder):
    with LLM(tiny_folder) as llm:
        generated = llm.generate(TOKENS[:240], max_tokens=40, ignore_eos=True).token_ids
        assert generated == llm.logits(TOKENS[:240] + generated[:-1])[239:].argmax(1).tolist()
    assert len(set(generated)) > 1


@pytest.mark.parametrize(("dtype", "type"), [(torch.float16, Type.F16), (torch.bfloat16, Type.BF16)])
def test_shards_and_both_containers_hold_the_same_weights(dtype, type, tmp_path, monkeypatch):
    monkeypatch.setenv("KT_ISA", "portable")  # BF16 instructions would round the activations too
    folder = save_tiny(tmp_path / "model", "granitemoe", dtype, save_options={"max_shard_size": "200KB"})
    write_gguf(folder, tmp_path / "split.gguf", type, split_max_tensors=9)
    assert len(list(folder.glob("*.safetensors"))) > 1
    expected = reference_logits(folder, TOKENS[:50])
    for model in (folder, tmp_path / "split-00002-of-00003.gguf"):
        with LLM(model) as llm:
            assert mean_kl(expected, llm.logits(TOKENS[:50])) < 1e-3


@pytest.fixture(scope="module")
def smollm_reference(smollm_folder):
    from pydoc_data.topics import topics

    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(smollm_folder).encode(topics["exceptions"])[:200]
    return tokens, reference_logits(smollm_folder, tokens)


@pytest.mark.parametrize(("quantize", "limit"), [(None, 0.005), ("q8_0", 0.01), ("q4_k", 0.1)])
def test_smollm_stays_close_to_float32(smollm_folder, smollm_reference, quantize, limit):
    tokens, expected = smollm_reference
    with LLM(smollm_folder, quantize=quantize) as llm:
        assert mean_kl(expected, llm.logits(tokens)) < limit


def test_smollm_runs_from_a_gguf_alone(smollm_gguf, smollm_reference):
    tokens, expected = smollm_reference
    with LLM(smollm_gguf) as llm:
        assert mean_kl(expected, llm.logits(tokens)) < 0.01
        answer = llm.chat([{"role": "user", "content": "What is the capital of France?"}], max_tokens=200)
    assert "Paris" in answer.text
    assert answer.finish_reason == "stop"
