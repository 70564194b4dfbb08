"""--cache-dir and speculation, as a server's user meets them."""

import os
import re
import shutil

import httpx
import pytest

from kt_machine.machine import Machine
from ktransformers import _core
from ktransformers.config import EngineConfig
from ktransformers.loading import identity
from ktransformers.loading.loader import ModelLoader
from support.adapters import saved_adapter
from support.commands import kt, serving


def test_a_restarted_server_has_the_conversation_and_reports_its_drafts(tiny_gguf, tmp_path):
    # The bias makes it repeat one token, which the prompt lets it guess.
    body = {"prompt": [*range(2, 100), *[9] * 70], "max_tokens": 40, "logit_bias": {9: 100}, "logprobs": 1, "seed": 0}
    answers, logs = [], []
    for flags in ([], ["--speculate", "off"]):
        with serving(tiny_gguf, "--cache-dir", tmp_path, *flags) as server:
            answers.append(httpx.post(f"{server.url}/v1/completions", json=body).json())
            logs.append(httpx.get(f"{server.url}/metrics").text + server.log())
    assert answers[0]["choices"] == answers[1]["choices"]
    assert [answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in answers] == [0, 160]
    accepted = re.search(r", (\d+) of \1 drafted accepted", logs[0])[1]
    assert f"kt_accepted_tokens_total {accepted}.0" in logs[0]
    assert "kt_drafted_tokens_total 0.0" in logs[1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--cache-size", 1], "--cache-dir too"), (["--cache-dir", "x", "--cache-size", "nan"], "positive number")],
)
def test_a_wrong_size_is_a_usage_error(flags, words):
    result = kt("serve", "model", *flags)
    assert result.returncode == 2
    assert words in " ".join(result.stderr.split())


def test_all_that_changes_the_kv_cache_changes_the_identity(tiny_folder, tmp_path, monkeypatch):
    folder, machine = shutil.copytree(tiny_folder, tmp_path / "model"), Machine()

    def identity_of(**settings):
        loader = ModelLoader(str(folder), EngineConfig(**settings), machine.cpu, dry_run=True)
        return identity.cache_identity(loader, loader.place_for_serving(machine.memory, []))

    found = [identity_of(), identity_of(kv_cache="int8"), identity_of(quantize="q8_0")]
    assert identity_of(threads=1, context=100) == found[0]
    for seed in range(2):
        adapter = tmp_path / "adapter"
        saved_adapter(folder, adapter, seed=seed)
        found.append(identity_of(adapters=(("mine", str(adapter)),)))

    before = (weights := folder / "model.safetensors").stat()
    with weights.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    found.append(identity_of())
    (config := folder / "config.json").write_text(re.sub(r'("rope_theta": )', r"\g<1>1", config.read_text()))
    found.append(identity_of())
    monkeypatch.setattr(identity, "_code", lambda code=identity._code: code()[1:])
    found.append(identity_of())
    if sum(not missing for missing in _core.kernel_sets().values()) > 1:
        monkeypatch.setenv("KT_ISA", "portable")
        found.append(identity_of())
    assert len(set(found)) == len(found)
