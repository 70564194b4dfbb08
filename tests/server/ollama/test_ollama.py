"""Ollama's official client, and raw requests in the shapes that Open WebUI and Cline send."""

import json
import re
from dataclasses import replace

import httpx
import ollama
import pytest

from ktransformers.runner.sampling import Sampling
from ktransformers.server.http import transport
from ktransformers.server.ollama.catalog import tagged
from support.scripted import END, FAILURE, byte_tokenizer, in_this_process, scripted_service

HI = [{"role": "user", "content": "Hi"}]
HI_PROMPT = f"<|im_start|>user\nHi{END}<|im_start|>assistant\n"
ASKS = {"chat": {"messages": HI}, "generate": {"prompt": "Hi"}}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "time")]

both_routes = pytest.mark.parametrize("route", ASKS)
both_ways = pytest.mark.parametrize("stream", [True, False])


@pytest.fixture(scope="module")
def http(scripted_server):
    with httpx.Client(base_url=f"{scripted_server.url}/api") as http:
        yield http


@pytest.fixture(scope="module")
def client(scripted_server):
    with ollama.Client(host=scripted_server.url) as client:
        yield client


@pytest.fixture(autouse=True)
def model(scripted):
    return scripted.model


def ask(client, route, stream=False, **given):
    """The pieces of an answer."""
    answer = getattr(client, route)("any", stream=stream, **ASKS[route] | given)
    return list(answer) if stream else [answer]


def text(pieces):
    return "".join(piece.message.content if "message" in piece else piece.response for piece in pieces)


def lines(response):
    assert response.text.endswith("\n")
    return [json.loads(line) for line in response.text.splitlines()]


def call(name, city):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


@both_routes
@both_ways
def test_an_answer_ends_with_its_counts(client, model, route, stream):
    model.say(said := "Grüße\u2028\x85\n😀")
    *earlier, last = pieces = ask(client, route, stream)
    assert (text(pieces), model.prompt) == (said, HI_PROMPT)
    assert [(piece.done, piece.eval_count) for piece in earlier] == [(False, None)] * (len(said) if stream else 0)
    assert (last.model, last.done, last.done_reason) == ("scripted:latest", True, "stop")
    assert 0 < last.load_duration < last.total_duration
    assert (last.prompt_eval_count, last.eval_count) == (len(model.tokenizer.encode(HI_PROMPT)), len(said.encode()) + 1)
    assert last.total_duration > max(last.prompt_eval_duration, last.eval_duration)
    assert re.fullmatch(r"[\d-]{10}T[\d:.]{15}Z", last.created_at)


