"""FP8, FP4 and int4 checkpoints give the logits of the values that they stand for."""

import functools
import json
import shutil

import numpy as np
import pytest
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from ktransformers import KTransformersError
from ktransformers.checkpoint.checkpoint import Checkpoint, config_in
from ktransformers.checkpoint.safetensors.quantization_config import quantization_of
from ktransformers.checkpoint.scan import scan
from support.quantized import LINEAR, asymmetric_int4, deepseek_fp4, fp8, int4, mxfp8, nvfp4, quantize_folder
from support.tiny import edit_config, errors_by_token, reference_logits, save_tiny
from support.weights import edited_weights, logits_of, refusal

TOKENS = range(2, 60)
WIDE = {"hidden_size": 288, "moe_intermediate_size": 160}  # several blocks, and a last one that is partly used
BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
EXPERTS = r"\.experts\.\d+\.\w+\.weight"


def compressed(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": weights}}}


AWQ, GPTQ = {"quant_method": "awq", "bits": 4}, {"quant_method": "gptq", "bits": 4, "group_size": 128}
ASYMMETRIC = compressed(type="int", num_bits=4, symmetric=False)


def same_values(quantized, values):
    """Whether every weight reads as the same numbers."""
    ours, theirs = Checkpoint.open(quantized).tensors, Checkpoint.open(values).tensors
    np.testing.assert_equal(
        *({name: tensor.floats() for name, tensor in tensors.items()} for tensors in (ours, theirs))
    )


@pytest.mark.parametrize(
    ("family", "options", "quantize", "config"),
    [
        ("deepseek_v3", WIDE, fp8, BLOCKS),
        ("deepseek_v3", {**WIDE, "qk_nope_head_dim": 24, "kv_lora_rank": 160}, fp8, BLOCKS),  # heads across blocks
        ("qwen3_next", WIDE, functools.partial(fp8, dtype=torch.bfloat16), BLOCKS),
        ("qwen3_moe", WIDE, functools.partial(fp8, dtype=torch.float8_e8m0fnu), BLOCKS),
        ("glm4_moe", WIDE, functools.partial(fp8, tile=(1, 9999), name="weight_scale"), compressed(type="float")),
        ("mixtral", {}, functools.partial(fp8, tile=(9999, 9999), name="weight_scale"), {"quant_method": "fp8"}),
        ("qwen3_moe", WIDE, functools.partial(mxfp8, tile=(1, 32), name="weight_scale_inv"), {"quant_method": "mxfp8"}),
    ],
    ids=["blocks", "odd heads", "bf16 scales", "power-of-two scales", "per channel", "per tensor", "MXFP8"],
)
def test_fp8(family, options, quantize, config, tmp_path):
    values = save_tiny(tmp_path / "values", family, **options)
    quantized = quantize_folder(values, tmp_path / "fp8", quantize, config, LINEAR)
    same_values(quantized, values)
    assert np.median(errors_by_token(logits_of(quantized), reference_logits(values, TOKENS))) < 2e-3


@pytest.mark.parametrize(
    ("group", "dtype", "type"),
    [
        (32, torch.bfloat16, "INT4_BF16"),
        (64, torch.float16, "INT4_F16"),
        (32, torch.float32, "INT4_F32"),
        (128, torch.bfloat16, "INT4_G128"),
        (256, torch.float16, "INT4_G128"),
    ],
)
def test_int4(group, dtype, type, tmp_path):
    values = save_tiny(
        tmp_path / "values", "deepseek_v3", hidden_size=768, moe_intermediate_size=256, n_routed_experts=8
    )
    config = compressed(type="int", num_bits=4, symmetric=True, group_size=group)
    quantized = quantize_folder(
        values, tmp_path / "int4", functools.partial(int4, group=group, dtype=dtype), config, EXPERTS
    )
    edit_config(quantized, model_type="kimi_k2")
    same_values(quantized, values)
    assert Checkpoint.open(quantized).tensors["blk.1.ffn_up_exps.weight"].type == type
    # The experts meet int8 activations twice, and each rounding is under 1% of a vector's length.
    assert np.median(errors_by_token(logits_of(quantized), reference_logits(values, TOKENS))) < 0.02


@pytest.mark.parametrize(("block", "type"), [(128, "FP8"), (32, "FP8_MX")], ids=["V4", "V4.1"])
def test_the_spelling_of_deepseek_v4(block, type, tmp_path):
    def quantize(weight):
        is_expert = 160 in weight.shape
        return deepseek_fp4(weight) if is_expert else mxfp8(weight, (block, block), "scale", torch.float8_e8m0fnu)

    values = save_tiny(tmp_path / "values", "deepseek_v3", **WIDE, intermediate_size=192, qk_nope_head_dim=24)
    config = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [block, block]}
    quantized = quantize_folder(values, tmp_path / "quantized", quantize, config)
    same_values(quantized, values)
    tensors = Checkpoint.open(quantized).tensors
    assert [tensors[f"blk.1.{name}.weight"].type for name in ("attn_kv_b", "ffn_up_exps")] == [type, "MXFP4_PAIRS"]
    assert np.median(errors_by_token(logits_of(quantized), reference_logits(values, TOKENS))) < 0.02


