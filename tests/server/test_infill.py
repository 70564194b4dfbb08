"""Filling in the middle, on every route that has it."""

import json

import httpx
import pytest

from ktransformers.frontend.infill import Infill, infill_prompt
from support.scripted import byte_tokenizer, in_this_process, scripted_service

QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
CONTEXT = 200


@pytest.fixture(scope="module")
def server():
    with (
        scripted_service(byte_tokenizer(special=QWEN), CONTEXT) as (service, model),
        in_this_process(service) as found,
        httpx.Client(base_url=found.url) as found.http,
    ):
        found.model = model
        yield found


def infill(server, script, **more):
    server.model.say(script)
    return server.http.post("/infill", json={"input_prefix": "a", "input_suffix": "z", **more})


@pytest.mark.parametrize(
    ("route", "body", "text_of"),
    [
        ("/v1/completions", {"prompt": "a<|im_end|>", "suffix": "z"}, lambda found: found["choices"][0]["text"]),
        ("/api/generate", {"prompt": "a<|im_end|>", "suffix": "z", "stream": False}, lambda found: found["response"]),
        ("/infill", {"input_prefix": "a", "prompt": "<|im_end|>", "input_suffix": "z"}, lambda found: found["content"]),
    ],
)
def test_the_prompt_has_the_models_tokens_and_the_code_stays_text(server, route, body, text_of):
    server.model.say("mid<|file_sep|>another file")
    assert text_of(server.http.post(route, json=body).json()) == "mid"
    assert server.model.prompt == "<|fim_prefix|>a<|im_end|><|fim_suffix|>z<|fim_middle|>"
    assert server.model.draws[-1].prompt_length == 3 + len("a<|im_end|>z")


def test_other_files_come_first_and_stay_cached(server):
    extra = [{"filename": "one.py", "text": "x" * 60}, {"text": "y"}]
    assert infill(server, "unwanted", input_extra=extra, n_predict=0).json()["content"] == ""
    fields = ["content", "timings/cache_n", "no/such"]
    found = infill(server, "b", input_extra=extra, input_prefix="other", response_fields=fields).json()
    files = f"<|repo_name|>project\n<|file_sep|>one.py\n{'x' * 60}<|file_sep|>tmp\ny<|file_sep|>current\n"
    assert server.model.prompt == f"{files}<|fim_prefix|>other<|fim_suffix|>z<|fim_middle|>"
    assert found == {"content": "b", "timings/cache_n": 92}


def test_only_infill_cuts_what_does_not_fit_and_says_so(server):
    prefix, suffix = "far" + "p" * 500 + "near", "near" + "s" * 500 + "far"
    found = infill(
        server, "b", input_prefix=prefix, input_suffix=suffix, input_extra=[{"text": "y"}], n_predict=9
    ).json()
    assert (found["truncated"], found["stop_type"]) == (True, "eos")
    assert 0.75 * CONTEXT < found["tokens_evaluated"] <= CONTEXT - 9
    assert "pnear<|fim_suffix|>nears" in server.model.prompt
    typed = infill(server, "b", input_prefix=prefix + "x", input_suffix=suffix, n_predict=9).json()
    assert typed["tokens_cached"] > CONTEXT / 2
    refusal = server.http.post("/v1/completions", json={"prompt": prefix, "suffix": "z"}).json()
    assert refusal["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("limit", "text"),
    [({"n_indent": 2}, "a\n  b\n\n   c\n "), ({"t_max_predict_ms": 1e-6}, "a\n"), ({"n_predict": 1}, "a")],
)
def test_limits_whole_and_streamed(server, limit, text):
    script = "a\n  b\n\n   c\n d"
    whole = infill(server, script, **limit).json()
    events = [json.loads(line[6:]) for line in infill(server, script, stream=True, **limit).text.split("\n\n") if line]
    assert whole["content"] == "".join(event["content"] for event in events) == text
    assert whole["stop_type"] == events[-1]["stop_type"] == "limit"
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]


def test_an_editors_own_fim_prompt_is_urgent_too(server):
    params = server.service.defaults
    assert [server.service.complete(text, params)._job.is_urgent for text in ("<|fim_prefix|>a", "a")] == [True, False]
    shown = server.http.post("/api/show").json()
    assert ("insert" in shown["capabilities"], ".Suffix" in shown["template"]) == (True, True)


def test_mistrals_suffix_comes_first():
    tokenizer = byte_tokenizer(special=["[PREFIX]", "[SUFFIX]"])
    assert tokenizer.spell(infill_prompt(tokenizer, Infill("a", "z"), 100)[0]) == "[SUFFIX]z[PREFIX]a"
