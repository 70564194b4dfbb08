"""kt pull, kt list and kt rm, and the short names of what they keep in the cache."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock
from gguf import GGMLQuantizationType as Type
from huggingface_hub import constants, hf_hub_download, scan_cache_dir
from typer.testing import CliRunner

from kt_machine.machine import Machine
from ktransformers.backends.cpu.speed import DecodeBenchmark
from ktransformers.checkpoint.source import preview, quantizations
from ktransformers.checkpoint.source.locate import in_full, locate
from ktransformers.cli.app import app
from ktransformers.errors import ModelError
from ktransformers.loading import pulling
from support.convert import write_gguf

QUANTS = {"m-Q4_K_M.gguf": b"four", "Q8_0/m-Q8_0-00001-of-00002.gguf": b"ei", "Q8_0/m-Q8_0-00002-of-00002.gguf": b"ght"}
PLAIN = {"config.json": b'{"model_type": "llama"}', "model.safetensors": b"weights"}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ktransformers.cli.loading.show_warnings", lambda: None)
    monkeypatch.setattr(pulling, "wanted_gpus", lambda *_: ((), ""))


def kt(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(function, *arguments):
    with pytest.raises(ModelError) as error:
        function(*arguments)
    return str(error.value)


def listed(key="name"):
    return [model[key] for model in json.loads(kt("list", "--json"))]


def cache(hub, repository, files, *endings):
    hub.push(repository, files)
    return [locate(repository + ending) for ending in endings or [""]]


def contents(folder):
    return sorted(path for path in folder.rglob("*") if ".locks" not in path.parts)


def rows(table):
    return {cells[0]: cells[1:] for cells in (re.split(r"  +", line) for line in table.splitlines())}


def with_memory(monkeypatch, available):
    memory = replace(Machine().memory, available=available)
    monkeypatch.setattr("kt_machine.machine.collect_memory", lambda _: memory)


def test_pull_list_and_rm(hub, tiny_gguf):
    assert "There are no models" in kt("list")
    hub.push("org/Tiny-GGUF", {"tiny-F32.gguf": tiny_gguf.read_bytes(), "tiny-Q8_0.gguf": b"other"})
    assert kt("pull", "org/Tiny-GGUF:f32").endswith("kt serve Tiny:F32\n")
    (model,) = json.loads(kt("list", "--json"))
    assert (model["id"], model["status"], model["size"]) == ("org/Tiny-GGUF:F32", "ready", tiny_gguf.stat().st_size)
    assert rows(kt("list"))["Tiny:F32"][2:] == ["ready", "org/Tiny-GGUF:F32"]
    assert "is not a GGUF" in refusal(kt, "pull", "tiny:Q8_0")  # the short name finds the repository
    assert listed() == ["Tiny:F32"]
    assert "Deleted org/Tiny-GGUF:F32" in kt("rm", "tiny:f32")
    assert not list(hub.cache.glob("models--*"))


def test_pull_refuses_before_the_weights_and_rm_clears_what_that_leaves(hub):
    hub.push("org/odd", PLAIN | {"config.json": b'{"model_type": "mamba"}'})
    assert "is a mamba model" in refusal(kt, "pull", "org/odd")
    assert (list(hub.served), listed()) == (["config.json"], [])
    kt("rm", "org/odd")
    assert not list(hub.cache.glob("models--*"))


def test_pull_warns_of_memory_and_works_offline_once_it_is_done(hub, tiny_folder, monkeypatch, caplog):
    hub.push("org/tiny", {file.name: file.read_bytes() for file in tiny_folder.iterdir()})
    with_memory(monkeypatch, 10**6)
    kt("pull", "org/tiny")
    assert "but 1 MB is available" in caplog.text
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "kt serve tiny" in kt("pull", "tiny")
    assert "offline mode" in refusal(kt, "pull", "org/other")


def test_quantizations_are_compared_from_their_headers(hub, tiny_folder, tmp_path, monkeypatch):
    def padded(letter):
        def edit(writer):  # as large as a real vocabulary, and in its place
            keys = writer.kv_data[0]
            writer.add_array("tokenizer.ggml.padding", [letter * 1000] * 500)
            keys.update({key: keys.pop(key) for key in list(keys) if key.endswith("_token_id")})

        return edit

    def odd(writer):
        padded("a")(writer)
        writer.add_tensor("blk.1.attn_v.weight", np.zeros((32, 96), np.int8))

    for name, type, edit in [("Q4_0", Type.Q4_0, "a"), ("Q8_0", Type.Q8_0, "a"), ("F32", Type.F32, "b")]:
        write_gguf(tiny_folder, tmp_path / f"m-{name}.gguf", type, padded(edit), split_max_tensors=9)
    without = lambda tensors: {key: own for key, own in tensors.items() if key != "blk.1.attn_v.weight"}  # noqa: E731
    write_gguf(tiny_folder, tmp_path / "m-F16.gguf", Type.F16, odd, change=without, split_max_tensors=9)
    files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    hub.push("org/m-GGUF", files | {"mmproj-F16.gguf": b"", "m-Q6_K-00001-of-00002.gguf": b"half"})
    monkeypatch.setattr(preview, "_FIRST_BYTES", 8000)
    monkeypatch.setattr(quantizations, "_FIRST_BYTES", 8000)
    monkeypatch.setattr(DecodeBenchmark, "bytes_per_second", lambda *_: 1e9)

    output = kt("pull", "org/m-GGUF")
    table = rows(output.partition("\n\n")[0])
    fits = {"Q6_K": "refused", "Q4_0": "yes", "Q8_0": "yes", "F16": "refused", "F32": "yes"}
    assert [(name, cells[1]) for name, cells in table.items()][1:] == list(fits.items())
    q4, q8, f32 = (int(re.sub(r"\D", "", table[name][3])) for name in ("Q4_0", "Q8_0", "F32"))
    assert q4 > q8 > f32
    for text in ("estimates", "has the type I8", "Q6_K: Not all of its shards", "kt pull org/m-GGUF:F32"):
        assert text in output
    served = {name.split("-")[1]: size for name, size in hub.served.items() if "-00001-" in name}
    assert served["Q8_0"] < 50_000 < 500_000 < min(served["Q4_0"], served["F32"])  # F32's vocabulary is another
    assert listed() == []

    with_memory(monkeypatch, 10**6)
    output = kt("pull", "org/m-GGUF")
    assert (rows(output)["F32"][1:], "For the smallest, run: kt pull org/m-GGUF:Q4_0" in output) == (["no"], True)
    hub.takes_ranges = False
    assert rows(kt("pull", "org/m-GGUF"))["F32"][1:] == ["unknown"]


def test_short_names(hub, tmp_path):
    (plain,), (four, eight) = cache(hub, "org/Llama", PLAIN), cache(hub, "org/Llama-GGUF", QUANTS, ":Q4_K_M", ":Q8_0")
    hub.requests.clear()
    assert listed() == ["Llama", "Llama:Q4_K_M", "Llama:Q8_0"]
    assert [locate(name) for name in ("llama", "LLAMA:q4_k_m", "Llama-GGUF:Q8_0")] == [plain, four, eight]
    assert (locate("llama", weights=False), in_full("llama")) == (plain, "org/Llama")
    assert "several downloaded models: Llama:Q4_K_M, Llama:Q8_0." in refusal(locate, "llama-gguf")
    assert "Did you mean Llama or" in refusal(locate, "lama")
    assert "Did you mean" not in refusal(locate, "mixtral")
    assert not hub.requests
    assert "Did you mean org/Llama?" in refusal(locate, "org/Lama")

    cache(hub, "org/SmolLM2-135M-Instruct", PLAIN)
    assert "Did you mean SmolLM2-135M-Instruct?" in refusal(locate, "smolm2")
    cache(hub, "other/llama", PLAIN)
    assert "several downloaded models: org/Llama, other/llama." in refusal(locate, "llama")
    local = shutil.copytree(plain, tmp_path / "llama")
    assert (locate("llama").resolve(), in_full("llama")) == (local, "llama")

    eight.with_name("m-Q8_0-00002-of-00002.gguf").unlink()
    assert "`kt pull org/Llama-GGUF:Q8_0` finishes it" in refusal(locate, "llama:Q8_0")
    assert "`kt pull org/Llama-GGUF:Q6_K` downloads it" in refusal(locate, "llama-gguf:Q6_K")
    assert listed("status")[:3] == ["ready", "unsupported", "unfinished"]


def test_rm_leaves_other_quantizations_and_shared_blobs(hub):
    files = QUANTS | {"m-Q5_0.gguf": b"four"}
    _, twin, eight = cache(hub, "org/m-GGUF", files, ":Q4_K_M", ":Q5_0", ":Q8_0")
    assert "freed 0 MB.\nStill in the cache from that repository: org/m-GGUF:Q5_0, " in kt("rm", "m:Q4_K_M")
    assert (twin.read_bytes(), eight.read_bytes()) == (b"four", b"ei")
    kt("rm", "org/m-GGUF:Q8_0")
    assert (listed(), len(list(hub.cache.glob("*/blobs/*")))) == (["m:Q5_0"], 1)
    assert not scan_cache_dir(hub.cache).warnings


def test_rm_never_guesses(hub, tmp_path):
    cache(hub, "org/model-GGUF", QUANTS, ":Q4_K_M", ":Q8_0")
    cache(hub, "org/single-GGUF", QUANTS, ":Q4_K_M")
    cache(hub, "org/both", PLAIN | QUANTS, ":Q4_K_M")
    before = contents(tmp_path)
    for name in ("modle:Q8_0", "model:Q8", "model:0", "single", "org/both", "org/model-GGUF@v2:Q8_0"):
        assert "Did you mean" in refusal(kt, "rm", name)
    assert "fits several" in refusal(kt, "rm", "org/model-GGUF")
    for name in ("", "..", "org/../..", "*", str(hub.cache), str(locate("single"))):
        assert "`kt list`" in refusal(kt, "rm", name)
    assert contents(tmp_path) == before


def test_rm_takes_a_branch_with_its_older_copies_and_no_other_revision(hub):
    cache(hub, "org/m", PLAIN)
    cache(hub, "org/m", PLAIN | {"model.safetensors": b"newer"})
    hub.push("org/m", PLAIN | {"model.safetensors": b"tagged"}, "v1")
    pinned = hub.push("org/m", PLAIN, "v0")
    for name in PLAIN:  # as another program would
        hf_hub_download("org/m", name, revision=pinned)
    tagged = locate("org/m@v1")
    assert listed() == ["m", f"m@{pinned}", "m@v1"]
    kt("rm", "m")
    assert {blob.read_bytes() for blob in hub.cache.glob("*/blobs/*")} == {*PLAIN.values(), b"tagged"}
    assert (locate("m@v1"), len(listed()), scan_cache_dir(hub.cache).warnings) == (tagged, 2, [])


def test_rm_leaves_what_other_programs_need(hub):
    (folder,) = cache(hub, "org/m", PLAIN | {"onnx/model.onnx": b"onnx"})
    hf_hub_download("org/m", "onnx/model.onnx", revision=folder.name)
    assert "repository: model.onnx" in kt("rm", "m")
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", "onnx"]
    assert "`hf cache rm model/org/m`" in refusal(kt, "rm", "org/m")


def test_rm_stays_inside_the_cache(hub, tmp_path):
    four, _ = cache(hub, "org/m-GGUF", QUANTS, ":Q4_K_M", ":Q8_0")
    (outside := tmp_path / "outside.gguf").write_bytes(b"mine")
    four.unlink()
    four.symlink_to(outside)
    kt("rm", "m:Q4_K_M")
    assert (outside.read_bytes(), listed()) == (b"mine", ["m:Q8_0"])

    (folder := hub.cache / "models--org--m-GGUF").rename(moved := tmp_path / "moved")
    folder.symlink_to(moved)
    before = contents(moved)
    assert f"leads to {moved}" in refusal(kt, "rm", "m:Q8_0")
    assert contents(moved) == before


def test_rm_takes_a_broken_model_and_spares_a_running_download(hub):
    (four,) = cache(hub, "org/m-GGUF", QUANTS, ":Q4_K_M")
    four.resolve().rename(partial := four.resolve().with_name("abc.incomplete"))
    with FileLock(hub.cache / ".locks/models--org--m-GGUF/abc.lock"):
        kt("rm", "m:Q4_K_M")
        assert "Let its download finish" in refusal(kt, "rm", "org/m-GGUF")
    assert (partial.exists(), listed()) == (True, [])
    kt("rm", "org/m-GGUF")
    assert not partial.exists()