def test_the_shards_of_an_ngram_table_share_a_scale(tmp_path):
    table, shards = "model.layers.0.ple.ple_embedding.ngram_embedding", torch.randn(2, 5, 160).to(torch.float8_e4m3fn)
    with edited_weights(save_tiny(tmp_path)) as weights:
        weights |= {f"{table}.shard_{number}.weight": shard for number, shard in enumerate(shards)}
        weights[f"{table}.weight_scale"] = torch.tensor([0.375], dtype=torch.bfloat16)
    ours = [tensor.floats() for name, tensor in sorted(Checkpoint.open(tmp_path).tensors.items()) if "ngram" in name]
    np.testing.assert_array_equal(ours, shards.float() * 0.375)


def zero_points(layout, group, dtype=torch.float16):
    return functools.partial(asymmetric_int4, layout=layout, group=group, dtype=dtype)


@pytest.mark.parametrize(
    ("quantize", "config", "type"),
    [
        (functools.partial(nvfp4, modelopt=True), {"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4_PAIRS"),
        (functools.partial(nvfp4, modelopt=False), compressed(type="float", num_bits=4), "NVFP4_PAIRS"),
        (zero_points("awq", 64), AWQ | {"group_size": 64, "version": "GEMM"}, "INT4_Z64"),
        (zero_points("gptq", 128), GPTQ | {"desc_act": True, "static_groups": True}, "INT4_Z128"),
        (zero_points("gptq_v2", 96), GPTQ | {"group_size": 96, "checkpoint_format": "gptq_v2"}, "INT4_Z32"),
        (zero_points("compressed-tensors", 32, torch.bfloat16), ASYMMETRIC, "INT4_Z32"),
    ],
    ids=["ModelOpt", "compressed NVFP4", "AWQ", "GPTQ", "GPTQ v2 with a short last group", "compressed int4"],
)
def test_four_bits_with_a_second_scale_or_zero_points(quantize, config, type, tmp_path):
    shapes = {"hidden_size": 256, "moe_intermediate_size": 128, "n_routed_experts": 8, "qk_nope_head_dim": 20}
    values = save_tiny(tmp_path / "values", "deepseek_v3", **shapes)  # its heads begin inside a word of eight rows
    quantized = quantize_folder(values, tmp_path / "quantized", quantize, config, rf"({EXPERTS}|kv_b_proj\.weight)")
    same_values(quantized, values)
    tensors = Checkpoint.open(quantized).tensors
    experts = tensors["blk.1.ffn_up_exps.weight"]
    assert experts.type == type
    np.testing.assert_array_equal(experts.row_floats(5, 13, 22), experts.floats()[5, 13:35])
    assert scan(tensors.values())[0] == []
    assert np.median(errors_by_token(logits_of(quantized), reference_logits(values, TOKENS))) < 0.02


def test_autogptq_gives_every_matrix_a_bias_of_zeros(tmp_path):
    def quantize(weight):
        stored, values = asymmetric_int4(weight, "gptq", 32)
        return stored | {"bias": torch.zeros(len(weight), dtype=torch.float16)}, values

    values = save_tiny(tmp_path / "values", "mixtral")
    biased = quantize_folder(shutil.copytree(values, tmp_path / "copy"), tmp_path / "biased", quantize, GPTQ)
    plain = quantize_folder(values, tmp_path / "plain", zero_points("gptq", 32), GPTQ)
    np.testing.assert_array_equal(logits_of(biased), logits_of(plain))


def test_the_mxfp4_of_gpt_oss(tmp_path):
    values = save_tiny(tmp_path / "values", "gpt_oss")
    quantized = shutil.copytree(values, tmp_path / "mxfp4")
    with edited_weights(values) as floats, edited_weights(quantized) as stored:
        for name in [name for name in floats if name.endswith("_proj")]:
            experts, columns, rows = stored.pop(name).shape
            least = 122 if "gate_up" in name else 116
            blocks = stored[f"{name}_blocks"] = torch.randint(
                256, (experts, rows, columns // 32, 16), dtype=torch.uint8
            )
            scales = stored[f"{name}_scales"] = torch.randint(least, least + 3, blocks.shape[:-1], dtype=torch.uint8)
            floats[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).contiguous()
    edit_config(quantized, quantization_config={"quant_method": "mxfp4"})
    same_values(quantized, values)
    assert np.median(errors_by_token(logits_of(quantized), reference_logits(values, TOKENS))) < 0.02


def test_the_mxfp4_of_compressed_tensors(tmp_path):
    def mxfp4(weight):
        blocks = torch.randint(256, (1, len(weight), weight.shape[1] // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)[0].T.contiguous()
        return {"weight_packed": blocks[0].flatten(1), "weight_scale": scales[0]}, values

    values = save_tiny(tmp_path / "values", "qwen3_moe")
    same_values(quantize_folder(values, tmp_path / "mxfp4", mxfp4, compressed(type="float", num_bits=4)), values)


@pytest.fixture(scope="module")
def fp8_llama(tmp_path_factory):
    root = tmp_path_factory.mktemp("fp8")
    return quantize_folder(save_tiny(root / "values"), root / "fp8", fp8, BLOCKS)


UP = "model.layers.0.mlp.up_proj."


@pytest.mark.parametrize(
    ("tensors", "config", "cause"),
    [
        ({f"{UP}weight_scale_inv": None}, BLOCKS, f"lacks the tensor {UP}weight_scale_inv"),
        ({f"{UP}weight_scale_inv": torch.ones(5, 3)}, BLOCKS, "does not fit its weight"),
        ({f"{UP}weight_scale_inv": torch.ones(2, 1, dtype=torch.int32)}, BLOCKS, "must be floats"),
        ({f"{UP}weight_zero_point": torch.ones(1)}, BLOCKS, "asymmetric"),
        (
            {f"{UP}weight": torch.ones(160, 96).to(torch.float8_e5m2), f"{UP}weight_scale_inv": None},
            BLOCKS,
            "the type F8_E5M2",
        ),
        ({f"{UP}pre_quant_scale": torch.ones(96)}, BLOCKS, "smoothed"),
        ({}, compressed(type="int", num_bits=8), "weights are int8"),
    ],
)
def test_what_cannot_run_is_named(fp8_llama, tensors, config, cause, tmp_path):
    folder = shutil.copytree(fp8_llama, tmp_path / "model")
    with edited_weights(folder) as weights:
        weights.update(tensors)
        for name in [name for name, tensor in tensors.items() if tensor is None]:
            del weights[name]
    edit_config(folder, quantization_config=config)
    assert cause in refusal(folder)


ROTATED = {"config_groups": {"R4": {"apply": [{"location": "weight_input"}, {"location": "input"}]}}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"quant_method": "bitsandbytes"}, "quantized by bitsandbytes"),
        (BLOCKS | {"weight_block_size": [64, 64]}, "FP8 in blocks of 64 x 64"),
        (AWQ | {"version": "gemv"}, "AWQ in the gemv layout"),
        (GPTQ | {"checkpoint_format": "marlin"}, "GPTQ in the marlin layout"),
        (GPTQ | {"bits": 8}, "GPTQ int8"),
        (GPTQ | {"dynamic": {"-:.*attn.*": {}, "+:.*down_proj": {"bits": 3}}}, "GPTQ int3"),
        (GPTQ | {"group_size": 16}, "groups of 16"),
        (GPTQ | {"desc_act": True}, "desc_act"),
        (compressed(type="int", num_bits=4, actorder="group"), "actorder: group"),
        (compressed(type="float", num_bits=6) | {"format": "mxfp6-pack-quantized"}, "mxfp6"),
        (ASYMMETRIC | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (ASYMMETRIC | {"transform_config": ROTATED}, "rotated activations"),
        ({"quant_method": "modelopt", "quantized_layers": {"mlp": {"quant_algo": "NVFP4_AWQ"}}}, "NVFP4_AWQ"),
        (None, "hf_quant_config.json says that the weights are ModelOpt's W4A16_AWQ"),
    ],
)
def test_the_config_alone_shows_a_format_that_we_lack(config, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
    if not config:
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "W4A16_AWQ"}}))
    with pytest.raises(KTransformersError, match=cause):
        quantization_of(config_in(tmp_path))


