"""What evaluation needs: a prompt's logprobs, and its tokens."""

import json

import httpx
import numpy as np
import pytest

from ktransformers import LLM
from support.scripted import in_this_process


@pytest.fixture(scope="module")
def server(smollm_gguf):
    with LLM(smollm_gguf, context=512) as llm, in_this_process(llm._service) as found:
        found.llm, found.post = llm, lambda route, **body: httpx.post(found.url + route, json=body, timeout=60)
        yield found


def scored(server, prompt, **more):
    body = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0} | more
    return server.post("/v1/completions", **body).json()["choices"][0]


def test_the_logprobs_are_the_models_own_whatever_is_cached(server):
    tokens = server.llm.tokenize("The rain in Spain stays mainly in the plain. " * 14)
    logits = server.llm.logits(tokens).astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    for max_tokens in (1, 0):
        found = scored(server, [tokens], max_tokens=max_tokens)["logprobs"]
        assert len(found["tokens"]) == len(tokens) + max_tokens > 128
        assert found["token_logprobs"][0] is found["top_logprobs"][0] is None
        own, best = found["token_logprobs"][1 : len(tokens)], [max(top.values()) for top in found["top_logprobs"][1:]]
        np.testing.assert_allclose(own, expected[np.arange(len(tokens) - 1), tokens[1:]], atol=1e-4)
        np.testing.assert_allclose(best, expected.max(1)[: len(best)], atol=1e-4)


def test_an_end_of_text_is_reported_since_scorers_drop_the_last_token(server):
    found = scored(server, "Né à Paris", logit_bias={2: 100})
    assert (found["text"], found["finish_reason"]) == ("Né à Paris", "stop")
    assert found["logprobs"]["tokens"][-2:] == [" Paris", "<|im_end|>"]
    assert found["logprobs"]["text_offset"][-2:] == [4, 10]


def test_an_echo_streams_and_needs_no_logprobs(server):
    whole = scored(server, "One, two,", max_tokens=2)
    text = server.post(
        "/v1/completions", prompt="One, two,", echo=True, logprobs=1, max_tokens=2, temperature=0, stream=True
    ).text
    pieces = [json.loads(line[6:])["choices"][0] for line in text.split("\n\n")[:-2]]
    assert "".join(piece["text"] for piece in pieces) == whole["text"] == "One, two, three,"
    assert [token for piece in pieces for token in piece["logprobs"]["tokens"]] == whole["logprobs"]["tokens"]
    assert scored(server, "One", logprobs=None, max_tokens=0)["text"] == "One"


def test_tokenize_and_detokenize(server):
    found = server.post("/tokenize", prompt="Hello world<|im_end|>", return_token_strs=True).json()
    assert (found["count"], found["max_model_len"], found["token_strs"]) == (3, 512, ["Hello", " world", "<|im_end|>"])
    assert server.post("/detokenize", tokens=found["tokens"]).json() == {"prompt": "Hello world<|im_end|>"}
    chat = server.post("/tokenize", messages=[{"role": "user", "content": "Hi"}]).json()["tokens"]
    assert server.post("/detokenize", tokens=chat).json()["prompt"].endswith("Hi<|im_end|>\n<|im_start|>assistant\n")
    assert server.post("/tokenize", prompt="a " * 600).json()["count"] > 512
    refusals = server.post("/tokenize"), server.post("/detokenize", tokens=[10**6])
    assert [refusal.status_code for refusal in refusals] == [400, 400]