@both_routes
@pytest.mark.parametrize("label", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_it_streams_by_default_whatever_the_body_is_called(http, route, label):
    response = http.post(route, content=json.dumps(ASKS[route]), headers={"content-type": label} if label else {})
    assert response.headers["content-type"] == "application/x-ndjson"
    assert [line["done"] for line in lines(response)] == [False] * len("Hello.") + [True]


def test_a_web_page_cannot_post_a_form(http):
    headers = {"content-type": "text/plain", "origin": "http://page.invalid"}
    assert http.post("chat", content=json.dumps(ASKS["chat"]), headers=headers).status_code == 403


@both_routes
def test_the_client_reads_the_filler_as_empty_pieces(client, model, route, monkeypatch):
    monkeypatch.setattr(transport, "KEEP_ALIVE_SECONDS", 0.01)
    model.released.clear()
    pieces = getattr(client, route)("any", stream=True, **ASKS[route])
    fillers = [next(pieces), next(pieces)]
    model.released.set()
    assert (text(fillers), [piece.done for piece in fillers], text(pieces)) == ("", [False, False], "Hello.")


@both_routes
def test_a_failure_is_the_last_line_or_a_500(client, http, model, route):
    model.say(f"Hi{FAILURE}")
    *pieces, last = lines(http.post(route, json=ASKS[route]))
    assert ([piece["done"] for piece in pieces], list(last)) == ([False, False], ["error"])
    for stream, status in ((True, -1), (False, 500)):
        with pytest.raises(ollama.ResponseError) as raised:
            ask(client, route, stream)
        assert (raised.value.error, raised.value.status_code) == (last["error"], status)


@both_routes
@both_ways
def test_thinking_comes_apart(client, model, route, stream):
    model.say("<think>Hmm</think>Yes")
    pieces = ask(client, route, stream)
    assert ("".join(piece.get("message", piece).thinking or "" for piece in pieces), text(pieces)) == ("Hmm", "Yes")


@both_routes
@pytest.mark.parametrize(
    ("think", "ending"), [(True, ""), (False, "[low]<think></think>"), ("medium", "[medium]"), ("max", "[high]")]
)
def test_think_reaches_the_template(client, model, route, think, ending):
    ask(client, route, think=think)
    assert model.prompt == HI_PROMPT + ending


@both_ways
def test_calls_come_whole_and_numbered(http, model, stream):
    model.say(f"Wait.{call('weather', 'Lima')}{call('time', 'Oslo')}")
    *earlier, last = pieces = lines(http.post("chat", json={"messages": HI, "tools": TOOLS, "stream": stream}))
    calls = [made for piece in earlier or pieces for made in piece["message"].get("tool_calls", ())]
    assert [made["function"] for made in calls] == [
        {"index": 0, "name": "weather", "arguments": {"city": "Lima"}},
        {"index": 1, "name": "time", "arguments": {"city": "Oslo"}},
    ]
    assert ([made["index"] for made in calls], len({made["id"] for made in calls})) == ([0, 1], 2)
    assert ("".join(piece["message"]["content"] for piece in pieces), last["done_reason"]) == ("Wait.", "stop")


@both_ways
def test_a_call_that_was_cut_short_is_left_out(client, model, stream):
    model.say(said := call("weather", "Lima") + call("time", "Ouagadougou"))
    pieces = ask(client, "chat", stream, tools=TOOLS, options={"num_predict": len(model.tokenizer.encode(said)) - 9})
    assert [made.function.name for piece in pieces for made in piece.message.tool_calls or ()] == ["weather"]
    assert (text(pieces), pieces[-1].done_reason) == ("", "length")


def test_results_find_their_calls_by_name(client, model):
    model.say(said := f"<think>Both</think>{call('weather', 'Lima')}{call('time', 'Oslo')}")
    answer = client.chat("any", HI, tools=TOOLS).message
    results = [{"role": "tool", "tool_name": "time", "content": "Noon"}, {"role": "TOOL", "tool_name": "weather"}]
    client.chat("any", [*HI, answer, *results], tools=TOOLS)
    assert f"{said}{END}<|im_start|>tool\n{END}<|im_start|>tool\nNoon{END}" in model.prompt


def test_what_cline_and_open_webui_add_changes_nothing(http, model):
    loading = {"num_ctx": 8, "num_gpu": 0, "num_thread": 1, "num_batch": 2, "num_keep": 24, "use_mmap": False}
    neutral = {"mirostat": 0, "mirostat_tau": 5, "tfs_z": 1, "typical_p": 1.0, "repeat_last_n": 64, "seed": -1}
    body = {"messages": [HI[0] | {"images": [], "tool_calls": None}], "options": loading | neutral, "tools": []}
    body |= {"tool_choice": "auto", "max_output_tokens": 1, "temperature": 0.5, "keep_alive": 0, "format": ""}
    assert lines(http.post("chat", json=body | {"stream": False}))[0]["message"]["content"] == "Hello."
    assert (model.prompt, model.sampling) == (HI_PROMPT, Sampling(temperature=1, repetition_window=64))


def test_a_last_message_of_the_assistant_is_continued(client, model):
    assert client.chat("any", [*HI, {"role": "assistant", "content": "Well,"}]).message.content == "Hello."
    assert model.prompt == f"{HI_PROMPT}Well,"
    model.say("{}")
    assert client.chat("any", [*HI, {"role": "assistant", "content": ""}], format="json").message.content == "{}"
    assert model.prompt == HI_PROMPT


@both_routes
@pytest.mark.parametrize(("format", "answer"), [("json", {}), (CITY, {"city": "Lima"})])
def test_format_is_enforced(client, model, route, format, answer):
    model.say('{"city": "Lima" oops' if answer else "{oops")
    assert json.loads(text(ask(client, route, format=format, options={"num_predict": 40}))).items() >= answer.items()


def test_options_reach_the_sampler(client, model):
    same = {"temperature": 0.5, "top_k": 7, "top_p": 0.9, "min_p": 0.1, "seed": 0}
    penalties = {"presence_penalty": 0.3, "frequency_penalty": -0.2}
    on = penalties | {"repetition_penalty": 1.1}
    for window, counted, expected in ((None, 64, on), (32, 32, on), (-1, -1, on), (0, 0, {})):
        ask(client, "chat", options=same | penalties | {"repeat_penalty": 1.1, "repeat_last_n": window})
        assert model.sampling == Sampling(**same, **expected, repetition_window=counted)


@pytest.mark.parametrize(
    ("options", "answer", "reason"),
    [
        ({"num_predict": 2}, "He", "length"),
        ({"num_predict": -1}, "Hello.", "stop"),
        ({"num_predict": -2}, "Hello.", "stop"),
        ({"num_predict": 10**30}, "Hello.", "stop"),
        ({"stop": ["lo"]}, "Hel", "stop"),
    ],
)
def test_options_end_the_answer(client, options, answer, reason):
    pieces = ask(client, "generate", stream=True, options=options)
    assert (text(pieces), pieces[-1].done_reason) == (answer, reason)


@both_routes
@both_ways
def test_each_token_of_the_text_has_its_logprobs_once(client, model, route, stream):
    model.say("<think>a</think>bc")
    pieces = ask(client, route, stream, logprobs=True, top_logprobs=2)
    scored = [entry for piece in pieces for entry in piece.logprobs or ()]
    assert [entry.token for entry in scored] == ["b", "c"]
    assert all(len(entry.top_logprobs) == 2 and entry.top_logprobs[0].logprob == entry.logprob < 0 for entry in scored)
    assert not any(piece.logprobs for piece in ask(client, route, stream, top_logprobs=2))


@pytest.mark.parametrize("plain", [{"raw": True}, {"template": "{{ .Prompt }}"}])
def test_a_raw_prompt_skips_the_template(client, model, plain):
    model.say("<think>a</think>b")
    answer = client.generate("any", "Once", **plain)
    assert (model.prompt, answer.response, answer.context) == ("Once", "<think>a</think>b", None)


@both_ways
@pytest.mark.parametrize("again", [None, "Be brief"])
def test_context_carries_the_conversation_on(client, model, stream, again):
    model.say(said := "<think>Hm</think>Grüß\0dich")
    context = ask(client, "generate", stream, system="Be brief")[-1].context
    first = f"<|im_start|>system\nBe brief{END}{HI_PROMPT}"
    assert model.prompt == first
    ask(client, "generate", system=again, context=context)
    assert model.prompt == f"{first}{said}{END}{HI_PROMPT}"


@both_ways
@pytest.mark.parametrize(("keep_alive", "reason"), [(None, "load"), ("10m", "load"), (0, "unload"), ("0s", "unload")])
def test_nothing_to_answer_is_a_load_or_an_unload(client, model, stream, keep_alive, reason):
    draws = model.draws
    for route, empty in (("chat", {"messages": []}), ("generate", {"prompt": ""})):
        pieces = ask(client, route, stream, keep_alive=keep_alive, **empty)
        assert (text(pieces), [(piece.done, piece.done_reason) for piece in pieces]) == ("", [(True, reason)])
    assert model.draws is draws


@pytest.mark.parametrize(
    ("route", "given", "words"),
    [
        ("chat", {"options": {"mirostat": 2}}, "support mirostat"),
        ("chat", {"options": {"typical_p": 0.7}}, "support typical_p"),
        ("chat", {"options": {"repeat_penalty": 1.1, "repeat_last_n": -2}}, "repeat_last_n must"),
        ("chat", {"options": {"repeat_penalty": 0}}, "repeat_penalty must"),
        ("chat", {"options": {"num_predict": 0}}, "num_predict must"),
        ("chat", {"options": {"temperature": float("nan")}}, "temperature must"),
        ("chat", {"options": {"top_p": 10**400}}, "top_p"),
        ("chat", {"options": {"stop": [1]}}, "options.stop[0] must"),
        ("chat", {"options": []}, "options must be an object"),
        ("chat", {"think": "great"}, "think must be a valid boolean or 'none', 'minimal', 'low',"),
        ("chat", {"format": "yaml"}, "format must"),
        ("chat", {"format": {"type": "nothing"}}, "schema cannot be enforced"),
        ("chat", {"top_logprobs": 21}, "top_logprobs must"),
        ("chat", {"tools": [{"function": {}}]}, "tools[0].function.name is required"),
        ("chat", {"messages": [HI[0] | {"images": ["AAAA"]}]}, "messages[0].images"),
        ("chat", {"messages": [{"role": ["\ud800"]}]}, "messages[0].role must"),
        ("chat", {"messages": [{"role": "user", "content": 0}]}, "messages[0].content must"),
        ("chat", {"messages": [{"role": "assistant"}]}, "To continue"),
        ("generate", {"prompt": "\ud800", "raw": True}, "surrogate"),
        ("generate", {"prompt": "a" * 100_000}, "maximum context length"),
        ("generate", {"images": ["AAAA"]}, "only text"),
        ("generate", {"prompt": "", "suffix": "end"}, "no tokens for filling in the middle"),
        ("generate", {"template": "[{{ .Prompt }}]"}, "Go templates"),
        ("generate", {"raw": True, "system": "Be brief"}, "system cannot go with raw"),
        ("generate", {"raw": True, "format": "json"}, "format cannot go with raw"),
        *(("generate", {"context": ids}, "context is not") for ids in ([1, 2, 3], [151644], [-1], [10**30], [200])),
    ],
)
def test_a_refusal_names_its_cause(http, route, given, words):
    response = http.post(route, content=json.dumps(ASKS[route] | given))
    assert response.status_code == 400
    assert words in response.json()["error"]


@both_routes
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"model=any", b'{"prompt": "\xff"}'])
def test_a_body_that_is_no_object_is_refused(http, route, body):
    response = http.post(route, content=body)
    assert (response.status_code, "JSON" in response.json()["error"]) == (400, True)


