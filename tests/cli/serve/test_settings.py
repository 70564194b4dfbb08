"""Several models and the config file, as `kt serve` reads them."""

import re

import httpx
import pytest
import typer

from ktransformers.cli.app import app
from ktransformers.cli.serve.settings import read_settings
from support.commands import process_status, serving

FILE = """
idle-unload = 600
allow_origin = ["http://a.test", "http://b.test"]
temperature = 0.5
context = "8k"

[models.chat]
model = "org/name"
force_think = true
lora = {mine = "adapter"}

[models."qwen2.5"]
model = "./coder.gguf"
temperature = 0
threads = 3
"""


def settings(*arguments):
    command = typer.main.get_command(app).commands["serve"]
    return read_settings(command.make_context("serve", list(map(str, arguments))))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_flag_wins_over_a_models_table_and_that_over_the_rest(tmp_path, encoding, newline):
    (path := tmp_path / "kt.toml").write_text(FILE, encoding, newline=newline)
    flags, (typed, chat, coder) = settings("third", "--config", path, "--threads", 5)
    assert (flags["idle_unload"], list(flags["allow_origin"])) == (600, ["http://a.test", "http://b.test"])
    assert [(own.name, own.model) for own in (typed, chat, coder)] == [
        ("third", "third"),
        ("chat", "org/name"),
        ("qwen2.5", str(tmp_path / "coder.gguf")),
    ]
    assert (chat.defaults, coder.defaults) == ({"temperature": 0.5}, {"temperature": 0})
    assert (chat.force_think, coder.force_think) == (True, False)
    assert (coder.config.threads, coder.config.context) == (5, 8192)
    assert chat.config.adapters == (("mine", str(tmp_path / "adapter")),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Give a model"),
        ("port = ", "not valid TOML"),
        ("temprature = 1", "Did you mean temperature"),
        ("threads = 1.5", "wrong threads"),
        ("port = [1]", "give one value"),
        ("verbose = 1", "true or false"),
        ('model = "a"', "Move it into"),
        ('models = ["a"]', "a table for each model"),
        ('[models.qwen2.5]\nmodel = "a"', "in quotes"),
        ('[models.a]\nmodel = "a"\nport = 1', "above the first table"),
        ('[models.a]\nmodel = "a"\ntop_p = 7', "top_p must be"),
        ('[models.a]\nmodel = "a"\nlora = {b = "x"}\n[models.b]\nmodel = "b"', "The name b is taken"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, message):
    (path := tmp_path / "kt.toml").write_text(text)
    with pytest.raises(typer.BadParameter, match=message):
        settings("--config", path)


@pytest.mark.parametrize(("arguments", "message"), [("a a", "is taken"), ("a b --name c", "for one model")])
def test_several_models_need_names_of_their_own(arguments, message):
    with pytest.raises(typer.BadParameter, match=message):
        settings(*arguments.split())


def test_real_models_come_and_go_with_their_memory(smollm_gguf, tiny_gguf):
    with serving(smollm_gguf, tiny_gguf, "--skip-doctor", "--temperature", 0) as server:

        def generate(model, **more):
            body = {"model": str(model), "raw": True, "stream": False, "options": {"num_predict": 1}, **more}
            return httpx.post(f"{server.url}/api/generate", json=body, timeout=60).json()

        listed, before = httpx.get(f"{server.url}/api/tags").json(), process_status(server.process.pid, "VmRSS")
        assert generate(smollm_gguf, prompt="The capital of France is")["response"] == " Paris"
        assert generate(tiny_gguf, prompt="a")["done"]
        assert httpx.get(f"{server.url}/api/tags").json() == listed
        size = listed["models"][0]["size"]
        loaded = process_status(server.process.pid, "VmRSS")
        generate(smollm_gguf, keep_alive=0)
        assert loaded - before > size < loaded - process_status(server.process.pid, "VmRSS")
        assert re.search(f"Unloaded {smollm_gguf} because it is idle", server.log())
