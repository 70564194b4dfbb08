import json
import shutil
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from ktransformers import LLM
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.frontend.params import SamplingParams
from ktransformers.loading.defaults import defaults_of, suppressed_tokens
from ktransformers.runner.sampling import Sampling
from support.commands import kt, serving


@pytest.fixture
def with_config(tiny_folder, tmp_path):
    def copy(**config):
        folder = shutil.copytree(tiny_folder, tmp_path / "model")
        (folder / "generation_config.json").write_text(json.dumps(config))
        return folder

    return copy


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, SamplingParams(sampling=Sampling(1))),
        (
            {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "max_new_tokens": 9},
            SamplingParams(9, Sampling(0.6, 20, 0.95)),
        ),
        ({"temperature": 0.6, "do_sample": False, "top_k": None}, SamplingParams(sampling=Sampling(0))),
    ],
)
def test_generation_config(with_config, config, expected):
    assert defaults_of(Checkpoint.open(with_config(**config))) == expected


def test_a_wrong_value_is_named_and_the_others_hold(with_config, caplog):
    assert defaults_of(Checkpoint.open(with_config(top_p="high", top_k=5))).sampling == Sampling(1, top_k=5)
    assert "top_p must be a number" in caplog.text


def test_a_ggufs_keys():
    metadata = {"general.sampling.temp": float(np.float32(0.6)), "general.sampling.penalty_repeat": 1.5}
    sampling = defaults_of(SimpleNamespace(metadata=metadata | {"general.sampling.penalty_last_n": 64})).sampling
    assert sampling == Sampling(0.6, repetition_penalty=1.5, repetition_window=64)


def test_a_suppressed_token_is_not_written(with_config, tiny_folder):
    with LLM(tiny_folder, threads=1, device="cpu") as llm:
        best, second = np.argsort(-llm.logits([5, 6, 7])[-1])[:2].tolist()
    with LLM(with_config(suppress_tokens=[best, 10**9, "x"]), threads=1, device="cpu") as llm:
        assert llm.generate([5, 6, 7], 1).token_ids == [second]


def test_a_ggufs_suppressed_tokens():
    assert suppressed_tokens(SimpleNamespace(metadata={"tokenizer.ggml.suppress_tokens": [3, -1, 9]}), 9) == {3}


def test_a_request_overrides_the_flags_and_they_the_model(with_config):
    with serving(with_config(top_k=1, max_new_tokens=3), "--max-tokens", 5, "--name", "mine") as server:

        def ask(**more):
            body = {"messages": [{"role": "user", "content": "Hi"}], "ignore_eos": True, "n": 4} | more
            reply = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=60).json()
            texts = {choice["message"]["content"] for choice in reply["choices"]}
            return reply["model"], reply["usage"]["completion_tokens"] // 4, len(texts)

        assert ask() == ("mine", 5, 1)
        assert ask(top_k=0, max_tokens=7, seed=0) == ("mine", 7, 4)


def test_a_wrong_flag_is_wrong_usage():
    result = kt("serve", "missing.gguf", "--top-p", 2)
    assert (result.returncode, "--top-p: top_p must be a number from 0 to 1" in result.stderr) == (2, True)
