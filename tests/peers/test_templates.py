"""The models' published templates, as llama.cpp collects them in models/templates. It lacks some of the newest."""

import os
from pathlib import Path

import pytest

from ktransformers.chat.request import Chat, Tool
from ktransformers.chat.tool_syntax import SYNTAXES
from support.conversing import (
    CALLS,
    CLOCK,
    QUESTION,
    WEATHER,
    answer,
    as_its_template_writes,
    calls_in,
    exchange,
    learned_text,
    tokenizer_for,
)
from support.scripted import scripted_service

FAMILIES = {
    "GLM-4.6": "glm",
    "GLM-4.7-Flash": "glm",
    "GLM-5": "glm",
    "GLM-5.1": "glm",
    "GLM-5.2": "glm",
    "GLM-5.3": "glm",
    "Kimi-K2.5": "kimi",
    "Kimi-K2-Instruct": "kimi",
    "Kimi-K2-Thinking": "kimi",
    "moonshotai-Kimi-K2": "kimi",
    "MiniMax-M2": "minimax",
    "MiniMax-M3": "minimax-m3",
    "Qwen-QwQ-32B": "hermes",
    "Qwen-Qwen2.5-7B-Instruct": "hermes",
    "Qwen-Qwen3-0.6B": "hermes",
    "Qwen3-Coder": "qwen3-coder",
    "Qwen3.5-4B": "qwen3-coder",
    "Qwen3.6": "qwen3-coder",
    "Qwen3.8-Flash-Next": "qwen3-coder",
    "StepFun3.5-Flash": "qwen3-coder",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": "deepseek-v3",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "deepseek-v3",
    "deepseek-ai-DeepSeek-V3.1": "deepseek-v3.1",
    "deepseek-ai-DeepSeek-V3.2": "deepseek-v3.2",
    "deepseek-ai-DeepSeek-V4": "deepseek-v4",
    "deepseek-ai-DeepSeek-V4-Flash-0731": "deepseek-v4",
    "google-gemma-4-31B-it": "gemma4",
    "google-gemma-4-31B-it-interleaved": "gemma4",
    "ibm-granite-granite-3.3-2B-Instruct": "granite",
    "ibm-granite-granite-4.0": "hermes",
    "meta-llama-Llama-3.1-8B-Instruct": "llama",
    "meta-llama-Llama-3.3-70B-Instruct": "llama",
    "mistralai-Mistral-Nemo-Instruct-2407": "mistral",
    "mistralai-Ministral-3-14B-Reasoning-2512": "mistral-args",
    "unsloth-mistral-Devstral-Small-2507": "mistral-args",
    "openai-gpt-oss-120b": "harmony",
}


@pytest.fixture(scope="module", params=FAMILIES)
def published(request):
    folder = Path(os.environ["KT_TEST_TEMPLATES"])
    assert any(folder.glob("*.jinja"))
    if not (path := folder / f"{request.param}.jinja").exists():
        pytest.skip("this collection lacks it")
    tokenizer = tokenizer_for(path.read_text())
    tokenizer.template_tokens = {"bos_token": "<s>", "eos_token": "<|im_end|>"}
    with scripted_service(tokenizer) as (service, model):
        assert service.chat_format.capabilities.syntax == SYNTAXES.get(FAMILIES[request.param])
        yield service, model


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_calls_that_it_writes_are_allowed_and_read_back(published, choice):
    chat_format = published[0].chat_format
    calls = CALLS if chat_format.capabilities.several_calls else CALLS[:1]
    thought = "Hm.</think>" if chat_format.prompt(Chat([QUESTION])).spec.reasoning == "open" else ""
    said = thought + as_its_template_writes(published[0], calls)
    assert calls_in(answer(*published, said, tools=[WEATHER, CLOCK], tool_choice=choice)[0]) == calls


def test_nothing_of_an_agents_conversation_is_lost(published):
    messages = [
        {"role": "system", "content": "First rule"},
        {"role": "developer", "content": "Second rule"},
        {"role": "user", "content": "Some context"},
        QUESTION,
        *exchange([("get_weather", {"city": "Lima"}), (CLOCK.name, {"zone": "Quito"})], reasoning_content="Hm."),
        {"role": "assistant", "content": "An answer"},
        {"role": "system", "content": "Third rule"},
        {"role": "user", "content": "Thanks"},
        *exchange([("get_weather", {"city": "Cusco"})]),
        {"role": "user", "content": "Stop"},
    ]
    odd = Tool("odd", "", {"type": "object", "properties": {"a": {"enum": [1, 2], "default": 1}}})
    text = published[0].chat_format.prompt(Chat(messages, [WEATHER, CLOCK, odd])).text
    wanted = ["First rule", "Second rule", "Some context", "Lima", "Quito", "Result 0", "Result 1", "An answer"]
    assert [
        words for words in (*wanted, "Third rule", "Thanks", "Cusco", "Stop", WEATHER.description) if words not in text
    ] == []


def test_training_learns_all_that_the_assistant_says_and_nothing_else(published):
    chat_format = published[0].chat_format
    reasons = chat_format.thinks and not chat_format.prompt(Chat([QUESTION], thinking=True)).text.rstrip().endswith(
        "</think>"
    )
    first, last = ({"reasoning_content": text} if reasons else {} for text in ("Pondering.", "Musing."))
    messages = [
        {"role": "system", "content": "Orders."},
        QUESTION,
        *exchange([("get_weather", {"city": "Oslo"})], **first),
        {"role": "assistant", "content": "Sunny."},
        {"role": "user", "content": "Thanks."},
        {"role": "assistant", "content": "Welcome.", **last},
    ]
    text = "".join(run for runs in learned_text(published[0].tokenizer, messages, [WEATHER]) for run in runs)
    assert [text.count(word) for word in ("Oslo", "Sunny.", "Welcome.")] == [1, 1, 1]
    assert [text.count(word) for word in ("Pondering.", "Musing.")] == [reasons] * 2
    assert chat_format.renderer.think.end == "</think>" or "</think>" not in text
    assert not any(word in text for word in ("Orders.", QUESTION["content"], "Result 0", "Thanks."))
