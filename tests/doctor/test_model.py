"""`kt doctor MODEL`, on files with real faults."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
import torch

from doctor.checks import model as checks
from doctor.model_facts import collect_model, scan_model
from doctor.registry import FOR_A_MODEL, model_checks
from ktransformers.checkpoint.scan import scan
from ktransformers.checkpoint.tensor import Entry, FileTensor
from ktransformers.checkpoint.weight_file import WeightFile
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.quant_types import factor_offsets
from ktransformers.quant_types.iqk import IQK_TYPES
from support.commands import kt
from support.convert import write_gguf
from support.hollow import DEEPSEEK_V3, deepseek_v3_tensors, write_hollow
from support.quantized import fp8, quantize_folder
from support.staging import checks_of, faults, says
from support.tiny import edit_config, save_tiny, save_tokenizer
from support.weights import edited_weights, staged_memory


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def doctor(*arguments, **options):
    return {
        id: check for id, check in checks_of(kt("doctor", *arguments, "--json", **options)).items() if "model." in id
    }


def test_a_sound_model(tiny_gguf):
    report = checks_of(kt("doctor", tiny_gguf, "--json"))
    assert list(report) == [*FOR_A_MODEL, *model_checks("")]
    assert {report[id]["status"] for id in model_checks("")} == {"ok"}
    assert says(report["model.config"], "2 layers, with 2 of 6 experts")
    assert re.search(r"Expect about [\d,]+ tokens a second", report["model.speed"]["summary"])


def test_deepseek_r1_from_its_headers(tmp_path):
    folder = write_hollow(tmp_path / "r1", DEEPSEEK_V3, deepseek_v3_tensors(), 163)
    save_tokenizer(folder)
    report = doctor(folder, env={"KT_TEST_ROOT": staged_memory(tmp_path / "root", 512 * 10**9)})
    assert faults(report) == {"model.memory": "warn"}
    assert says(report["model.memory"], "It needs 675.8 GB, and 512.0 GB is available", "GB of experts will be mapped")
    assert says(report["model.types"], "FP8 669.9 GB")
    assert says(report["model.speed"], "A token reads 38.2 GB")
    report = doctor(folder, env={"KT_TEST_ROOT": staged_memory(tmp_path / "root", 900 * 10**9)})
    assert says(report["model.memory"], "It needs 687.6 GB", "71.4 kB each")  # with the MTP layer, as served
    assert says(report["model.speed"], "A token reads 38.2 GB")
    report = doctor(folder, env={"KT_TEST_ROOT": staged_memory(tmp_path / "root", 16 * 10**9)})
    assert faults(report) == {"model.memory": "fail"}
    assert says(report["model.memory"], "even with its experts left on disk")


def cut_short(folder):
    (path := folder / "model.safetensors").write_bytes(path.read_bytes()[:-1])


def hide_a_type(folder):
    as_integers = {"blk.1.attn_v.weight": np.zeros((32, 96), np.int8)}
    without = lambda tensors: {name: tensor for name, tensor in tensors.items() if name not in as_integers}  # noqa: E731
    return write_gguf(
        folder,
        folder / "model-Q4_K_M.gguf",
        change=without,
        edit=lambda writer: writer.add_tensor(*as_integers.popitem()),
    )


@pytest.mark.parametrize(
    ("spoil", "id", "status", "cause", "cure"),
    [
        (cut_short, "model.files", "fail", "cut short", "Download the file again."),
        (
            lambda folder: edit_config(folder, model_type="qwen9"),
            "model.family",
            "fail",
            "The files are fine",
            "Upgrade",
        ),
        (
            lambda folder: edit_config(folder, hidden_size=128),
            "model.config",
            "fail",
            "its config calls for",
            "same model",
        ),
        (hide_a_type, "model.types", "fail", "blk.1.attn_v.weight has the type I8", "standard quantization"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "model.tokenizer", "fail", "tokenizer.json", "Download"),
        (
            lambda folder: (folder / "chat_template.jinja").unlink(),
            "model.template",
            "warn",
            "no chat template",
            "instruct",
        ),
    ],
)
def test_each_fault_has_its_own_check(folder, spoil, id, status, cause, cure):
    model = spoil(folder) or folder
    report = doctor(model)
    assert faults(report) == {id: status}
    assert cause in report[id]["summary"]
    assert cure in report[id]["fix"]
    if status == "fail":
        served = kt("serve", model, "--port", 0)
        assert (served.returncode, cause in served.stderr, "Loading" in served.stderr) == (1, True, False)


def test_an_end_of_turn_that_is_not_the_configured_one(folder):
    for name, changes in {
        "config": {"eos_token_id": 0},
        "generation_config": {"eos_token_id": 0},
        "tokenizer_config": {"eos_token": "<|im_start|>"},
    }.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert "<|im_end|>, which is not the configured EOS" in checks.check_stop(collect_model(str(folder), None)).summary


def test_a_tokenizer_from_a_larger_model(tmp_path):
    finding = checks.check_tokenizer(collect_model(str(save_tiny(tmp_path, vocab_size=270)), None))
    assert (finding.status, "275 tokens, but the weights know 270" in finding.summary) == ("warn", True)


def test_a_hub_id_is_not_downloaded(tmp_path):
    report = doctor("org/name", env={"HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 1})
    assert faults(report) == {"model.files": "fail"}


def test_deep_names_the_tensor_as_its_file_does(tmp_path):
    folder = quantize_folder(
        save_tiny(tmp_path / "values", "deepseek_v3"), tmp_path / "fp8", fp8, {"quant_method": "fp8"}
    )
    assert checks.check_weights(scan_model(str(folder), None)).status == "ok"
    damaged = [
        "model.layers.1.mlp.experts.7.up_proj.weight_scale_inv",
        "model.layers.0.mlp.up_proj.weight",
        "model.norm.weight",
    ]
    with edited_weights(folder) as weights:
        weights[damaged[0]][0, 0], weights[damaged[2]][5] = np.inf, 1e20
        weights[damaged[1]].view(torch.uint8)[33, 1] = 0xFF
    report = doctor(folder, "--deep")
    assert faults(report) == {"model.weights": "fail"}
    assert says(report["model.weights"], *(f"{name} has a NaN" for name in damaged), "row 33", "model.safetensors")
    assert says(report["model.prediction"], "not loaded, since model.weights failed")


def scanned(weight, path):
    path.write_bytes(weight.stored.tobytes())
    with path.open("rb") as file:
        entry = Entry(weight.type, weight.shape, WeightFile(path, file.fileno()), 0, "w")
    return [damage[2:] for damage in scan([FileTensor.of(entry)])[0]]


@pytest.mark.parametrize(
    "type",
    sorted({type.name for type in gguf.quants._type_traits} - {"NVFP4", "F8_E4M3"} | {"F16", "F32", "Q1_0", "Q2_0"}),
)
def test_deep_finds_a_bad_factor_in_every_ggml_type(type, random, tmp_path):
    weight = MemoryWeight.random("w", type, (3, 20, 512), random)
    assert scanned(weight, tmp_path / "w") == []
    place = {"MXFP4": np.s_[:1], "IQ1_M": np.s_[52:56], "F32": np.s_[:4]}.get(type)
    weight.stored[2, 17, place or np.s_[factor_offsets(type)[-1] : factor_offsets(type)[-1] + 2]] = 0xFF
    assert not (np.abs(weight.floats()[2, 17]) < 1e30).all()
    assert scanned(weight, tmp_path / "w") == [("expert 2, row 17", False)]


@pytest.mark.parametrize("type", IQK_TYPES)
def test_deep_finds_a_bad_factor_in_the_types_of_ik_llama_cpp(type, random, tmp_path):
    weight = MemoryWeight.random("w", type, (3, 20, 512), random)
    assert scanned(weight, tmp_path / "w") == []
    weight.stored[2, 17, :4] = 0xFF  # the row's scale, or the first block's factor
    assert scanned(weight, tmp_path / "w") == [("expert 2, row 17", False)]


def test_deep_finds_the_holes_of_an_unfinished_download(random, tmp_path):
    weight = MemoryWeight.random("w", "F32", (4, 200, 256), random)
    weight.stored[2, 50:] = 0
    assert scanned(weight, tmp_path / "w") == [("expert 2, row 64", True)]
