"""The responses route, through the official client and as Codex uses it."""

import json
import math

import httpx
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from ktransformers.chat.request import Tool
from ktransformers.server.http import transport
from ktransformers.server.responses.output import CustomCall
from ktransformers.server.responses.tools import Offer
from support.conversing import as_its_template_writes
from support.scripted import END, FAILURE, in_this_process, scripted_service
from support.syntaxes import tokenizer_of

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "description": "Looks outside.", "parameters": CITY, "strict": False}
CLOCK = {"type": "function", "name": "clock"}
PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: hunk+"},
}
MAPS = {"type": "namespace", "name": "mcp__maps", "description": "An atlas.", "tools": [WEATHER, CLOCK]}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds tools.", "parameters": {"type": "object"}}
TOOLS = [WEATHER, CLOCK, PATCH, MAPS, SEARCH, {"type": "local_shell"}]
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
USER = {"role": "user", "content": "Hi"}
CODEX = {"originator": "codex_cli_rs"}
# A model that is kept from its script would think for ever.
AT_ONCE = {"reasoning": {"effort": "none"}, "max_output_tokens": 200}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
HTTP = httpx.Client(timeout=60)


class Place(pydantic.BaseModel):
    city: str


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def post(server, headers=(), **body):
    headers = {"content-type": "application/json", **dict(headers)}
    return HTTP.post(f"{server.url}/v1/responses", content=json.dumps({"input": "Hi"} | body), headers=headers)


def whole(server, **body):
    response = post(server, **body)
    assert response.status_code == 200, response.text
    Response.model_validate(response.json())  # the client itself does not validate
    return response.json()


def parsed(text):
    events = []
    for block in text.removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def streamed(server, **body):
    events = parsed(post(server, stream=True, **body).text)
    for event in events:
        EVENT.validate_python(event)
    return events


def kinds(events):
    """Without repeats."""
    types = [event["type"].removeprefix("response.") for event in events]
    return [kind for kind, before in zip(types, [None, *types], strict=False) if kind != before]


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def turns(server):
    return [turn.removeprefix("<|im_start|>") for turn in server.model.prompt.split(END)[:-1]]


def offered(server):
    return {tool["function"]["name"]: tool["function"] for tool in json.loads(turns(server)[0].removeprefix("tools"))}


def test_a_plain_answer(scripted):
    response = whole(
        scripted, instructions="Be brief.", temperature=0.5, top_p=0.9, top_k=3, store=True, metadata={"a": "b"}
    )
    assert turns(scripted) == ["system\nBe brief.", "user\nHi"]
    assert Response(**response).output_text == "Hello."
    assert (response["status"], response["store"], response["metadata"]) == ("completed", False, {"a": "b"})
    sampling = scripted.model.sampling
    assert (sampling.temperature, sampling.top_p, sampling.top_k) == (response["temperature"], 0.9, 3) == (0.5, 0.9, 3)
    assert response["usage"]["total_tokens"] == response["usage"]["input_tokens"] + len("Hello.") + 1


def test_null_means_the_default(scripted):
    names = "instructions tools tool_choice parallel_tool_calls text reasoning max_output_tokens top_logprobs include"
    names += " truncation metadata previous_response_id conversation prompt background store stream"
    assert whole(scripted, **dict.fromkeys(names.split()))["status"] == "completed"


def test_an_empty_answer_is_an_empty_message(scripted):
    scripted.model.say("")
    assert [item["content"][0]["text"] for item in streamed(scripted)[-1]["response"]["output"]] == [""]


