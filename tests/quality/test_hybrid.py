"""Real Granite as a hybrid, on the stand-in driver, which takes seconds for each token."""

from pydoc_data.topics import topics

import numpy as np
import openai
import pytest

from kt_machine.machine import Machine
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from ktransformers.runner.step import SequenceChunk, Step
from support.adapters import logits_of
from support.commands import serving
from support.convert import GRANITE, download
from support.tiny import mean_kl, stock_model

PROMPT, DECODED = 120, 8


@pytest.fixture(autouse=True)
def large_gpu(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_GPUS", stand_in.gpus(4 * 10**9))


def test_it_answers_through_the_server():
    with serving(download(GRANITE), "--gpu-experts", 8, "--context", 1024, "--device", "cuda") as server:
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "What is the capital of France?"},
        ]
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        answer = client.chat.completions.create(model="", messages=messages, temperature=0, max_tokens=20).choices[0]
        print(log := server.log(), answer.message.content)
    assert ("Paris" in answer.message.content, answer.finish_reason) == (True, "stop")
    assert "layers 0 to 23 on Stand-in" in log
    assert "warning" not in log


@pytest.mark.parametrize("quantize", [None, "q8_0", "q4_k"])
def test_its_logits_are_as_close_to_transformers_as_the_cpus(quantize):
    folder, distances, expected = download(GRANITE), {}, None
    for device, experts in (("cpu", None), ("cuda", 8)):
        loaded = load(str(folder), EngineConfig(None, 1024, device, quantize, gpu_experts=experts), Machine())
        tokens = loaded.service.tokenizer.encode(topics["objects"])[: PROMPT + DECODED]
        expected = logits_of(stock_model(folder), tokens) if expected is None else expected
        chunks = [(0, PROMPT), *((at, at + 1) for at in range(PROMPT, len(tokens)))]
        steps = (Step.of([SequenceChunk(tokens[a:b], a, range(4), [None] * (b - a))]) for a, b in chunks)
        distances[device] = mean_kl(expected, np.concatenate([loaded.runner.run(step).logits for step in steps]))
        loaded.service.engine.close()
    print(f"{quantize or 'bf16'}: KL from transformers in float32: {distances}")
    # With bf16 weights the CPU's own distance depends on its instructions, and docs/performance.md has the largest.
    assert distances["cuda"] < max(distances["cpu"], 0.00031)
