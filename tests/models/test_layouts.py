"""The same model, laid out as various converters and publishers have it, gives the same logits."""

import json
import shutil

import numpy as np
import pytest
import torch

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.gguf_config import config_from_gguf
from ktransformers.models import build_graph
from support.convert import write_gguf
from support.hollow import DEEPSEEK_V3, deepseek_v3_tensors, write_hollow
from support.tiny import edit_config, errors_by_token, reference_logits, save_tiny
from support.weights import edited_weights, logits_of, refusal


def fused(tensors, parts, name, axis):
    for first in [key for key in tensors if f".{parts[0]}." in key]:
        keys = [first.replace(parts[0], part) for part in parts]
        tensors[first.replace(parts[0], name)] = torch.cat([tensors.pop(key) for key in keys], axis)
    return tensors


def one_for_each_expert(tensors):
    for name in [name for name in tensors if "_exps" in name]:
        tensors |= {name.replace("_exps", f".{number}"): expert for number, expert in enumerate(tensors.pop(name))}
    return tensors


def heads_not_stacked(tensors):
    for name in [name for name in tensors if "attn_k_b" in name]:
        values = name.replace("k_b", "v_b")
        tensors[name.replace("k_b", "kv_b")] = torch.cat([tensors[name].mT, tensors[values]], 1).flatten(0, 1)
        tensors[name], tensors[values] = tensors[name].flatten(0, 1), tensors[values].flatten(0, 1)
    return tensors


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("mixtral", one_for_each_expert),
        ("qwen2", lambda tensors: fused(tensors, ("attn_q", "attn_k", "attn_v"), "attn_qkv", 0)),
        ("qwen3_moe", lambda tensors: fused(tensors, ("ffn_gate_exps", "ffn_up_exps"), "ffn_gate_up_exps", 1)),
        ("deepseek_v3", heads_not_stacked),
    ],
)
def test_other_gguf_layouts(family, change, tmp_path):
    folder = save_tiny(tmp_path / "model", family)
    changed = write_gguf(folder, tmp_path / "changed.gguf", change=change)
    np.testing.assert_array_equal(logits_of(changed), logits_of(write_gguf(folder, tmp_path / "usual.gguf")))


@pytest.mark.parametrize("family", ["mixtral", "qwen3_5_moe"])
def test_experts_as_transformers_holds_them_in_memory(family, tmp_path):
    fused_folder = save_tiny(tmp_path / "fused", family, save_options={"save_original_format": False})
    np.testing.assert_array_equal(logits_of(fused_folder), logits_of(save_tiny(tmp_path / "usual", family)))


def test_layers_that_predict_further_tokens_are_skipped(tmp_path):
    folder = save_tiny(tmp_path / "model", "glm4_moe", num_hidden_layers=3)
    edit_config(folder, num_hidden_layers=2)
    with edited_weights(folder) as weights:
        weights["model.layers.2.eh_proj.weight"] = weights["mtp.fc.weight"] = torch.ones(96, 192)
    expected = logits_of(folder)
    with edited_weights(shutil.copytree(folder, tmp_path / "without")) as weights:
        for name in [name for name in weights if "layers.2." in name or "mtp" in name]:
            del weights[name]
    np.testing.assert_array_equal(logits_of(tmp_path / "without"), expected)

    def with_predictor(tensors):
        more = {name.replace("blk.1.", "blk.2."): tensor for name, tensor in tensors.items()}
        return tensors | more | {"blk.2.nextn.eh_proj.weight": torch.ones(96, 192)}

    def count_it(writer):
        writer.add_block_count(3)
        writer.add_nextn_predict_layers(1)

    path = write_gguf(tmp_path / "without", tmp_path / "model.gguf", change=with_predictor, edit=count_it)
    np.testing.assert_allclose(logits_of(path), expected, atol=1e-2)
    edit_config(folder, num_hidden_layers=1)
    assert "does not call for, such as blk.1." in refusal(folder)


def test_an_expert_that_is_missing_is_named(tmp_path):
    folder = save_tiny(tmp_path, "qwen3_moe")
    with edited_weights(folder) as weights:
        del weights["model.layers.1.mlp.experts.3.up_proj.weight"]
    assert "lacks the tensor model.layers.1.mlp.experts.up_proj.weight of expert 3" in refusal(folder)


def test_the_published_deepseek_v3_fits_and_has_a_compressed_cache(tmp_path):
    tensors = list(deepseek_v3_tensors())
    assert len(tensors) == 91_991  # as its index has
    graph = build_graph(Checkpoint.open(write_hollow(tmp_path, DEEPSEEK_V3, tensors, 163)))
    assert graph.state_bytes_per_token == 61 * (512 + 64) * 2


def test_a_config_with_one_layer_too_few_drops_no_real_layer(tmp_path):
    edit_config(save_tiny(tmp_path, "deepseek_v3"), num_hidden_layers=1, num_nextn_predict_layers=1)
    assert "does not call for, such as blk.1." in refusal(tmp_path)


@pytest.mark.parametrize(
    ("family", "dropped", "added"),
    [
        (
            "qwen3",
            [],
            {
                "rope_scaling": {
                    "rope_type": "yarn",
                    "factor": 2.0,
                    "original_max_position_embeddings": 64,
                    "rope_theta": 1000.0,
                }
            },
        ),
        *((family, ["rope_parameters"], {}) for family in ("mixtral", "minimax_m2", "gpt_oss")),
        ("deepseek_v3", ["routed_scaling_factor", "n_group", "topk_group"], {}),
    ],
)
def test_a_config_means_what_it_does_in_transformers(family, dropped, added, tmp_path):
    path = save_tiny(tmp_path, family) / "config.json"
    path.write_text(
        json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key not in dropped} | added)
    )
    assert np.median(errors_by_token(logits_of(tmp_path), reference_logits(tmp_path, range(2, 60)))) < 2e-3


@pytest.mark.parametrize(
    ("architecture", "keys", "expected"),
    [
        ("deepseek2", {"expert_count": 256}, {"n_group": 8, "topk_group": 4}),
        ("deepseek2", {"expert_count": 256, "expert_group_count": 1}, {"n_group": 1}),
        ("deepseek2", {"expert_count": 384}, {"beta_fast": 1.0}),
        ("qwen2moe", {"feed_forward_length": 5632, "expert_used_count": 4}, {"moe_intermediate_size": 1408}),
    ],
)
def test_what_the_first_conversions_left_out(architecture, keys, expected):
    keys = {
        f"{architecture}.{key}": value for key, value in (keys | {"block_count": 61, "embedding_length": 7168}).items()
    }
    assert (
        config_from_gguf("old.gguf", keys | {"general.architecture": architecture}).values.items() >= expected.items()
    )