def test_every_form_of_input(scripted):
    def parts(kind, *texts):
        return [{"type": kind, "text": text} for text in texts]

    items = [
        {"role": "developer", "content": "Rules"},
        {"type": "message", "role": "user", "content": parts("input_text", "One", "Two")},
        {"type": "reasoning", "summary": parts("summary_text", "Short"), "content": parts("reasoning_text", "Long")},
        {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "x"}},
        {"role": "assistant", "content": [*parts("output_text", "Well"), {"type": "refusal", "refusal": "No"}]},
        USER,
        {"type": "reasoning", "summary": parts("summary_text", "Short"), "content": None},
        {"type": "function_call", "call_id": "a", "name": "weather", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call", "call_id": "b", "name": "clock", "arguments": ""},
        {"type": "function_call_output", "call_id": "b", "output": [*parts("input_text", "Noon"), IMAGE]},
        {"type": "function_call_output", "call_id": "a", "output": "Snow"},
        {"type": "reasoning", "summary": [], "encrypted_content": "gAAAA"},
        {"type": "function_call_output", "name": "alarm", "output": "Ring"},
        {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": parts("input_text", "Go")},
    ]
    whole(scripted, input=items)
    assert turns(scripted) == [
        "system\nRules",
        "user\nOne\nTwo",
        "assistant\n<think>Long</think>Well\nNo",
        "user\nHi",
        f"assistant\n<think>Short</think>{call('weather', city='Oslo')}{call('clock')}",
        "tool\nSnow",
        "tool\nNoon\n[A block of type input_image was left out here, because you can read only text.]",
        "user\nOutput of alarm:\nRing",
        "user\nMessage from /root:\nGo",
    ]


def test_the_sequence_of_events(scripted):
    scripted.model.say(f"<think>Hm é</think>Wait.{call('weather', city='Köln')}")
    events = streamed(scripted, tools=[WEATHER])

    def prose(kind):
        return ["content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done"]

    items = [
        prose("reasoning_text"),
        prose("output_text"),
        ["function_call_arguments.delta", "function_call_arguments.done"],
    ]
    middle = [kind for item in items for kind in ("output_item.added", *item, "output_item.done")]
    assert kinds(events) == ["created", "in_progress", *middle, "completed"]
    response = events[-1]["response"]
    assert [event["item"] for event in events if event["type"].endswith("item.done")] == response["output"]
    thought, message, function = response["output"]
    texts = [thought["content"][0]["text"], message["content"][0]["text"], function["arguments"]]
    assert texts == ["Hm é", "Wait.", '{"city": "Köln"}']
    for index, (item, text) in enumerate(zip(response["output"], texts, strict=True)):
        own = [event for event in events if event.get("item_id") == item["id"]]
        assert {event["output_index"] for event in own} == {index}
        assert "".join(event.get("delta", "") for event in own) == text
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] == 2 + len("Hm é".encode())


@pytest.mark.parametrize(
    ("said", "item", "output"),
    [
        (call("weather", city="Oslo"), {"type": "function_call", "name": "weather"}, "function_call_output"),
        (call("mcp__maps__clock"), {"name": "clock", "namespace": "mcp__maps"}, "function_call_output"),
        (
            call("apply_patch", input='*** "a"\n\\ 😀\x01'),
            {"type": "custom_tool_call", "name": "apply_patch", "input": '*** "a"\n\\ 😀\x01'},
            "custom_tool_call_output",
        ),
        (
            call("local_shell", command=["ls"], timeout_ms=5),
            {"action": {"type": "exec", "command": ["ls"], "timeout_ms": 5, "env": {}}},
            "local_shell_call_output",
        ),
        (call("tool_search", query="maps"), {"execution": "client", "arguments": {"query": "maps"}}, None),
    ],
    ids=["function", "namespace", "custom", "local_shell", "tool_search"],
)
def test_the_next_prompt_begins_with_what_the_model_wrote(scripted, said, item, output):
    scripted.model.say(said := f"<think>Hm</think>Wait.{said}")
    first = streamed(scripted, tools=TOOLS)[-1]["response"]
    before, made = scripted.model.prompt, first["output"][-1]
    assert {key: made[key] for key in item} == item
    result = {"type": output or "tool_search_output", "call_id": made["call_id"], "output": "Done", "tools": []}
    scripted.model.say("Good.")
    second = whole(scripted, tools=TOOLS, input=[USER, *first["output"], result])
    assert scripted.model.prompt.startswith(f"{before}{said}{END}<|im_start|>tool\n")
    assert second["usage"]["input_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"] - 4