@pytest.fixture(scope="module")
def narrow_llama(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("narrow"), hidden_size=192)


def with_one_quantized(source, folder, quantize, config, **changes):
    """Each change maps a part of the weight to its replacement, or to None."""
    folder = shutil.copytree(source, folder / "model")
    with edited_weights(folder) as weights:
        parts = quantize(weights.pop(f"{UP}weight"))[0]
        parts |= {name: change(parts[name]) for name, change in changes.items()}
        weights |= {UP + name: part for name, part in parts.items() if part is not None}
    edit_config(folder, quantization_config=config)
    return folder


@pytest.mark.parametrize(
    ("quantize", "config", "changes", "cause"),
    [
        (zero_points("gptq", 64), GPTQ, {"g_idx": lambda index: index.flip(0)}, "desc_act"),
        (zero_points("gptq", 64), AWQ, {}, "in the gemm layout"),
        (zero_points("gptq", 64), None, {}, "must be AWQ's or GPTQ's"),
        (zero_points("awq", 16), AWQ, {}, "a group must have 32 columns"),
        (zero_points("compressed-tensors", 64), ASYMMETRIC, {"weight_zero_point": lambda _: None}, "lacks the tensor"),
        (functools.partial(nvfp4, modelopt=True), None, {"weight_scale_2": lambda _: None}, "lacks the tensor"),
        (functools.partial(nvfp4, modelopt=True), None, {"weight_scale_2": lambda _: torch.ones(2)}, "one float"),
    ],
)
def test_parts_that_do_not_fit_are_named(narrow_llama, quantize, config, changes, cause, tmp_path):
    assert cause in refusal(with_one_quantized(narrow_llama, tmp_path, quantize, config, **changes))


@pytest.mark.parametrize(("inverse", "is_damage"), [(1e6, False), (0, True), (np.inf, True)])
def test_the_scan_knows_that_a_global_scale_divides(narrow_llama, inverse, is_damage, tmp_path):
    quantize, change = functools.partial(nvfp4, modelopt=False), lambda scale: torch.full_like(scale, inverse)
    folder = with_one_quantized(narrow_llama, tmp_path, quantize, None, weight_global_scale=change)
    found = [damage.tensor for damage in scan(Checkpoint.open(folder).tensors.values())[0]]
    assert found == [f"{UP}weight_global_scale"] * is_damage


def test_the_activation_scales_are_ignored(fp8_llama, tmp_path):
    folder = shutil.copytree(fp8_llama, tmp_path / "model")
    with edited_weights(folder) as weights:
        weights |= {f"{UP}input_scale": torch.ones(1), "model.layers.0.self_attn.k_scale": torch.ones(1)}
    np.testing.assert_array_equal(logits_of(folder), logits_of(fp8_llama))
