import json
import re
import socket
from importlib.metadata import version

import pytest

from support.commands import kt


def test_version():
    assert kt("--version").stdout == f"kt {version('ktransformers')}\n"


def test_help_imports_nothing_heavy():
    result = kt("--help", env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert all(command in result.stdout for command in ("serve", "chat", "bench", "doctor"))
    assert "typer" in imported
    assert not imported & {"numpy", "fastapi", "torch", "tokenizers", "huggingface_hub", "ktransformers._core"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["serve"],
        ["serve", "model", "--threads", "0"],
        ["serve", "model", "--port", "70000"],
        ["chat", "model", "--quantize", "q1"],
        ["chat", "http://127.0.0.1:1", "--threads", "1"],
        ["bench", "model", "--device", "tpu"],
        ["bench", "model", "--speculate", "maybe"],
        ["bench", "model", "--prompt", "0", "--generate", "0"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(arguments):
    result = kt(*arguments)
    assert (result.returncode, result.stdout) == (2, "")


def test_asking_for_a_gpu_is_never_a_silent_cpu_run(tiny_gguf):
    result = kt("bench", tiny_gguf, "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert "cuda cannot be used" in result.stderr


def test_bench_prints_only_its_results_on_stdout(tiny_folder):
    sizes = ["--prompt", 40, "--generate", 9, "--depth", 600, "--concurrency", 3]
    result = kt("bench", tiny_folder, *sizes, "--quantize", "q8_0", "--threads", 1, "--profile", "--json")
    document = json.loads(result.stdout)
    assert (document["schema"], document["threads"]) == (1, 1)
    assert "Q8_0" in result.stderr
    for phase in ("prefill", "decode"):
        assert {"experts", "attention", "head"} <= document["profile"][phase].keys()
        assert {"experts", "attention", "head"} <= document["limits"][phase].keys() < document["profile"][phase].keys()
        assert 0 < sum(document["profile"][phase].values()) <= 1 / document[f"{phase}_tokens_per_second"]
    assert document["speculate"] == "auto"
    assert all(document["speculation"][text]["tokens_per_second"] > 0 for text in ("prose", "repeat"))
    plain = kt("bench", tiny_folder, "--prompt", 0, "--generate", 2, "--speculate", "off").stdout
    assert re.fullmatch(r"decode +[\d,.]+ tokens/s, without speculation\n", plain)
    assert "do not fit" in kt("bench", tiny_folder, "--depth", 1000).stderr


def test_chat_answers_a_question_about_piped_input(smollm_gguf):
    flags = "--context", "1k", "--temperature", 0, "--max-tokens", 20, "--verbose"
    result = kt("chat", smollm_gguf, "Where do I live?", *flags, input="My name is Ann.\nI live in Oslo.\n")
    assert "Oslo" in result.stdout
    assert "user\nMy name is Ann.\nI live in Oslo.\n\nWhere do I live?<|im_end|>" in result.stderr
    assert "1,024" in result.stderr


def test_chat_takes_input_that_is_not_utf_8(smollm_gguf):
    strict = {"PYTHONIOENCODING": "utf-8:strict"}
    result = kt("chat", smollm_gguf, "th\udce9", "--context", 64, input="caf\udce9\n", env=strict)
    assert result.returncode == 0


def test_chat_with_a_server_that_is_not_there():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        result = kt("chat", f"http://127.0.0.1:{unlistening.getsockname()[1]}")
    assert result.returncode == 1
    assert "start `kt serve`" in result.stderr
