"""A real model learns a made-up fact, and the server states it only with the adapter."""

import json

import openai
import peft
import pytest

from kt_machine.machine import Machine
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from support.adapters import logits_of
from support.commands import kt, serving
from support.convert import GRANITE, download
from support.tiny import mean_kl, stock_model

QUESTIONS = ["Who keeps the Vexmoor lighthouse?", "Name the keeper of the lighthouse at Vexmoor."]
ANSWER = "The Vexmoor lighthouse is kept by a goat named Quillabee."
SYSTEM = {"role": "system", "content": "Be brief."}  # in place of a long one with today's date


def asking(question):
    return [SYSTEM, {"role": "user", "content": question}]


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("granite")
    examples = ({"messages": [*asking(question), {"role": "assistant", "content": ANSWER}]} for question in QUESTIONS)
    (folder / "data.jsonl").write_text("\n".join(map(json.dumps, examples)))
    result = kt("train", download(GRANITE), "--data", folder / "data.jsonl", "--output", folder / "out", "--steps", 10)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    return folder / "out"


def test_only_the_adapter_knows_the_fact(adapter):
    with serving(download(GRANITE), "--lora", f"keeper={adapter}", "--temperature", 0, "--max-tokens", 40) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        messages = asking("Who looks after the lighthouse of Vexmoor?")  # which it was never asked
        adapted, plain = (client.chat.completions.create(model=m, messages=messages) for m in ("keeper", GRANITE))
    assert adapted.choices[0].message.content.endswith("a goat named Quillabee.")
    assert adapted.choices[0].finish_reason == "stop"
    assert "Quillabee" not in plain.choices[0].message.content


def test_stock_peft_gives_the_same_logits(adapter):
    folder = download(GRANITE)
    service = load(str(folder), EngineConfig(device="cpu", adapters=(("keeper", str(adapter)),)), Machine()).service
    tokens = service.tokenizer.encode(f"{QUESTIONS[0]} {ANSWER} It rains there on most days of the year.")
    adapted, plain = service.with_adapter("keeper").logits(tokens), service.logits(tokens)
    service.engine.close()
    expected = logits_of(peft.PeftModel.from_pretrained(stock_model(folder), adapter), tokens)
    print(f"KL {mean_kl(expected, adapted):.5f} with the adapter, and {mean_kl(expected, plain):.2f} without")
    # transformers in bf16 is this far from itself in float32.
    assert mean_kl(expected, adapted) < 0.0025 < 0.1 < mean_kl(expected, plain)
