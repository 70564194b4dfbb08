"""A NaN or an infinity fails one request, and says where it began."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ktransformers import LLM, KTransformersError
from support.tiny import save_tiny
from support.weights import edited_weights


@pytest.mark.parametrize(
    ("family", "tensor", "value", "origin"),
    [
        ("llama", "layers.1.mlp.up_proj.weight", np.nan, "layer 1, in the op mlp_gate_up"),
        ("llama", "layers.0.post_attention_layernorm.weight", np.inf, "layer 0, in the op ffn_norm"),
        ("llama", "layers.1.self_attn.v_proj.weight", 1e9, "layer 1, in the op attention\\."),  # past float16
        ("gpt_oss", "layers.1.self_attn.sinks", np.inf, "layer 1, in the op attention\\."),
        ("qwen3_next", "layers.0.linear_attn.dt_bias", -np.inf, "layer 0, in the op gated_delta"),
        ("qwen3_next", "layers.0.linear_attn.A_log", np.inf, "layer 0, in the op gated_delta"),
        ("llama", "lm_head.weight", np.nan, "the op head"),
        ("deepseek_v3", "layers.1.mlp.gate.e_score_correction_bias", np.nan, "layer 1, in the op route\\."),
        ("deepseek_v3", "layers.0.self_attn.kv_b_proj.weight", np.nan, "layer 0, in the op attention\\."),
        (
            "gpt_oss",
            "layers.0.mlp.experts.gate_up_proj_bias",
            np.inf,
            "layer 0, in the op experts",
        ),  # despite the clamp
        ("qwen3_next", "layers.2.linear_attn.conv1d.weight", np.nan, "layer 2, in the op gated_delta"),
        ("qwen3_next", "layers.1.mlp.shared_expert_gate.weight", np.inf, "layer 1, in the op shared_gate_up"),
    ],
)
def test_the_layer_and_the_op_are_named(family, tensor, value, origin, tmp_path):
    with edited_weights(save_tiny(tmp_path, family)) as weights:
        next(weight for name, weight in weights.items() if name.endswith(tensor)).view(-1)[0] = value
    with LLM(tmp_path) as llm:
        for run in (llm.generate, llm.logits):
            with pytest.raises(KTransformersError, match=f"NaN or an infinity, first in {origin}"):
                run(list(range(2, 90)))


@pytest.mark.parametrize("family", ["deepseek_v3", "qwen3_next"])
def test_the_other_requests_go_on_as_if_alone(family, tmp_path):
    with edited_weights(save_tiny(tmp_path, family)) as weights:
        weights["model.embed_tokens.weight"][99, 0] = np.nan
        weights["lm_head.weight"][99] = 0  # so that nobody draws it

    def answer(prompt):
        try:
            return llm.generate(prompt, max_tokens=30, ignore_eos=True).token_ids
        except KTransformersError as error:
            return str(error)

    # The longest has its NaN in a chunk that draws no token.
    prompts = [[5, 6], [5, 99, 6], [7] * 200, [99] + [8] * 700, [9, 10, 11], [99], [12] * 40]
    with LLM(tmp_path) as llm, ThreadPoolExecutor(len(prompts)) as pool:
        alone = list(map(answer, prompts))
        assert list(pool.map(answer, prompts)) == alone
    assert ["first in the op embed" in result for result in alone] == [99 in prompt for prompt in prompts]