def test_what_the_model_is_told_of_tools_that_are_not_functions(scripted):
    hosted = [{"type": "web_search", "external_web_access": False}, {"type": "image_generation"}]
    own = {"type": "namespace", "name": "functions", "description": "", "tools": [CLOCK | {"defer_loading": True}]}
    response = whole(scripted, tools=[PATCH, MAPS, *hosted, {"type": "tool_search"}, own])
    tools = offered(scripted)
    assert list(tools) == ["apply_patch", "mcp__maps__weather", "mcp__maps__clock", "clock"]
    assert tools["apply_patch"]["description"].endswith("lark grammar:\nstart: hunk+")
    assert scripted.model.prompt.count("An atlas.") == 1
    assert [tool["type"] for tool in response["tools"]] == ["custom", "namespace", "namespace"]


def test_tools_that_the_conversation_loads_can_be_called(scripted):
    searches = [
        item
        for id in "ab"
        for item in (
            {"type": "tool_search_call", "call_id": id, "execution": "client", "arguments": {"query": "maps"}},
            {"type": "tool_search_output", "call_id": id, "execution": "client", "tools": [MAPS]},
        )
    ]
    scripted.model.say(call("mcp__maps__weather", city="Oslo"))
    added = {"type": "additional_tools", "role": "developer", "tools": [CLOCK]}
    [made] = whole(scripted, tools=[SEARCH], input=[added, USER, *searches])["output"]
    assert (made["namespace"], made["name"]) == ("mcp__maps", "weather")
    assert list(offered(scripted)) == ["tool_search", "clock", "mcp__maps__weather", "mcp__maps__clock"]
    assert turns(scripted)[-1] == "tool\nYou can now call these tools: mcp__maps__weather, mcp__maps__clock"


@pytest.mark.parametrize("family", ["qwen3-coder", "glm", "deepseek-v3", "deepseek-v4", "gemma4", "harmony"])
def test_a_patch_comes_whole_through_other_syntaxes(family):
    patch = '*** Begin Patch\n+  print("é\\n", {1: "<a>"})\n*** End Patch\n'
    with scripted_service(tokenizer_of(family)) as (service, model), in_this_process(service) as server:
        model.say(as_its_template_writes(service, [("apply_patch", {"input": patch})]))
        [made] = streamed(server, tools=TOOLS, max_output_tokens=500)[-1]["response"]["output"]
    assert (made["status"], made["input"]) == ("completed", patch)


def test_a_custom_input_is_decoded_wherever_it_is_cut():
    text = 'a"\\\n😀é\\u0041'
    output = CustomCall(0, Offer("custom", "run", None, Tool("run")))
    events = [event for letter in json.dumps({"input": text}, indent=1) for event in output.add(letter, [])]
    assert [fields["delta"] for _, fields in events] == list(text)


def allowed(mode, *tools):
    return {"type": "allowed_tools", "mode": mode, "tools": list(tools)}


@pytest.mark.parametrize(
    ("body", "said", "names"),
    [
        ({}, call("clock") * 2, ["clock", "clock"]),
        ({"parallel_tool_calls": False}, call("clock") * 2, ["clock"]),
        ({"tool_choice": "none"}, call("clock"), []),
        ({"tool_choice": "required", "tools": [CLOCK]}, "No.", ["clock"]),
        ({"tool_choice": CLOCK}, call("clock") * 2, ["clock"]),
        ({"tool_choice": CLOCK, "tools": [MAPS]}, "No.", ["clock"]),
        ({"tool_choice": {"type": "custom", "name": "apply_patch"}}, call("clock"), ["apply_patch"]),
        ({"tool_choice": allowed("auto", CLOCK, {"type": "web_search"})}, "No.", []),
        ({"tool_choice": allowed("required", CLOCK)}, call("weather", city="Oslo"), ["clock"]),
        ({"tool_choice": allowed("auto", MAPS)}, call("mcp__maps__clock"), ["clock"]),
    ],
)
def test_tool_choice(scripted, body, said, names):
    scripted.model.say(said)
    output = whole(scripted, **AT_ONCE | {"tools": TOOLS} | body)["output"]
    assert [item["name"] for item in output if "call_id" in item] == names


