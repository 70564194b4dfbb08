"""The newer families as their publishers and llama.cpp's converter spell them. tests/peers runs that converter."""

import numpy as np
import pytest

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.combine import open_model
from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.gguf.config import config_from_gguf
from ktransformers.errors import ModelError
from ktransformers.graph import ops
from ktransformers.models import build_graph
from support.graphs import prefill_then_decode
from support.hollow import DEEPSEEK_V4_FLASH, deepseek_v4_tensors, write_hollow
from support.published_layout import save_as_published
from support.tiny import save_tiny

TOKENS = list(range(2, 130))


@pytest.mark.parametrize("family", ["gemma4", "glm5_next", "kimi_k25", "qwen4_exp"])
def test_the_published_spelling_is_the_same_model(family, tmp_path):
    folders = save_as_published(tmp_path / "published", family), save_tiny(tmp_path / "saved", family)
    np.testing.assert_array_equal(*(prefill_then_decode(folder, TOKENS, 2) for folder in folders))


def test_deepseek_v4_from_its_headers(tmp_path):
    graph = build_graph(Checkpoint.open(write_hollow(tmp_path, DEEPSEEK_V4_FLASH, deepseek_v4_tensors(), 46)))
    assert [(op.ratio, op.top_k) for op in graph.ops if isinstance(op, ops.Indexer)] == [(4, 512)] * 21
    assert sum(isinstance(op, ops.SparseAttention) for op in graph.ops) == 43


def test_experts_from_another_file_beside_a_table_of_integers(tmp_path):
    floats, fp4 = (save_as_published(tmp_path / str(fp4), "deepseek_v4", fp4) for fp4 in (False, True))
    assert open_model(str(floats), str(fp4)).tensors["blk.0.ffn_up_exps.weight"].type.startswith("MXFP4")


def settings_of(architecture, keys, tensors=()):
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    return config_from_gguf("model.gguf", metadata | {"general.architecture": architecture}, tensors).values


def test_a_gguf_that_lost_its_indexer_is_refused():
    assert settings_of("qwen4exp", {"attention.compress_ratios": [0, 0, 0, 4]})["index_kpool"] == 4
    with pytest.raises(ModelError, match=r"how many tokens its indexer pools.*Convert it again"):
        settings_of("qwen4exp", {"attention.compress_ratios": [0, 0, 0, 0]})


@pytest.mark.parametrize("tensors", [[], ["blk.0.ffn_gate_inp.weight"]])
def test_gemma_has_experts_only_if_it_has_a_router(tensors):
    keys = {"block_count": 2, "attention.sliding_window_pattern": [True, False], "expert_count": 8}
    keys |= {"attention.head_count_kv": [8, 2], "attention.key_length": 512, "feed_forward_length": 64}
    settings = settings_of("gemma4", keys, tensors)
    assert settings["enable_moe_block"] == bool(tensors)
    assert settings["per_layer_config"] == {"full": {"head_dim": 512, "num_key_value_heads": 2}}


@pytest.mark.parametrize(("tensors", "layers"), [([], 44), (["blk.43.nextn.eh_proj.weight"], 43)])
def test_deepseek_v4_counts_its_mtp_layer_only_if_the_file_has_it(tensors, layers):
    keys = {"block_count": 44, "nextn_predict_layers": 1}
    assert settings_of("deepseek4", keys, tensors)["num_hidden_layers"] == layers


@pytest.mark.parametrize("eos", [7, [7, 8]])
def test_ngrams_end_at_the_eos_of_the_text_model(eos):
    document = {"model_type": "qwen4_exp", "eos_token_id": [9, 7], "text_config": {"eos_token_id": eos}}
    assert Config.from_json("config.json", document).values["ple_eos_token_id"] == 7


@pytest.mark.parametrize("key", ["hc_mult", "hc_sinkhorn_iters"])
def test_absurd_hyper_connections_are_refused(key, tmp_path):
    folder = write_hollow(tmp_path, DEEPSEEK_V4_FLASH | {key: 2**31 - 1}, deepseek_v4_tensors(), 46)
    with pytest.raises(ModelError, match=f"{key} in .* must be an integer from"):
        build_graph(Checkpoint.open(folder))