def test_the_version_is_one_that_clients_can_compare(http):
    assert tuple(map(int, http.get("version").json()["version"].split("."))) >= (0, 14, 0)
    assert [http.head(route).status_code for route in ("version", "tags")] == [200, 200]


def test_a_model_is_described_without_a_summary(client, scripted):
    shown = client.show("any")
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == scripted.service.context
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert [entry.model for entry in client.list().models] == ["scripted:latest"]
    assert tagged("org/name-GGUF:Q4_K_M") == "org/name-GGUF:Q4_K_M"


def test_a_base_model_only_completes():
    with scripted_service(byte_tokenizer(template="")) as (service, model):
        model.say(" upon")
        limited = replace(service, defaults=service.defaults.updated(max_tokens=3))
        with in_this_process(limited) as server, ollama.Client(host=server.url) as client:
            assert client.show("any").capabilities == ["completion"]
            assert (client.generate("any", "Once").response, model.prompt) == (" up", "Once")
            assert client.generate("any", "Once", options={"num_predict": -1}).response == " upon"
            with pytest.raises(ollama.ResponseError, match="no chat template"):
                client.chat("any", HI)


def test_a_real_model_is_described(smollm):
    with ollama.Client(host=smollm.url) as client:
        (listed,), shown = client.list().models, client.show("any")
    assert (listed.model, listed.details.quantization_level) == ("smollm-Q8_0:latest", "Q8_0")
    assert (listed.details, len(listed.digest)) == (shown.details, 64)
    assert 100e6 < listed.size < 200e6
    assert (shown.modelinfo["llama.context_length"], shown.capabilities) == (4096, ["completion", "tools"])
    assert dict(map(str.split, shown.parameters.splitlines()))["num_ctx"] == "4096"


def test_a_real_model_answers(smollm):
    question, greedy = "What is the capital of France?", {"temperature": 0, "num_predict": 32}
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "additionalProperties": False}
    with ollama.Client(host=smollm.url) as client:
        chatted = text(client.chat("any", [{"role": "user", "content": question}], stream=True, options=greedy))
        generated = client.generate("any", question, options=greedy, think=True)
        held = client.generate(
            "any", "As JSON?", context=generated.context, format=schema | {"required": ["city"]}, options=greedy
        )
    assert "Paris" in chatted
    assert (generated.response, json.loads(held.response)) == (chatted, {"city": "Paris"})
    assert held.prompt_eval_count > generated.prompt_eval_count + generated.eval_count


def test_the_heartbeat_of_its_command_and_other_clients(scripted):
    assert (httpx.head(scripted.url).status_code, httpx.get(scripted.url).text) == (200, "Ollama is running")