def test_the_official_client_accumulates_and_parses(scripted):
    with client_of(scripted) as client:
        scripted.model.say('<think>Hm</think>{"city": "Oslo"}')
        assert client.responses.parse(model="any", input="Hi", text_format=Place).output_parsed == Place(city="Oslo")
        with client.responses.stream(model="any", input="Hi", text_format=Place) as stream:
            snapshots = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
            assert stream.get_final_response().output_parsed == Place(city="Oslo")
        assert snapshots[-1] == '{"city": "Oslo"}'
        scripted.model.say(call("Place", city="Rome") + call("apply_patch", input="x"))
        tools = [openai.pydantic_function_tool(Place), PATCH]
        with client.responses.stream(model="any", input="Hi", tools=tools) as stream:
            function, custom = stream.get_final_response().output
        assert (function.parsed_arguments, custom.input) == (Place(city="Rome"), "x")


def test_json_object_is_enforced(scripted):
    response = whole(scripted, text={"format": {"type": "json_object"}}, **AT_ONCE)
    assert isinstance(json.loads(Response(**response).output_text), dict)


def test_the_effort_reaches_the_template(scripted):
    whole(scripted, reasoning={"effort": "xhigh", "summary": "auto"})
    assert scripted.model.prompt.endswith("[high]")
    update = {"type": "configuration_update", "reasoning": {"effort": "none"}}
    whole(scripted, reasoning={"effort": "high"}, input=[USER, update])
    assert scripted.model.prompt.endswith("<think></think>")


def test_max_output_tokens(scripted):
    last = streamed(scripted, max_output_tokens=3, headers=CODEX)[-1]
    assert last["type"] == "response.incomplete"
    for response in (last["response"], whole(scripted, max_output_tokens=3)):
        assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
        assert [(item["status"], item["content"][0]["text"]) for item in response["output"]] == [("incomplete", "Hel")]


@pytest.mark.parametrize(
    ("said", "is_done"), [(call("weather", city="x" * 99), True), (call("apply_patch", input="x" * 99), False)]
)
def test_half_of_a_call_cannot_be_taken_for_a_whole_one(scripted, said, is_done):
    scripted.model.say(said)
    events = streamed(scripted, tools=TOOLS, max_output_tokens=70)
    assert ("output_item.done" in kinds(events)) == is_done
    output = events[-1]["response"]["output"]
    assert [item["status"] for item in output] == ["incomplete"]
    assert whole(scripted, tools=TOOLS, input=[USER, *output, USER])["status"] == "completed"


@pytest.mark.parametrize(
    ("body", "likeliest"), [({"include": ["message.output_text.logprobs"]}, 0), ({"top_logprobs": 2}, 2)]
)
def test_logprobs_are_those_of_the_text(scripted, body, likeliest):
    scripted.model.say("<think>Hm</think>\n\né!")
    events = streamed(scripted, **body)
    logprobs = whole(scripted, **body)["output"][1]["content"][0]["logprobs"]
    assert bytes(byte for entry in logprobs for byte in entry["bytes"]).decode() == "é!"
    assert {len(entry["top_logprobs"]) for entry in logprobs} == {likeliest}
    assert [entry for event in events if "delta" in event for entry in event.get("logprobs", ())] == logprobs


def test_a_failure_after_the_answer_began(scripted):
    scripted.model.say(f"Hel{FAILURE}")
    events = streamed(scripted)
    response = events[-1]["response"]
    assert kinds(events)[-2:] == ["output_text.delta", "failed"]
    assert (response["error"]["code"], response["output"][0]["status"]) == ("server_error", "incomplete")
    assert post(scripted).status_code == 500


def test_the_filler_is_an_event_that_clients_accept(scripted, monkeypatch):
    monkeypatch.setattr(transport, "KEEP_ALIVE_SECONDS", 0.01)
    scripted.model.released.clear()
    events = []
    with client_of(scripted) as client, client.responses.stream(model="any", input="Hi") as stream:
        for event in stream:
            events.append(event)
            if len(events) == 5:
                scripted.model.released.set()
        assert stream.get_final_response().output_text == "Hello."
    assert [event.type for event in events[1:5]] == ["response.in_progress"] * 4
    assert [event.sequence_number for event in events] == list(range(len(events)))


