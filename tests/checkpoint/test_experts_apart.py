"""Routed experts from another file, merged checkpoints, and experts that stay on disk."""

import shutil
from functools import partial
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import torch
import transformers

from ktransformers.backends.cpu.packing import footprint_of, plan_packing
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.combine import open_model
from ktransformers.errors import ModelError
from ktransformers.models import build_graph
from ktransformers.runner.step import MAX_BATCHED_TOKENS
from support.commands import kt
from support.convert import ARCHITECTURES, Type, write_gguf
from support.families import ROUTED
from support.graphs import prefill_then_decode
from support.quantized import LINEAR, fp8, int4, quantize_folder, write_merged
from support.tiny import edit_config, errors_by_token, reference_logits, save_tiny
from support.weights import edited_weights, logits_of, refusal, staged_memory

TOKENS = list(range(2, 90))
SHAPE = {"hidden_size": 288, "num_hidden_layers": 3}


@pytest.fixture(scope="module")
def r1(tmp_path_factory):
    """DeepSeek-V3's shape with FP8 linears and Q8_0 experts, where some gates lie far below the range of exp()."""
    root = tmp_path_factory.mktemp("r1")
    values = save_tiny(root / "values", "deepseek_v3", **SHAPE)
    with edited_weights(values) as weights:
        for name in weights:
            if ".experts." in name and "gate_proj" in name:
                weights[name][:4] *= 200
            if ".experts." in name and "up_proj" in name:
                weights[name][:4] /= 200
    published = quantize_folder(values, root / "fp8", fp8, {"quant_method": "fp8"}, LINEAR)
    experts = write_gguf(values, root / "experts-Q8_0.gguf", Type.Q8_0)
    merged = write_merged(values, published, root / "merged")
    with edited_weights(values) as weights:
        for name in (name for name in weights if ".experts." in name):
            weights[name] = torch.from_numpy(
                gguf.quants.dequantize(gguf.quants.quantize(weights[name].numpy(), Type.Q8_0), Type.Q8_0)
            )
    bare = shutil.copytree(published, root / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    return SimpleNamespace(values=values, published=published, experts=experts, merged=merged, bare=bare)


def test_the_gates_of_that_model_do_lie_far_below_minus_89(r1):
    model, lowest = transformers.AutoModelForCausalLM.from_pretrained(r1.values), []

    def note(experts, arguments):
        x, chosen, _ = arguments
        lowest.append(torch.einsum("tkrc,tc->tkr", experts.gate_up_proj[chosen, :4], x).min().item())

    for layer in model.model.layers[1:]:
        layer.mlp.experts.register_forward_pre_hook(note)
    model(torch.tensor([TOKENS]))
    assert max(lowest) < -500


def test_fp8_linears_and_q8_0_experts_give_finite_and_right_logits(r1, kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("KT_ISA", kernels)
    logits = prefill_then_decode(r1.published, TOKENS, 8, experts=str(r1.experts))
    assert np.isfinite(logits).all()
    # The experts meet int8 activations twice, and each rounding is under 1% of a vector's length.
    assert np.median(errors_by_token(logits, reference_logits(r1.values, TOKENS))) < 0.02
    complete = shutil.copytree(r1.merged, shutil.copytree(r1.bare, tmp_path / "complete"), dirs_exist_ok=True)
    for model, experts in ((complete, None), (r1.bare, r1.merged), (r1.published, r1.merged), (r1.published, complete)):
        np.testing.assert_array_equal(logits_of(model, TOKENS, experts=experts), logits)


def test_a_folder_with_only_the_config_takes_every_weight_from_the_gguf(r1):
    np.testing.assert_array_equal(logits_of(r1.bare, experts=r1.experts), logits_of(r1.experts))


def test_that_config_gives_what_an_older_gguf_left_out(r1, tmp_path):
    def forget_groups(writer):
        writer.kv_data[0] = {key: value for key, value in writer.kv_data[0].items() if "expert_group" not in key}

    whole, older = (
        write_gguf(r1.values, tmp_path / f"{n}.gguf", edit=edit) for n, edit in enumerate((id, forget_groups))
    )
    assert np.median(errors_by_token(logits_of(older), logits_of(whole))) > 0.01
    assert np.median(errors_by_token(logits_of(r1.bare, experts=older), logits_of(whole))) < 1e-4


def test_a_merged_checkpoint_of_another_model_is_refused(r1, tmp_path):
    other = save_tiny(tmp_path / "other", "deepseek_v3", **SHAPE, q_lora_rank=64)
    assert "are not the same model" in refusal(other, experts=r1.merged)


def test_a_merged_checkpoint_needs_its_own_config(r1, tmp_path):
    assert "this one as --experts" in refusal(r1.merged)
    other = shutil.copytree(r1.bare, tmp_path / "other")
    edit_config(other, moe_intermediate_size=32)
    assert "Use the config of the model that was merged" in refusal(other, experts=r1.merged)


def test_merged_float32_experts_have_no_type(r1, tmp_path):
    merged = write_merged(r1.values, r1.values, tmp_path / "merged", Type.F32)
    np.testing.assert_array_equal(logits_of(r1.bare, experts=merged), logits_of(r1.values))


def only_experts(tensors):
    return {name: tensor for name, tensor in tensors.items() if "_exps" in name}


def test_a_gguf_may_hold_nothing_but_the_experts(r1, tmp_path):
    experts = write_gguf(r1.values, tmp_path / "experts.gguf", Type.Q8_0, change=only_experts)
    np.testing.assert_array_equal(logits_of(r1.published, experts=experts), logits_of(r1.published, experts=r1.experts))


@pytest.mark.parametrize(
    ("family", "options", "change", "cause"),
    [
        ("qwen3_moe", {}, dict, "one is a deepseek_v3 model and the other a qwen3_moe"),
        ("deepseek_v3", {}, dict, "num_hidden_layers is 3 in one and 2 in the other"),
        ("deepseek_v3", {**SHAPE, "moe_intermediate_size": 32}, dict, "_exps.weight has the shape"),
        ("deepseek_v3", {**SHAPE, "first_k_dense_replace": 2}, dict, "the second has no blk.1."),
        ("deepseek_v3", {**SHAPE, "q_lora_rank": 64}, only_experts, "_exps.weight differ"),
        (
            "deepseek_v3",
            SHAPE,
            lambda tensors: {name: tensor * 1.01 for name, tensor in tensors.items()},
            "two fine-tunes",
        ),
    ],
)
def test_the_experts_of_another_model_are_refused(r1, family, options, change, cause, tmp_path):
    other = write_gguf(
        save_tiny(tmp_path / "other", family, **options), tmp_path / "other.gguf", Type.Q8_0, change=change
    )
    message = refusal(r1.published, experts=other)
    assert "are not the same model" in message
    assert cause in message


def tuned(ending, by):
    """As a merged adapter that changed one kind of tensor, and left the routers alone."""

    def change(tensors):
        name = max(name for name in tensors if name.endswith(ending))
        noise = torch.randn(tensors[name].shape, generator=torch.Generator().manual_seed(0))
        return tensors | {name: tensors[name] + by * tensors[name].std() * noise}

    return change


@pytest.mark.parametrize(
    ("ending", "type", "by"),
    [
        ("attn_output.weight", Type.BF16, 0.002),
        ("attn_output.weight", Type.Q8_0, 0.02),
        ("attn_q_b.weight", Type.Q4_0, 0.2),
        ("attn_v_b.weight", Type.Q8_0, 0.02),
        ("ffn_down_shexp.weight", Type.Q8_0, 0.02),
        ("ffn_up_exps.weight", Type.Q8_0, 0.02),
        ("token_embd.weight", Type.Q8_0, 0.02),
        ("attn_norm.weight", Type.Q4_0, 0.05),
        ("exp_probs_b.bias", Type.Q4_0, 0.01),
        ("ffn_gate_inp.weight", Type.Q4_0, 0.001),
    ],
)
def test_any_shared_tensor_tells_a_fine_tune_from_a_quantization(r1, ending, type, by, tmp_path):
    assert open_model(str(r1.values), str(write_gguf(r1.values, tmp_path / "same.gguf", type))).experts_source
    other = write_gguf(r1.values, tmp_path / "other.gguf", type, change=tuned(ending, by))
    assert f"{ending} differ, as those of two fine-tunes do" in refusal(r1.values, experts=other)


@pytest.mark.parametrize("family", [family for family in ROUTED if family in ARCHITECTURES])
def test_what_a_conversion_rearranges_is_no_fine_tune(family, tmp_path):
    folder = save_tiny(tmp_path / "model", family, torch.bfloat16)
    newer, older = (write_gguf(folder, tmp_path / f"{old}.gguf", Type.F16, older=old) for old in (False, True))
    for model, experts in ((folder, newer), (folder, older), (older, newer), (newer, folder)):
        assert open_model(str(model), str(experts)).experts_source
    other = write_gguf(folder, tmp_path / "other.gguf", Type.F16, change=tuned("attn_output.weight", 0.01))
    with pytest.raises(ModelError, match="two fine-tunes"):
        open_model(str(folder), str(other))


@pytest.mark.parametrize("type", [Type.F16, Type.Q8_0, Type.Q5_1, Type.MXFP4])
def test_outliers_and_weights_too_small_for_a_format_are_no_fine_tune(r1, type, tmp_path):
    with edited_weights(folder := shutil.copytree(r1.values, tmp_path / "model")) as weights:
        weights["model.embed_tokens.weight"][100:] *= 1e-6
        weights["model.layers.0.self_attn.o_proj.weight"][:, 5] *= 100
    assert open_model(str(folder), str(write_gguf(folder, tmp_path / "model.gguf", type))).experts_source


@pytest.mark.parametrize("quantize", [fp8, *(partial(int4, group=group, dtype=torch.bfloat16) for group in (32, 128))])
def test_a_quantized_release_takes_a_gguf_of_the_original(quantize, tmp_path):
    original = save_tiny(tmp_path / "original", "qwen3_moe", hidden_size=128)
    experts = write_gguf(original, tmp_path / "model.gguf", Type.BF16)
    release = quantize_folder(original, tmp_path / "release", quantize, {}, r"\.(q|up)_proj\.weight")
    assert open_model(str(release), str(experts)).experts_source


@pytest.mark.parametrize("which", ["published", "experts"])
def test_a_model_larger_than_memory_maps_its_experts_and_says_so(r1, which, tmp_path, monkeypatch):
    model = getattr(r1, which)
    expected, graph = logits_of(model), build_graph(Checkpoint.open(model))
    needs = footprint_of(graph, plan_packing(graph), MAX_BATCHED_TOKENS)
    monkeypatch.setenv("KT_TEST_ROOT", str(staged_memory(tmp_path, needs.loaded - needs.mappable // 4)))
    np.testing.assert_array_equal(logits_of(model), expected)
    log = kt("bench", model, "--prompt", 1, "--generate", 0).stderr
    assert "warning: The model needs" in log
    assert "of experts mapped from disk" in log


def test_the_commands_take_experts(r1):
    assert "Q8_0" in kt("bench", r1.published, "--experts", r1.experts, "--prompt", 1, "--generate", 0).stderr
    assert f"experts from {r1.experts}" in kt("doctor", r1.published, "--experts", r1.experts, "--json").stdout
