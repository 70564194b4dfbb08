"""Each family's GGUF gives the same logits here as in llama.cpp, and as its safetensors do.

KT_TEST_LLAMA_CPP is the folder of llama.cpp's source, for its converter.
"""

import ctypes
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import pytest
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata
from safetensors.numpy import load_file, save_file

from kt_machine.machine import Machine
from ktransformers.checkpoint.combine import open_model
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from ktransformers.runner.step import SequenceChunk, Step
from support.convert import ARCHITECTURES, Type, write_gguf
from support.families import EVERY_FAMILY, ROUTED, yarn
from support.graphs import prefill_then_decode
from support.mtp import MTP_FAMILIES, NEWER_MTP_FAMILIES, draft_logits, save_with_mtp
from support.published_layout import save_as_published
from support.tiny import VOCABULARY, errors_by_token, reference_logits, save_tiny

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 300).tolist()
OPTIONS = {
    "gpt_oss": yarn(truncate=True),  # llama.cpp always rounds the ends of YaRN's blend to whole waves
    # llama.cpp rotates these keys in blocks of 64.
    **{family: {"index_head_dim": 128} for family in ("deepseek_v32", "deepseek_v4", "glm_moe_dsa")},
    "mistral4": yarn(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.0),  # the converter leaves that out
    "qwen4_exp": {"hidden_size": 128},  # it takes the n-grams' width for the model's, as it is in the published one
}
# It knows GLM-4.7-Flash's gating, which the file lacks, by the published model's sizes.
TOLD = {"glm4_moe_lite": {"deepseek2.expert_gating_func": 2}}
# Two of this one's layers share a selection, so one near-tie in it changes most later tokens. The first is at 117.
LENGTHS = {"glm_moe_dsa": 112}
# Each family with an indexer is also compared while it selects everything, which no near-tie can change.
SELECTS_ALL = {"index_topk": 512, "indexer_budget": 512, "candidate_topk_blocks": 64}
CONVERTED = {
    **{family: (family, OPTIONS.get(family, {})) for family in (*EVERY_FAMILY, "kimi_k25")},
    **{
        f"{family}_all": (family, OPTIONS.get(family, {}) | options)
        for family, settings in EVERY_FAMILY.items()
        if (options := {key: value for key, value in SELECTS_ALL.items() if key in settings})
    },
    "gemma4_dense": (
        "gemma4",
        {"enable_moe_block": False, "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0},
    ),
}
# The converter drops DeepSeek-V3's layer.
WITH_MTP = {f"{family}_mtp": family for family in (*MTP_FAMILIES, *NEWER_MTP_FAMILIES) if family != "deepseek_v3"}
DENSE = {family: {"index_topk": 512} for family in ("deepseek_v32", "glm_moe_dsa")}  # its MTP layer has no indexer


def in_llama_cpp(path, keys=None, flash_attn=False):
    model = llama_cpp.Llama(
        str(path),
        n_ctx=512,
        n_batch=512,
        n_threads=2,
        logits_all=True,
        kv_overrides=keys,
        flash_attn=flash_attn,
        verbose=False,
    )
    try:
        model.eval(TOKENS[:-20])
        for token in TOKENS[-20:]:
            model.eval([token])
        return model.scores[: len(TOKENS)].copy()
    finally:
        model.close()


def in_float32(path):
    """Both engines round the inputs of quantized experts, each in its own way, which would hide a small mistake."""
    options, target = llama_cpp.llama_model_quantize_default_params(), path.with_suffix(".f32.gguf")
    options.ftype, options.allow_requantize, options.pure = llama_cpp.LLAMA_FTYPE_ALL_F32, True, True
    assert llama_cpp.llama_model_quantize(bytes(path), bytes(target), ctypes.byref(options)) == 0
    return target


def assert_close(name, logits, expected):
    errors = errors_by_token(logits, expected)
    print(f"{name}: median {np.median(errors):.1e}, {(errors > 5e-3).sum()} tokens above 5e-3")
    # A float16 cache may flip a near-tie in a router, which costs a few tokens.
    assert np.median(errors) < 2e-3
    assert (errors > 5e-3).sum() <= 6


def save_mtp(folder, family, for_converter):
    """llama.cpp needs DeepSeek-V4's experts in FP4, and the Q, K and V of MiMo's layer fused, as V2.5 has them."""
    save_with_mtp(folder, family, fp4=for_converter, **OPTIONS.get(family, {}), **DENSE.get(family, {}))
    if for_converter and family == "mimo_v2_flash":
        tensors = load_file(file := folder / "model.safetensors")
        for name in (f"model.mtp.layers.{layer}.self_attn.{{}}_proj.weight" for layer in range(3)):
            tensors[name.format("qkv")] = np.vstack([tensors.pop(name.format(part)) for part in "qkv"])
        save_file(tensors, file)
    return folder


@pytest.fixture(scope="module")
def converted(tmp_path_factory, request):
    root = tmp_path_factory.mktemp("converted")
    names = {item.callspec.params["name"] for item in request.session.items if "converted" in item.fixturenames}
    folders = [
        save_mtp(root / name, WITH_MTP[name], for_converter=True)
        if name in WITH_MTP
        else save_as_published(root / name, CONVERTED[name][0], fp4=True, **CONVERTED[name][1])
        for name in names
    ]
    script = Path(__file__).with_name("convert_tiny.py")
    subprocess.run(
        [sys.executable, script, os.environ["KT_TEST_LLAMA_CPP"], *folders], check=True, stderr=subprocess.DEVNULL
    )
    return root


@pytest.mark.parametrize("name", CONVERTED)
def test_what_the_converter_writes(name, converted, tmp_path):
    (family, options), folder, file = CONVERTED[name], converted / name, converted / f"{name}.gguf"
    if family in (*ROUTED, "kimi_k25") and name != "gemma4_dense":
        assert open_model(str(folder), str(file)).experts_source
    if family.startswith("deepseek_v4"):
        folder, file = save_as_published(tmp_path / "floats", family, **options), in_float32(file)
    ours = prefill_then_decode(file, TOKENS, 20)
    theirs = in_llama_cpp(file, TOLD.get(family), flash_attn=family == "minimax_m3_vl")  # or it attends to all
    assert_close(f"{name} against its safetensors", ours, prefill_then_decode(folder, TOKENS, 20))
    assert_close(f"{name} against llama.cpp", ours[: LENGTHS.get(name)], theirs[: LENGTHS.get(name)])


def drafts_in_llama_cpp(path, path_of_layer, keys):
    """Its model gives each token's state, and its MTP layer takes that with the next token."""
    settings, count = llama_cpp.llama_model_default_params(), len(TOKENS) - 1
    settings.load_mtp, settings.kv_overrides = True, (told := (llama_cpp.llama_model_kv_override * (len(keys) + 1))())
    for override, (key, value) in zip(told, keys.items(), strict=False):
        override.key, override.tag, override.value.val_i64 = key.encode(), llama_cpp.LLAMA_KV_OVERRIDE_TYPE_INT, value
    model, of_layer = (llama_cpp.llama_model_load_from_file(bytes(own), settings) for own in (path, path_of_layer))
    dim = llama_cpp.llama_model_n_embd_out(model)

    def run(model, kind, tokens, states=None):
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch, options.ctx_type = 512, 2, 2, kind
        options.type_k = options.type_v = llama_cpp.GGML_TYPE_F32  # with float16, it rounds the queries too
        options.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        batch = llama_cpp.llama_batch_ext_init(context := llama_cpp.llama_init_from_model(model, options))
        llama_cpp.llama_set_embeddings_nextn(context, True, False)
        for index, token in enumerate(tokens):
            assert llama_cpp.llama_batch_ext_add_token(batch, 0, token) == index
            assert llama_cpp.llama_batch_ext_set_pos(batch, index, (llama_cpp.llama_pos * 1)(index))
            assert llama_cpp.llama_batch_ext_set_output_logits(batch, index, True)
            if states is not None:
                state = llama_cpp.llama_embd(states[index].ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, dim)
                assert llama_cpp.llama_batch_ext_set_embd_state(batch, index, state)
        assert llama_cpp.llama_process(context, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, batch) == 0
        return context

    states = llama_cpp.llama_get_embeddings_nextn(run(model, llama_cpp.LLAMA_CONTEXT_TYPE_DEFAULT, TOKENS[:-1]))
    states = np.ctypeslib.as_array(states, (count, dim))
    context = run(of_layer, llama_cpp.LLAMA_CONTEXT_TYPE_MTP, TOKENS[1:], states)
    return states.copy(), np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (count, VOCABULARY)).copy()


