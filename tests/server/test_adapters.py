"""A request picks its adapter by `model`, in every protocol."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import ollama
import openai
import pytest

from support.adapters import with_random_adapter
from support.commands import kt, serving
from support.tiny import stock_model

MODELS = ("base", "one", "team/two")
MESSAGES = [{"role": "user", "content": "the quick brown fox"}]


@pytest.fixture(scope="module")
def url(tiny_folder, tmp_path_factory):
    flags = []
    for seed, name in enumerate(MODELS[1:]):
        folder = tmp_path_factory.mktemp("adapter")
        with_random_adapter(stock_model(tiny_folder), seed, lora_alpha=16).save_pretrained(folder)
        flags += ["--lora", f"{name}={folder}"]
    with serving(tiny_folder, "--name", "base", "--temperature", 0, "--max-tokens", 12, *flags) as server:
        assert "one, team/two" in server.log()
        yield server.url


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none")


def answer(client, model):
    return client.chat.completions.create(model=model, messages=MESSAGES).choices[0].message.content


def test_all_are_listed(url, client):
    assert [model.id for model in client.models.list()] == list(MODELS)
    assert client.models.retrieve("team/two").id == "team/two"
    assert [model.model for model in ollama.Client(url).list().models] == [f"{name}:latest" for name in MODELS]


def test_every_protocol_picks_the_same(url, client):
    answers = {model: answer(client, model) for model in MODELS}
    assert len(set(answers.values())) == 3
    for model, text in answers.items():
        response = client.responses.create(model=model, input=MESSAGES)
        assert (response.model, response.output_text) == (model, text)
        message = anthropic.Anthropic(base_url=url, api_key="-").messages.create(
            model=model, messages=MESSAGES, max_tokens=12
        )
        assert (message.model, message.content[0].text) == (model, text)
        chat = ollama.Client(url).chat(f"{model}:latest", MESSAGES)
        assert (chat.model, chat.message.content) == (f"{model}:latest", text)
        generated = ollama.Client(url).generate(model, MESSAGES[0]["content"])
        assert generated.response == text


def complete(client, model, prompt):
    reply = client.completions.create(model=model, prompt=prompt, logprobs=1, extra_body={"ignore_eos": True})
    return reply.usage.prompt_tokens_details.cached_tokens, reply.choices[0].logprobs.token_logprobs


def test_the_prefix_cache_keeps_them_apart(client):
    first, again = ([complete(client, model, list(range(2, 102))) for model in MODELS] for _ in range(2))
    assert [cached for cached, _ in first] == [0, 0, 0]
    assert again == [(96, logprobs) for _, logprobs in first]
    assert first[0] != first[1] != first[2]


def test_each_answers_in_company_as_alone(client):
    prompt = list(range(200, 100, -1))
    with ThreadPoolExecutor(9) as pool:
        together = list(pool.map(lambda model: complete(client, model, prompt)[1], MODELS * 3))
    assert together == [complete(client, model, prompt)[1] for model in MODELS] * 3
    assert together[0] != together[1] != together[2]


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["./adapter"], "a name and a folder"), (["a=x", "a=y"], "The name a is taken"), (["a=missing"], "Cannot read")],
)
def test_bad_flags_are_refused(tiny_folder, flags, words):
    result = kt("serve", tiny_folder, "--port", 0, "--skip-doctor", *(f"--lora={flag}" for flag in flags))
    assert result.returncode
    assert words in result.stderr
