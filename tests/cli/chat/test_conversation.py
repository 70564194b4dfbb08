"""The slash commands, the flags and the piped input of `kt chat`, in this process."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
import weakref
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

from ktransformers import LLM
from ktransformers.cli.app import app
from ktransformers.cli.chat import question, waiting
from ktransformers.cli.chat.answer import printable
from ktransformers.cli.chat.client import Client
from ktransformers.cli.chat.conversation import Conversation
from ktransformers.cli.chat.local import LocalModel
from ktransformers.cli.loading import loaded
from ktransformers.config import EngineConfig
from ktransformers.errors import GenerationError, MachineError, ModelError, RequestError
from ktransformers.frontend.progress import Progress
from ktransformers.training.data import Source
from support.scripted import FAILURE, in_this_process, scripted_service

STORED = Path(__file__).parents[2] / "fixtures/0.1.0"
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def server():
    with scripted_service(adapters=("tuned",)) as (service, model), in_this_process(service) as server:
        server.model = model
        yield server


@pytest.fixture
def model(server):
    server.model.say("Hello.")
    return server.model


@pytest.fixture
def enter(server, model, capsys):
    conversation = Conversation(Client(server.url), "Be brief.", {"top_k": 7}, verbose=False, is_interactive=True)

    def enter(text):
        conversation.handle(text)
        return re.sub(r"(?m)^\d{4}-.*\n", "", capsys.readouterr().err)  # without the server's log

    return enter


def test_set_changes_one_setting_and_refuses_what_is_wrong(enter, model):
    for line in ("/set temperature 0.2", "/set parameter top-p 0.5", "/set max_tokens=3", "/set seed 4"):
        enter(line)
    for wrong, cure in {
        "temprature 1": "names are",
        "top_p 2": "0 to 1",
        "top_k 1.5": "whole",
        "seed": "as in",
    }.items():
        with pytest.raises(RequestError, match=cure):
            enter(f"/set {wrong}")
    assert "Cut short" in enter("Hi")
    assert [getattr(model.sampling, name) for name in ("temperature", "top_p", "top_k", "seed")] == [0.2, 0.5, 7, 4]
    enter("/set top_k default")
    listed = dict(line.split() for line in enter("/set").splitlines())
    assert (listed["top_k"], listed["top_p"]) == ("default", "0.5")
    enter("Hi")
    assert model.sampling.top_k == 0


def test_retry_replaces_an_answer_only_with_another(enter, model, tmp_path):
    def saved(name):
        enter(f"/save {tmp_path / name}")
        return [message["content"] for message in json.loads((tmp_path / name).read_text())["messages"][1:]]

    with pytest.raises(RequestError, match="no message"):
        enter("/retry")
    enter("One")
    model.say(FAILURE)
    with pytest.raises(GenerationError):
        enter("/retry")
    assert saved("a") == ["One", "Hello."]
    with pytest.raises(GenerationError):
        enter("Two")
    for answer in ("First.", "Second."):
        model.say(answer)
        enter("/retry")
    assert saved("b") == ["One", "Hello.", "Two", "Second."]
    enter("/clear")
    with pytest.raises(RequestError, match="no message"):
        enter("/retry")


def test_save_writes_what_training_reads_and_overwrites_nothing(enter, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RequestError, match="nothing to save"):
        enter("/save")
    model.say("<think>Hm.</think>Ja")
    enter("Grüß\ndich")
    assert "Saved to my chat.jsonl" in enter("/save 'my chat.jsonl'")
    enter("More")
    for path, cause in {"my chat.jsonl": "exists already", "no/folder": "No such file"}.items():
        with pytest.raises(RequestError, match=cause):
            enter(f"/save {path}")
    [example] = Source(str(tmp_path / "my chat.jsonl")).read(None, {}).values()
    assert [message["content"] for message in example.chat.messages] == ["Be brief.", "Grüß\ndich", "Ja"]
    assert (example.answers, example.chat.messages[2]["reasoning_content"]) == ([2], "Hm.")
    enter("/save")
    assert len(list(tmp_path.glob("chat-*.jsonl"))) == 1


def test_model_lists_and_switches_those_of_a_server(enter, model):
    enter("One")
    with pytest.raises(RequestError, match="one of: scripted, tuned"):
        enter("/model other")
    assert enter("/model") == "* scripted\n  tuned\n"
    enter("/model tuned")
    assert enter("/model") == "  scripted\n* tuned\n"
    enter("Two")
    assert "One" in model.prompt


@pytest.mark.parametrize(
    ("owner", "extra"),
    [
        ("openai", {"repetition_penalty"}),
        ("llamacpp", {"repeat_penalty", "return_progress"}),
        ("ktransformers", {"repetition_penalty", "return_progress"}),
    ],
)
def test_a_server_gets_only_the_fields_that_it_knows(owner, extra, monkeypatch):
    bodies = []

    def respond(request):
        if request.method == "GET":
            return httpx.Response(200, json={"data": [{"id": "a"}, {"id": "b:latest", "owned_by": owner}]})
        bodies.append(json.loads(request.content))
        return httpx.Response(200, text='data: {"choices": [{"finish_reason": "stop"}]}\n\n')

    monkeypatch.setattr(httpx, "stream", httpx.Client(transport=httpx.MockTransport(respond)).stream)
    list(Client("http://127.0.0.1:1", "b").chat(HI, {"repetition_penalty": 1.1}))
    assert bodies[0]["model"] == "b:latest"
    assert bodies[0].keys() - {"model", "messages", "stream", "stream_options"} == extra


def test_a_local_switch_frees_the_old_model_first_and_survives_a_failure(tmp_path):
    runners, failing, other = [], [], shutil.copytree(STORED / "model", tmp_path / "other")

    @contextmanager
    def load(model, config):
        assert not any(runner() for runner in runners)
        if failing:
            raise failing.pop()
        with loaded(model, config) as result:
            runners.append(weakref.ref(result.runner))
            yield result

    def answer():
        return list(local.chat(HI, {"temperature": 1, "top_p": 1, "seed": 1, "max_tokens": 60}))[1:-1]

    config = EngineConfig(threads=1, adapters=(("mine", str(STORED / "adapter")),))
    with closing(LocalModel(str(STORED / "model"), config, load)) as local:
        adapted = answer()
        with pytest.raises(ModelError, match="no file or folder"):
            local.switch("missing.gguf")
        local.switch("model")
        assert (answer() != adapted, len(runners)) == (True, 1)
        local.switch("mine")
        failing.append(MachineError("Too large."))
        with pytest.raises(ModelError, match=r"Too large\. Your next message loads mine again"):
            local.switch(str(other))
        assert answer() == adapted
        local.switch(str(other))
        assert (local.model, local.models()) == ("other", ["model", "mine", "other"])
        local.switch("mine")
        assert answer() == adapted


def test_the_command_and_the_class_answer_with_an_adapter():
    sampling = "--temperature 1 --top-p 1 --seed 1 --max-tokens 60"

    def answers(lora):
        flags = ["--lora", str(lora)] if lora else []
        arguments = ["chat", str(STORED / "model"), *sampling.split(), "--threads=1", *flags]
        with LLM(STORED / "model", threads=1, lora=lora) as llm:
            text = llm.chat(HI, max_tokens=60, temperature=1, seed=1).text
        assert CliRunner().invoke(app, arguments, input="Hi", catch_exceptions=False).stdout == printable(text) + "\n"
        return text

    assert answers(STORED / "adapter") != answers(None)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(question, "_PATIENCE_SECONDS", 0.01)


def test_a_slow_command_in_a_pipeline_is_waited_for(impatient, monkeypatch):
    with subprocess.Popen(["sh", "-c", "sleep 0.3; echo '  late'"], stdout=subprocess.PIPE, text=True) as command:
        monkeypatch.setattr(sys, "stdin", command.stdout)
        assert question.only_message("Why?") == "  late\n\nWhy?"


def test_a_pipe_that_nobody_feeds_is_not(impatient, monkeypatch, capsys):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w"):
        monkeypatch.setattr(sys, "stdin", stdin)
        assert question.only_message("Why?") == "Why?"
    assert "asked alone" in capsys.readouterr().err


def test_binary_input_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("H\0i\0"))
    with pytest.raises(RequestError, match="UTF-8"):
        question.only_message(None)


@pytest.mark.parametrize(("is_terminal", "quiet_seconds"), [(True, 0.05), (True, 60), (False, 0.05)])
def test_progress_shows_only_on_a_terminal_and_after_a_while(is_terminal, quiet_seconds, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(waiting, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys.stderr, "fileno", lambda: 2)
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((80, 24)))
    line = waiting.WaitingLine()
    line.update(Progress(4000, 0, 1000, 30, 90))
    with line.shown():
        time.sleep(0.3)
    out, err = capsys.readouterr()
    if is_terminal and quiet_seconds < 1:
        assert "1,000 of 4,000 prompt tokens read (25%), about 1 min " in err
        assert err.endswith("\r\x1b[K")
    else:
        assert not err
    assert not out
