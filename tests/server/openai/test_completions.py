"""The official client, and raw requests, against a real server process."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from support.commands import kt, wait_until_idle

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ENDLESS = {"prompt": "Once", "max_tokens": 4000, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(smollm):
    return smollm


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    *lines, done, end = response.text.split("\n\n")
    assert (done, end) == ("data: [DONE]", "")
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def test_it_is_healthy_on_loopback_and_lists_its_model(server, client):
    assert server.url.startswith("http://127.0.0.1:")
    health = httpx.get(f"{server.url}/health").json()
    assert health["status"] == "ok"
    assert [(row["device"], row["layers"]) for row in health["placement"]["devices"]] == [("cpu", 30)]
    assert [model.id for model in client.models.list()] == ["smollm-Q8_0"]


def test_one_model_can_be_retrieved_and_health_answers_head(server, client):
    assert client.models.retrieve("org/name") == client.models.list().data[0]
    assert httpx.head(f"{server.url}/health").status_code == 200


def test_it_says_what_runs_where(server):
    labels = [line.split()[0] for line in server.log().splitlines()]
    assert labels[: labels.index("Ready")][-7:] == [
        "model",
        "weights",
        "device",
        "kernels",
        "threads",
        "context",
        "drafts",
    ]


def test_chat_streamed_and_not(client):
    ask = {"model": "any", "messages": QUESTION, "temperature": 0}
    whole = client.chat.completions.create(**ask)
    with client.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        streamed = stream.get_final_completion()
    assert "Paris" in whole.choices[0].message.content
    assert len(deltas) > 3
    for reply in (whole, streamed):
        assert reply.choices[0].message.content == "".join(deltas)
        assert (reply.choices[0].message.role, reply.choices[0].finish_reason) == ("assistant", "stop")
        assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (37, 37 + whole.usage.completion_tokens)
    type(whole).model_validate(whole.model_dump())  # the client itself does not validate


def test_completions_streamed_and_not(client):
    ask = {"model": "any", "prompt": "1, 2, 3,", "temperature": 0}
    whole = client.completions.create(**ask)
    assert whole.choices[0].text.startswith(" 4, 5")
    assert (whole.usage.completion_tokens, whole.choices[0].finish_reason) == (16, "length")
    chunks = list(client.completions.create(**ask, stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "length"]
    assert client.completions.create(**ask, stop=", 6").choices[0].text == " 4, 5"


def test_token_ids_and_ignore_eos(client):
    ask = {"model": "any", "messages": QUESTION, "temperature": 0, "max_completion_tokens": 40}
    assert client.chat.completions.create(**ask).usage.completion_tokens < 40
    assert client.chat.completions.create(**ask, extra_body={"ignore_eos": True}).usage.completion_tokens == 40
    for prompt in ([504, 3575, 282, 4649, 314], [[504, 3575, 282, 4649, 314]], ["The capital of France is"]):
        assert (
            client.completions.create(model="any", prompt=prompt, max_tokens=1, temperature=0).choices[0].text
            == " Paris"
        )


def test_usage_is_streamed_only_when_asked_for(server):
    ask = {"messages": QUESTION, "max_tokens": 2, "stream": True}
    url = f"{server.url}/v1/chat/completions"
    assert not any("usage" in chunk for chunk in events(httpx.post(url, json=ask, timeout=60)))
    *chunks, last = events(httpx.post(url, json=ask | {"stream_options": {"include_usage": True}}, timeout=60))
    assert [chunk["usage"] for chunk in chunks] == [None] * len(chunks)
    assert (last["choices"], last["usage"]["prompt_tokens"]) == ([], 37)


def test_concurrent_seeded_requests_equal_lone_ones(client):
    def ask(seed):
        return (
            client.completions.create(model="any", prompt="Once", seed=seed, top_p=0.9, max_tokens=10).choices[0].text
        )

    with ThreadPoolExecutor(6) as threads:
        together = list(threads.map(ask, range(6)))
    assert together == [ask(seed) for seed in range(6)]
    assert len(set(together)) > 1


def test_nulls_and_harmless_fields_are_accepted(server):
    harmless = {
        "n": 1,
        "user": "me",
        "tools": [],
        "logprobs": False,
        "temperature": None,
        "stop": None,
        "max_tokens": 1,
    }
    assert httpx.post(
        f"{server.url}/v1/chat/completions", json={"messages": QUESTION} | harmless, timeout=60
    ).is_success


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("route", "body", "parameter", "words"),
    [
        ("completions", {}, "prompt", "is required"),
        ("completions", {"prompt": ""}, "prompt", "empty"),
        ("completions", {"prompt": 5}, "prompt", "a valid string or a valid list"),
        ("completions", {"prompt": [-1]}, "prompt", "from 0 to 49151"),
        ("completions", {"prompt": [1, "a"]}, "prompt", "integers"),
        ("completions", {"prompt": ["a", "b"], "n": 65}, "prompt", "several requests"),
        ("completions", {"prompt": "a\ud800"}, None, "surrogate"),
        ("completions", {"prompt": " word" * 5000}, "prompt", "5,000 tokens, but the maximum context length is 4,096"),
        ("completions", {"prompt": "a", "max_tokens": 0}, "max_tokens", "positive"),
        ("completions", {"prompt": "a", "temperature": "hot"}, "temperature", "valid number"),
        ("completions", {"prompt": "a", "temperature": float("nan")}, "temperature", "from 0"),
        ("completions", {"prompt": "a", "logprobs": 21}, "logprobs", "equal to 20"),
        ("completions", {"prompt": "a", "echo": True, "suffix": "b"}, "suffix", "cannot go with echo"),
        ("completions", {"prompt": "a", "logit_bias": {"50000": 1}}, "logit_bias", "from 0 to 49151"),
        ("completions", {"prompt": "a", "logit_bias": {"5": 101}}, "logit_bias", "-100 to 100"),
        ("chat/completions", {"messages": []}, "messages", "must be a list"),
        ("chat/completions", {"messages": ["Hi"]}, "messages", "messages[0]"),
        ("chat/completions", {"messages": [{"role": "\ud800", "content": "a"}]}, "messages", "role must be one of"),
        ("chat/completions", {"messages": [{"role": "user"}]}, "messages", "content must be"),
        (
            "chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages",
            "only text",
        ),
        ("chat/completions", {"messages": QUESTION * 500}, "messages", "maximum context length"),
        ("chat/completions", {"messages": QUESTION, "continue_final_message": True}, "messages", "assistant's text"),
        ("chat/completions", {"messages": QUESTION, "max_completion_tokens": 0}, "max_completion_tokens", "positive"),
        ("chat/completions", {"messages": QUESTION, "n": 0}, "n", "equal to 1"),
        ("chat/completions", {"messages": QUESTION, "tools": [{}]}, "tools", "tools[0].function is required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_400_before_any_stream(server, route, body, parameter, words, stream):
    content, headers = json.dumps(body | {"stream": stream}), {"content-type": "application/json"}
    response = httpx.post(f"{server.url}/v1/{route}", content=content, headers=headers)
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["param"]) == (400, "invalid_request_error", parameter)
    assert words in error["message"]


@pytest.mark.parametrize(
    ("content", "type", "status", "words"),
    [
        (b'{"prompt": ', "application/json", 400, "not valid JSON"),
        (b"", "application/json", 400, "JSON object"),
        (b"[1]", "application/json", 400, "JSON object"),
        (b'{"prompt": "\xff"}', "application/json", 400, "UTF-8"),
        (b"[" * 100_000, "application/json", 400, "64 levels"),
        ('{"prompt": "a"}'.encode("utf-16"), "application/json", 400, "UTF-8"),
        (b'{"prompt": "a"}', "application/x-www-form-urlencoded", 400, "Content-Type"),
        (b" " * (17 << 20), "application/json", 413, "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_body(server, content, type, status, words):
    response = httpx.post(f"{server.url}/v1/completions", content=content, headers={"content-type": type})
    assert response.status_code == status
    assert words in response.json()["error"]["message"]
    assert httpx.get(f"{server.url}/health").status_code == 200


def test_a_wrong_route_lists_the_right_ones(server):
    response = httpx.post(f"{server.url}/chat/completions", json={})
    assert response.status_code == 404
    assert "POST /v1/chat/completions" in response.json()["error"]["message"]


def test_a_client_that_leaves_stops_its_work(server):
    with httpx.stream("POST", f"{server.url}/v1/completions", json=ENDLESS | {"stream": True}, timeout=60) as response:
        next(response.iter_lines())
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{server.url}/v1/completions", json=ENDLESS, timeout=0.5)
    assert wait_until_idle(server.process.pid, seconds=8)


def test_kt_chat_talks_to_it(server):
    result = kt("chat", f"{server.url}/v1", input="What is the capital of France? Answer briefly.\n")
    assert result.returncode == 0
    assert result.stdout.strip()
    assert "maximum context length" in kt("chat", server.url, input=" word" * 5000).stderr


def test_torch_is_never_imported(server, client):
    client.chat.completions.create(model="any", messages=QUESTION, max_tokens=1)
    libraries = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "ktransformers/_core" in libraries
    assert "libtorch" not in libraries
