"""An agent's round on every protocol, for the families whose tags are not the usual ones."""

import httpx
import pytest

from support.scripted import in_this_process, scripted_service
from support.syntaxes import deepseek_tokenizer, gemma_tokenizer

HI, SCHEMA = {"role": "user", "content": "Hi"}, {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "f", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
DSML_CALL = (
    '<@ calls>\n<@ invoke name="f">\n<@ parameter name="city" string="true">12</@ parameter>\n</@ invoke>\n</@ calls>'
).replace("@", "\uff5cDSML\uff5c")
FAMILIES = {
    "deepseek": (lambda: deepseek_tokenizer("deepseek_v41"), f"Hm.</think>Wait.\n\n{DSML_CALL}"),
    "gemma": (
        gemma_tokenizer,
        '<|channel>thought\nHm.<channel|>Wait.<|tool_call>call:f{city:<|"|>12<|"|>}<tool_call|>',
    ),
}


def chat(post, history):
    message = post("/v1/chat/completions", messages=history, tools=TOOLS, reasoning_effort="high")["choices"][0][
        "message"
    ]
    return [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Sunny"}]


def responses(post, history):
    tools = [{"type": "function", **FUNCTION}]
    output = post("/v1/responses", input=history, tools=tools, reasoning={"effort": "high"})["output"]
    return [*output, {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "Sunny"}]


def anthropic(post, history):
    asked = {"tools": [{"name": "f", "input_schema": SCHEMA}], "thinking": {"type": "adaptive"}, "max_tokens": 999}
    content = post("/v1/messages", messages=history, **asked)["content"]
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "Sunny"}
    return [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]


def ollama(post, history):
    message = post("/api/chat", messages=history, tools=TOOLS, think=True)["message"]
    return [message, {"role": "tool", "tool_name": "f", "content": "Sunny"}]


@pytest.fixture(scope="module", params=FAMILIES)
def served(request):
    tokenizer, said = FAMILIES[request.param]
    with (
        scripted_service(tokenizer()) as (service, model),
        in_this_process(service) as server,
        httpx.Client(base_url=server.url, timeout=60) as http,
    ):
        model.say(said)
        yield (lambda route, **body: http.post(route, json=body | {"stream": False}).json()), model, said


@pytest.mark.parametrize("protocol", [chat, responses, anthropic, ollama])
def test_an_answer_that_is_sent_back_is_the_text_that_the_model_wrote(served, protocol):
    post, model, said = served
    more, first_prompt = protocol(post, [HI]), model.prompt
    assert "|" not in str(more).replace("\uff5c", "|")
    protocol(post, [HI, *more])
    assert model.prompt.startswith(first_prompt + said)
    assert "Sunny" in model.prompt