@pytest.mark.parametrize("name", WITH_MTP)
def test_the_mtp_layer_that_the_converter_writes(name, converted, tmp_path):
    """The model and the layer are compared apart, since the layer magnifies the rounding of the model's KV cache."""
    family, folder, pages = (
        WITH_MTP[name],
        save_mtp(tmp_path / "floats", WITH_MTP[name], for_converter=False),
        range(10),
    )
    file = file_of_layer = converted / f"{name}.gguf"
    if family == "deepseek_v4":
        names = file.name, f"mtp-{file.name}"
        file, file_of_layer = (in_float32(converted / own).rename(tmp_path / own) for own in names)
    assert_close(f"{name} against its safetensors", draft_logits(file, TOKENS), draft_logits(folder, TOKENS))
    states, theirs = drafts_in_llama_cpp(file, file_of_layer, TOLD.get(family, {}))
    loaded = load(str(file), EngineConfig(), Machine())
    with closing(loaded.service.engine):
        ours = loaded.runner.run(Step.of([SequenceChunk(TOKENS[:-1], 0, pages, [None])])).token_states
        drafts, _ = loaded.runner.mtp.predict(Step.of([SequenceChunk(TOKENS[1:], 0, pages, [None] * 299)]), states)
    assert_close(f"{name}'s states against llama.cpp", ours, states)
    assert_close(f"{name} against llama.cpp", drafts.logits, theirs)


