"""MiMo's published files: their config's own keys, and FP8 attention weights that were quantized in shards."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.errors import ModelError
from ktransformers.models import build_graph
from ktransformers.training.model import load_for_training
from support.adapters import TOKENS, agrees, logits_of
from support.graphs import prefill_then_decode
from support.published_layout import save_as_published
from support.tiny import edit_config, reference_logits, save_tiny

SHARDS = 2
# As published: a shard has 192 rows of keys under full attention, so a block ends among its values.
SHAPE = {
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": SHARDS,
    "head_dim": 192,
    "v_head_dim": 128,
}


def in_shards(folder, fused):
    """Quantizes Q, K and V in place, and returns the logits of their rounded values."""
    file, random = folder / "model.safetensors", torch.Generator().manual_seed(0)
    rounded = load_file(file)
    stored = dict(rounded)
    for layer in range(2):
        names = [f"model.layers.{layer}.self_attn.{part}_proj.weight" for part in "qkv"]
        parts = [stored.pop(name).unflatten(0, (SHARDS, -1)) for name in names]
        whole, sizes = torch.cat(parts, 1), [part.shape[1] for part in parts]
        scales = 0.002 + 0.01 * torch.rand(SHARDS, -(-sum(sizes) // 128), 2, generator=random)
        each = scales.repeat_interleave(128, 1).repeat_interleave(128, 2)[:, : sum(sizes)]
        codes = (whole / each).to(torch.float8_e4m3fn)
        rounded |= {
            name: part.flatten(0, 1) for name, part in zip(names, (codes.float() * each).split(sizes, 1), strict=True)
        }
        blocks = scales.tensor_split([sizes[0] // 128, -(-sum(sizes[:2]) // 128)], 1)
        apart = zip(names, codes.split(sizes, 1), blocks, strict=True)
        for name, own, own_scales in [(names[0].replace("q_proj", "qkv_proj"), codes, scales)] if fused else apart:
            stored |= {name: own.flatten(0, 1).clone(), f"{name}_scale_inv": own_scales.flatten(0, 1).clone()}
    save_file({name: tensor.clone() for name, tensor in rounded.items()}, file)
    expected = reference_logits(folder, TOKENS)
    save_file(stored, file)
    return expected


@pytest.mark.parametrize("fused", [False, True])
def test_each_row_gets_the_scales_of_its_shard(fused, tmp_path):
    expected = in_shards(save_tiny(tmp_path, "mimo_v2_flash", **SHAPE), fused)
    assert agrees(prefill_then_decode(tmp_path, TOKENS, 2), expected)
    edit_config(tmp_path, num_key_value_heads=4)
    with pytest.raises(ModelError, match="not the 4 shards"):
        build_graph(Checkpoint.open(tmp_path))


def test_the_publishers_keys_are_read_for_serving_and_for_training(tmp_path):
    ropes = {
        kind: {"rope_type": "default", "rope_theta": theta, "partial_rotary_factor": 0.5}
        for kind, theta in {"full_attention": 900.0, "sliding_attention": 70.0}.items()
    }
    kinds = {"layer_types": ["sliding_attention", "full_attention"], "mlp_layer_types": ["sparse", "dense"]}
    save_tiny(tmp_path / "stock", "mimo_v2_flash", **kinds, rope_parameters=ropes, rms_norm_eps=0.01)
    expected, folder = reference_logits(tmp_path / "stock", TOKENS), tmp_path / "published"
    save_as_published(folder, "mimo_v2_flash", **kinds)
    rope = {"rope_theta": 900.0, "partial_rotary_factor": 0.5}
    own = {"hybrid_layer_pattern": [1, 0], "moe_layer_freq": [1, 0], "layernorm_epsilon": 0.01, "swa_rope_theta": 70.0}
    edit_config(folder, model_type="mimo_v2", sliding_window=39, rope_parameters=rope, **rope, **own)
    assert json.loads((folder / "config.json").read_text()).keys().isdisjoint(kinds)
    assert agrees(prefill_then_decode(folder, TOKENS, 2), expected)
    trained = load_for_training(folder, device="cpu", dtype=torch.float32, threads=1)
    np.testing.assert_allclose(logits_of(trained, TOKENS), expected, atol=1e-3)
