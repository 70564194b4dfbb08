"""What cannot run is refused before its weights are downloaded, and what can run never is."""

import json
import shutil
import tempfile

import gguf
import numpy as np
import pytest
import torch

from kt_machine.machine import Machine
from ktransformers import LLM
from ktransformers.checkpoint.combine import open_model
from ktransformers.checkpoint.source import preview
from ktransformers.config import EngineConfig
from ktransformers.errors import ModelError
from ktransformers.loading.training import open_for_training
from ktransformers.training.hf_config import hf_config_of
from support.commands import kt
from support.convert import write_gguf
from support.tiny import edit_config, save_tiny
from support.weights import edited_weights


@pytest.fixture(autouse=True)
def short_first_request(monkeypatch):
    """A tiny model's header then takes several requests, as a real one's does."""
    monkeypatch.setattr(preview, "_FIRST_BYTES", 1000)


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def push(hub, name, *paths):
    files = [file for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
    hub.push(name, {file.name: file.read_bytes() for file in files})


def large_gguf(path, architecture):
    """Its header has 200 kB, and its weights 4 MB."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_token_list([f"token {number}" for number in range(10_000)])
    writer.add_tensor("token_embd.weight", np.ones((1000, 1000), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def has_weights(hub):
    return [*hub.cache.rglob("*.gguf"), *hub.cache.rglob("*.safetensors"), *hub.cache.rglob("*.incomplete")]


def refusal(hub, model, **options):
    with pytest.raises(ModelError) as error:
        LLM(model, device="cpu", **options)
    assert not has_weights(hub)
    return str(error.value)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mamba"}, "org/odd is a mamba model"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "bitsandbytes"}}, "by bitsandbytes"),
    ],
)
def test_a_config_is_refused_without_a_byte_of_the_weights(hub, config, cause):
    hub.push("org/odd", {"config.json": json.dumps(config).encode(), "model.safetensors": bytes(100)})
    assert cause in refusal(hub, "org/odd")
    assert list(hub.served) == ["config.json"]


@pytest.mark.parametrize("command", ["serve", "chat", "train"])
def test_each_command_refuses_a_gguf_by_its_header(hub, command, tmp_path):
    push(hub, "org/odd", large_gguf(tmp_path / "m.gguf", "mamba"))
    (data := tmp_path / "data.jsonl").write_text('{"instruction": "Hello", "output": "Hi"}')
    flags = {
        "serve": ["--skip-doctor", "--port", 0],
        "train": ["--skip-doctor", "--data", data, "--output", tmp_path / "out"],
    }
    result = kt(command, "org/odd", *flags.get(command, []))
    assert (result.returncode, "org/odd/m.gguf is a mamba model" in result.stderr) == (1, True)
    assert hub.served["m.gguf"] < 400_000
    assert not has_weights(hub)


def test_a_type_that_only_the_last_shard_has(hub, folder):
    name = "blk.1.attn_v.weight"
    write_gguf(
        folder,
        folder / "m.gguf",
        change=lambda tensors: {key: tensor for key, tensor in tensors.items() if key != name},
        edit=lambda writer: writer.add_tensor(name, np.zeros((32, 96), np.int8)),
        split_max_tensors=9,
    )
    push(hub, "org/odd", *folder.glob("*.gguf"))
    assert f"{name} has the type I8" in refusal(hub, "org/odd")


def test_safetensors_whose_config_hides_their_format(hub, folder):
    with edited_weights(folder) as weights:
        name = "model.layers.1.self_attn.v_proj.weight"
        weights[name] = weights[name].to(torch.float8_e5m2)
    push(hub, "org/odd", folder)
    assert "has the type F8_E5M2" in refusal(hub, "org/odd")


def test_a_variant_of_a_family_that_runs(hub, folder):
    edit_config(folder, hidden_act="relu2")
    push(hub, "org/odd", folder)
    assert "org/odd/config.json asks for the activation relu2" in refusal(hub, "org/odd")


def test_neither_a_model_nor_its_experts_come_if_one_is_refused(hub, folder, tiny_gguf, tmp_path):
    push(hub, "org/model", folder)
    push(hub, "org/experts", tiny_gguf)
    push(hub, "org/odd-experts", large_gguf(tmp_path / "m.gguf", "mamba"))
    edit_config(folder, model_type="mamba")
    push(hub, "org/odd", folder)
    for model, experts in (("org/model", "org/odd-experts"), ("org/odd", "org/experts"), (folder, "org/experts")):
        assert "mamba" in refusal(hub, model, experts=experts)
    with LLM("org/model", experts="org/experts", device="cpu") as llm:
        assert len(llm.generate([1], max_tokens=1).token_ids) == 1


def test_training_refuses_what_only_it_cannot_use(hub, folder, tmp_path):
    push(hub, "org/next", write_gguf(save_tiny(tmp_path / "next", "qwen3_next"), tmp_path / "m.gguf"))
    with pytest.raises(ModelError, match="in another order than transformers"):
        open_for_training("org/next", EngineConfig(), Machine())
    edit_config(folder, attention_dropout="none")  # which serving never reads
    push(hub, "org/odd", folder)
    with pytest.raises(ModelError, match="transformers refuses org/odd/config"):
        open_for_training("org/odd", EngineConfig(), Machine(), hf_config_of)
    assert not has_weights(hub)


def test_a_check_that_reads_a_tensor_gets_its_real_values(hub, tiny_gguf, capsys):
    def norm_of(checkpoint):
        return checkpoint.tensors["output_norm.weight"].floats()

    push(hub, "org/tiny", tiny_gguf)
    seen = []
    checkpoint = open_model("org/tiny", check_headers=lambda early: seen.append(norm_of(early)))
    assert np.array_equal(seen, [norm_of(checkpoint)])
    assert "only after its download" not in capsys.readouterr().err


@pytest.mark.parametrize("obstacle", ["no ranges", "no temporary folder", "many reads"])
def test_a_model_that_cannot_be_checked_ahead_is_downloaded(hub, tiny_gguf, obstacle, monkeypatch, capsys):
    push(hub, "org/tiny", tiny_gguf)
    hub.takes_ranges = obstacle != "no ranges"
    if obstacle == "no temporary folder":
        monkeypatch.setattr(tempfile, "tempdir", str(tiny_gguf))
    checkpoint = open_model("org/tiny", check_headers=lambda early: [t.floats() for t in early.tensors.values()])
    assert checkpoint.path.read_bytes() == tiny_gguf.read_bytes()
    assert "Whether org/tiny runs will show only after its download" in capsys.readouterr().err


def test_the_token_does_not_follow_a_range_request_to_the_store(hub, tmp_path):
    push(hub, "org/odd", large_gguf(tmp_path / "m.gguf", "mamba"))
    refusal(hub, "org/odd")
    assert set(hub.requests) == {(hub.url, "Bearer hf_test"), (hub.store_url, None)}
