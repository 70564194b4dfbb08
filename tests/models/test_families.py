"""Each family gives transformers' logits, from safetensors and from GGUF."""

import numpy as np
import pytest
import torch

from ktransformers import LLM
from support.convert import Type, write_gguf
from support.tiny import VOCABULARY, mean_kl, reference_logits, save_tiny

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
VARIANTS = {
    "llama": ("llama", {}),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama3 rope": ("llama", {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}),
    "linear rope": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 4.0}}),
    "granitemoe": ("granitemoe", {}),
    "granitemoe untied": ("granitemoe", {"tie_word_embeddings": False, "attention_bias": True}),
}
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 560).tolist()  # past one chunk and two attention segments


def errors_by_token(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("container", ["safetensors", "gguf"])
def test_logits_equal_transformers(variant, container, kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("KT_ISA", kernels)
    family, options = VARIANTS[variant]
    folder = save_tiny(tmp_path / "model", family, **options)
    with LLM(write_gguf(folder, tmp_path / "model.gguf") if container == "gguf" else folder) as llm:
        errors = errors_by_token(llm.logits(TOKENS), reference_logits(folder, TOKENS))
    # The float16 cache rounds by 2^-11. That may also flip a near-tie in a router, for a token or two.
    assert np.median(errors) < 2e-3
    assert (errors > 5e-3).sum() <= (3 if family == "granitemoe" else 0)


def test_decoding_follows_the_logits_of_a_prefill(tiny_folder):
    with LLM(tiny_folder) as llm:
        generated = llm.generate(TOKENS[:240], max_tokens=40, ignore_eos=True).token_ids
        assert generated == llm.logits(TOKENS[:240] + generated[:-1])[239:].argmax(1).tolist()
    assert len(set(generated)) > 1


@pytest.mark.parametrize(("dtype", "type"), [(torch.float16, Type.F16), (torch.bfloat16, Type.BF16)])
def test_shards_and_both_containers_hold_the_same_weights(dtype, type, tmp_path):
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