def test_only_codex_gets_an_overflow_as_an_event():
    with scripted_service(context=64) as (service, model), in_this_process(service) as server:
        model.say("x" * 64)
        for text in ("x" * 64, "Hi"):  # the prompt overflows, and then the answer
            events = parsed(post(server, CODEX, input=text, stream=True).text)
            assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.failed")
            assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"
        assert streamed(server)[-1]["type"] == "response.incomplete"
        assert whole(server, truncation="auto")["truncation"] == "disabled"
        refused = post(server, input="x" * 64, stream=True, truncation="auto")
    error = refused.json()["error"]
    assert (refused.status_code, error["code"], error["param"]) == (400, "context_length_exceeded", "input")
    assert "does not truncate" in error["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}, "input": None}, "stores nothing"),
        ({"background": True}, "background"),
        ({"n": 2}, "support n"),
        ({"input": None}, "input is required"),
        ({"input": []}, "input is required"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ({"input": [{"id": "msg_1"}]}, "item_reference"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAAA"}]}, "compaction"),
        ({"input": [{"type": "configuration_update", "tools": {"add": []}}]}, "configuration_update"),
        ({"input": [{"role": "user", "content": [IMAGE]}]}, "input[0].content[0] is a block of type 'input_image'"),
        ({"input": [USER, {"role": "user"}]}, "input[1].content is required"),
        ({"input": [{"content": "Hi"}]}, "input[0].role is required"),
        ({"input": [{"role": "user", "content": [{"text": 1}]}]}, "input[0].content[0].text must be"),
        ({"input": [{"type": "function_call"}]}, "input[0].name is required"),
        ({"tools": [{"type": "file_search"}]}, "file_search"),
        ({"tools": [{"type": "function", "function": {"name": "clock"}}]}, "needs a name"),
        ({"tools": [CLOCK, CLOCK]}, "Two tools"),
        ({"tools": [CLOCK | {"parameters": {"default": math.nan}}]}, "NaN"),
        ({"tool_choice": {"type": "web_search"}, "tools": [{"type": "web_search"}]}, "web_search"),
        ({"tool_choice": CLOCK, "tools": [WEATHER]}, "clock"),
        ({"tool_choice": {"type": "allowed_tools"}}, "mode"),
        ({"tool_choice": "required", "tools": [{"type": "web_search"}]}, "no tool to call"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "nothing"}}}}, "cannot be enforced"),
        ({"reasoning": {"effort": "some"}}, "effort"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"top_logprobs": 21}, "top_logprobs"),
    ],
)
def test_a_refusal_names_its_cause(scripted, body, words):
    response = post(scripted, CODEX, stream=True, **body)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, next(iter(body)))
    assert words in error["message"]


def test_no_value_anywhere_is_a_server_error(scripted):
    def spoiled(value, odd):
        yield odd
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for inner in spoiled(value[key], odd):
                copy = value.copy()
                copy[key] = inner
                yield copy

    items = [
        {"type": "local_shell_call", "call_id": "a", "action": {"command": "ls"}},
        {"type": "function_call", "call_id": "b", "name": "clock", "namespace": "n", "arguments": {"a": 1}},
        {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_image"}]},
    ]
    bodies = [
        {"input": [USER, *items]},
        {"tools": [{"type": "namespace", "name": "n", "description": "d", "tools": [CLOCK | {"description": "d"}]}]},
        {"text": {"format": {"type": "text", "name": "a", "schema": {"a": 1}}}},
        {"tool_choice": allowed("auto", {"type": "web_search", "name": "a"})},
        {"reasoning": {"effort": "low"}, "metadata": {"a": "b"}, "max_output_tokens": 1, "instructions": "a"},
    ]
    scripted.model.say("")
    odds = (None, "\ud800", math.nan, 10**400, {"\ud800": []})
    for body in (body for given in bodies for odd in odds for body in list(spoiled(given, odd))[1:]):
        assert post(scripted, **body).status_code in (200, 400), body


def test_a_real_model_answers_and_calls(smollm):
    ask = {"model": "any", "input": "What is the capital of France?", "temperature": 0, "max_output_tokens": 60}
    with client_of(smollm) as client:
        with client.responses.stream(**ask) as stream:
            assert "Paris" in stream.get_final_response().output_text
        assert client.responses.parse(**ask, text_format=Place).output_parsed.city
        choice = {"type": "function", "name": "Place"}
        [made] = client.responses.parse(**ask, tools=[openai.pydantic_function_tool(Place)], tool_choice=choice).output
        assert isinstance(made.parsed_arguments, Place)