@pytest.mark.parametrize("name", ["mistral4"])
def test_a_file_that_has_the_attention_temperature(name, converted, tmp_path):
    source, file = gguf.GGUFReader(converted / f"{name}.gguf"), tmp_path / "model.gguf"
    keys = {
        f"{name}.attention.temperature_scale": MetadataDetails(gguf.GGUFValueType.FLOAT32, 0.3),
        f"{name}.attention.temperature_length": MetadataDetails(gguf.GGUFValueType.UINT32, 48),
    }
    copy_with_new_metadata(source, gguf.GGUFWriter(file, name), keys, [])
    ours = prefill_then_decode(file, TOKENS, 20)
    assert_close(f"{name} with a temperature", ours, in_llama_cpp(file))
    assert np.median(errors_by_token(ours, prefill_then_decode(converted / f"{name}.gguf", TOKENS, 20))) > 0.05


@pytest.mark.parametrize(
    ("family", "older"),
    [
        *((family, False) for family in ARCHITECTURES),
        ("deepseek_v2", True),
        ("deepseek_v3", True),
        ("qwen3_next", True),
    ],
)
def test_what_the_other_tests_write(family, older, tmp_path):
    """Agreeing with transformers in llama.cpp proves such a file."""
    folder = save_tiny(tmp_path / "model", family, **OPTIONS.get(family, {}))
    path = write_gguf(folder, tmp_path / "model.gguf", Type.F32, older=older)
    theirs = in_llama_cpp(path)
    assert_close(f"{family} against transformers", reference_logits(folder, TOKENS), theirs)
    assert_close(f"{family} here", prefill_then_decode(path, TOKENS, 20), theirs)
