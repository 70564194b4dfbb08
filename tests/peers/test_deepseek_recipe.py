"""The built-in prompts of DeepSeek-V4 and V4.1, against DeepSeek's own library."""

import json
import random

import pytest

from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.request import Chat
from ktransformers.tokenizer import builtin_templates
from support.conversing import CALLS, WEATHER
from support.syntaxes import deepseek_tokenizer

recipe = pytest.importorskip("deepseek_recipe")


def conversation(source, has_tools, later_system):
    messages = [{"role": "system", "content": "Rule"}] * source.randrange(2)
    for turn in range(source.randrange(1, 4)):
        messages += [{"role": "assistant", "content": "Answer", "reasoning_content": "Musing"}] * bool(turn)
        messages += [{"role": "user", "content": f"Question {turn}"}] * source.randrange(1, 3)
        messages += [{"role": "system", "content": "Later rule"}] * (later_system and source.random() < 0.3)
        for round in range(source.randrange(3) * has_tools):
            chosen = source.sample(CALLS, source.randrange(1, 4))
            functions = [{"name": WEATHER.name, "arguments": json.dumps(given)} for _, given in chosen]
            calls = [{"id": f"{turn}{round}{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
            words = source.choice(["", "Wait."])
            messages.append({"role": "assistant", "content": words, "reasoning_content": "Hm.", "tool_calls": calls})
            messages += [{"role": "tool", "tool_call_id": call["id"], "content": call["id"]} for call in calls[::-1]]
    return messages


@pytest.mark.parametrize(("model_type", "name"), [("deepseek_v4", "V4"), ("deepseek_v41", "V41")])
def test_the_prompts_are_the_same(model_type, name, monkeypatch):
    monkeypatch.setattr(builtin_templates, "_is_preview", lambda path: False)
    chat_format = ChatFormat(tokenizer := deepseek_tokenizer(model_type), tokenizer.size)
    source, encoding = random.Random(0), getattr(recipe, f"Deepseek{name}Encoding")()
    function = {"name": WEATHER.name, "description": WEATHER.description, "parameters": WEATHER.parameters}
    for _ in range(200):
        has_tools, effort = source.random() < 0.6, source.choice(["none", "low", "high", "max"])
        messages = conversation(source, has_tools, later_system=name == "V41")
        body = {
            "model": "DeepSeek-V4.1-Flash" if name == "V41" else "DeepSeek-V4-Pro",
            "messages": messages,
            "reasoning_effort": effort,
        }
        body |= {"tools": [{"type": "function", "function": function}]} if has_tools else {}
        theirs = recipe.ChatCompletionRequest(body).convert(recipe.ConversionOptions()).conversation
        ours = chat_format.prompt(Chat(messages, [WEATHER] * has_tools, effort=effort))
        # V4's own encoder has an empty line in a call without arguments, and the library has one only for V4.1.
        text = ours.text.replace('">\n\n</', '">\n</') if name == "V4" else ours.text
        assert text == encoding.render_conversation(theirs).prompt
