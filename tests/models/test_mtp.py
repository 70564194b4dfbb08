"""A checkpoint's layer for multi-token prediction. tests/peers compares it with llama.cpp's."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from kt_machine.machine import Machine
from ktransformers import LLM
from ktransformers.config import EngineConfig
from ktransformers.loading.identity import cache_identity
from ktransformers.loading.loader import ModelLoader
from ktransformers.loading.serving import load
from ktransformers.runner.step import SequenceChunk, Step
from support.convert import write_gguf
from support.hybrid import TENSOR_CORES, agrees, cpu_runner, hybrid
from support.mtp import (
    MTP_FAMILIES,
    NEWER_MTP_FAMILIES,
    draft_logits,
    draft_logits_of,
    reference_draft_logits,
    save_with_mtp,
)
from support.tiny import VOCABULARY, errors_by_token, save_tiny

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 70).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_with_mtp(tmp_path_factory.mktemp("mtp"), "deepseek_v3")


@pytest.fixture(scope="module", params=NEWER_MTP_FAMILIES)
def newer(request, tmp_path_factory):
    return save_with_mtp(tmp_path_factory.mktemp("mtp"), request.param)


def graph_with_mtp(model):
    return ModelLoader(str(model), EngineConfig(), Machine().cpu).graph_with_mtp


def assert_same_answers(model):
    found = []
    for speculate in ("auto", "off"):
        with LLM(model, speculate=speculate) as llm:
            found.append((llm.generate(TOKENS, 40, 1, seed=1, ignore_eos=True), llm.logits(TOKENS).tobytes()))
    assert found[0] == found[1]


@pytest.mark.parametrize("family", MTP_FAMILIES)
def test_the_drafts_are_those_of_the_reference_and_change_no_answer(family, tmp_path):
    errors = errors_by_token(
        draft_logits(save_with_mtp(tmp_path, family), TOKENS), reference_draft_logits(family, TOKENS)
    )
    assert np.median(errors) < 2e-3
    assert (errors > 5e-3).sum() <= 3  # a float16 cache may flip a near-tie in a router
    assert_same_answers(tmp_path)


def test_a_window_state_or_streams_give_the_same_drafts_in_any_steps_and_change_no_answer(newer):
    runner, pages = cpu_runner(graph_with_mtp(newer)), range(3)
    in_steps = draft_logits_of(runner, TOKENS)
    states = runner.run(Step.of([SequenceChunk(TOKENS[:-1], 0, pages, [None])])).token_states
    at_once, further = runner.mtp.predict(Step.of([SequenceChunk(TOKENS[1:], 0, pages, [None] * 69)]), states)
    assert agrees(in_steps, at_once.logits)
    assert further.shape == states.shape
    assert_same_answers(newer)


def test_a_gpu_gives_the_same_drafts_with_a_window_state_or_streams(newer, open_gpu):
    runner = hybrid(graph := graph_with_mtp(newer), [open_gpu(TENSOR_CORES)], [1], 3)
    assert agrees(draft_logits_of(runner, TOKENS[:59]), draft_logits_of(cpu_runner(graph), TOKENS[:59]))


@pytest.mark.parametrize(("family", "first_layers", "experts"), [("deepseek_v3", [0, 1], 5), ("qwen3_5", [3], 0)])
def test_a_gpu_gives_the_same_drafts(family, first_layers, experts, open_gpu, tmp_path):
    graph = graph_with_mtp(save_with_mtp(tmp_path, family))
    runner = hybrid(graph, [open_gpu(TENSOR_CORES) for _ in first_layers], first_layers, experts)
    assert agrees(draft_logits_of(runner, TOKENS[:40]), draft_logits_of(cpu_runner(graph), TOKENS[:40]))


def test_a_gpu_serves_with_the_layer_in_the_memory_that_was_planned(folder, stand_in):
    loaded = load(str(folder), EngineConfig(device="cuda:0", context=64, gpu_experts=4), Machine())
    with closing(loaded.service.engine):
        assert loaded.runner.mtp
        (share,) = loaded.placement.shares
        assert stand_in.stand_in_bytes_allocated() <= share.dense + share.cache + share.experts + share.working


def test_the_layer_is_loaded_only_if_it_is_wanted_and_costs_no_other_weight_its_place(folder):
    def has_mtp(spare=10**9, **settings):
        loader = ModelLoader(str(folder), EngineConfig(context=1024, **settings), (machine := Machine()).cpu)
        needs = loader.place(loader.graph, machine.memory, []).footprint
        available = needs.loaded + int(1024 * needs.per_token / 0.89) + spare
        return loader.place_for_serving(replace(machine.memory, available=available), []).layout.graph.has_mtp

    assert (has_mtp(), has_mtp(speculate="off"), has_mtp(spare=0)) == (True, False, False)


def test_a_gguf_takes_the_layer_from_an_mtp_file_of_its_own_sizes_beside_it(tmp_path):
    folder, count = save_with_mtp(tmp_path / "model", "glm4_moe"), 2
    tensors = load_file(folder / "model.safetensors")
    names = {"eh_proj": "eh_proj", "enorm": "enorm", "hnorm": "hnorm", "shared_head.norm": "shared_head_norm"}
    own = {
        f"blk.{count}.nextn.{new}.weight": tensors[f"model.layers.{count}.{old}.weight"] for old, new in names.items()
    }
    deeper = save_tiny(tmp_path / "deeper", "glm4_moe", num_hidden_layers=count + 1)

    def write(name, is_layer, edit=lambda writer: None):
        def change(tensors):
            return {name: each for name, each in (tensors | own).items() if name.startswith("blk.2.") == is_layer}

        return write_gguf(deeper, tmp_path / name, edit=edit, change=change)

    model = write("model.gguf", False, lambda writer: writer.add_block_count(count))
    write("mtp-another.gguf", True, lambda writer: writer.add_expert_count(8))
    assert graph_with_mtp(model) is None
    write("mtp-model.gguf", True)
    assert agrees(draft_logits(model, TOKENS), draft_logits(folder, TOKENS))

    def identity():
        loader = ModelLoader(str(model), EngineConfig(), (machine := Machine()).cpu, dry_run=True)
        return cache_identity(loader, loader.place_for_serving(machine.memory, []))

    before = identity()
    assert identity() == before
    write("mtp-model.gguf", True)
    assert identity() != before  # the layer's pages are in the cache on disk too


def test_a_dspark_draft_in_the_place_of_the_layer_is_skipped_without_a_warning(tmp_path, caplog):
    tensors = load_file(file := save_with_mtp(tmp_path, "deepseek_v4") / "model.safetensors")
    save_file({name.replace(".e_proj.", ".main_proj."): own for name, own in tensors.items()}, file)
    assert graph_with_mtp(tmp_path) is None
    assert not caplog.text


def test_a_faulty_layer_is_left_out_with_a_warning(tmp_path, caplog):
    tensors = load_file(file := save_with_mtp(tmp_path, "glm4_moe") / "model.safetensors")
    del tensors["model.layers.2.hnorm.weight"]
    save_file(tensors, file)
    with LLM(tmp_path) as llm:
        assert len(llm.generate(TOKENS, 3, ignore_eos=True).token_ids) == 3
    assert "MTP layer is left out" in caplog.text
    assert "blk.2.nextn.hnorm.weight" in caplog.text
