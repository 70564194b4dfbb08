"""`kt chat` as a user meets it: in a pseudo-terminal or a pipe, with a model that says what it is told to."""

import json
import os
import re
import subprocess
import termios
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import httpx
import pytest

from ktransformers.chat.reply import Part, joined
from ktransformers.cli.chat import history
from ktransformers.cli.chat.answer import Ending, Usage
from ktransformers.cli.chat.client import Client
from ktransformers.cli.chat.local import LocalModel
from ktransformers.config import EngineConfig
from ktransformers.errors import GenerationError, MachineError
from ktransformers.frontend.params import SamplingParams
from ktransformers.frontend.progress import Progress
from ktransformers.runner.sampling import Sampling
from support.commands import KT, kt
from support.scripted import FAILURE, in_this_process, scripted_service
from support.terminal import in_terminal

CTRL_C, CTRL_D, CTRL_R, UP, ALT_ENTER = "\x03", "\x04", "\x12", "\x1b[A", "\x1b\r"
DEFAULTS = SamplingParams(max_tokens=2000, sampling=Sampling(temperature=0.3))


@pytest.fixture(autouse=True)
def history_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "ktransformers" / "chat_history"


@pytest.fixture(scope="module")
def server():
    with scripted_service(defaults=DEFAULTS) as (service, model), in_this_process(service) as server:
        server.model = model
        yield server


@pytest.fixture
def model(server):
    server.model.say("Hello.")
    yield server.model
    server.model.released.set()


@pytest.fixture
def chatting(server, tmp_path):
    @contextmanager
    def start(stdout=None, **variables):
        env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        env |= {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8", "HOME": str(tmp_path)}
        with in_terminal([KT, "chat", server.url], env | variables, stdout) as terminal:
            terminal.until(r"\n> \Z")
            yield terminal

    return start


@pytest.fixture
def chat(chatting):
    with chatting() as terminal:
        yield terminal


def recalled():
    return history.ChatHistory().load_history_strings()[::-1]


def local(service):
    return LocalModel("", EngineConfig(), lambda *_: nullcontext(SimpleNamespace(service=service)))


def turns(model):
    return re.findall(r"<\|im_start\|>\w+\n(.*?)<\|im_end\|>", model.prompt, re.DOTALL)


@contextmanager
def pausing(model, after, question=""):
    """Holds the model once it has said so much to that question. A cancelled request may still be running."""
    run, resumed = model.run, threading.Event()

    def held(step):
        draws = [draw for draw in step.draws if question in model.tokenizer.decode(draw.tokens)]
        if any(len(draw.tokens) - draw.prompt_length == len(model.tokenizer.encode(after)) for draw in draws):
            resumed.wait()
        return run(step)

    model.run = held
    try:
        yield
    finally:
        del model.run
        resumed.set()


def test_an_answer_has_dim_reasoning_markdown_and_stats(chat, model):
    model.say("<think>Let me see.</think>## Title\n\n- a **bold** List<int>\x1b]0;x\x07\x9b2J")
    answer = chat.enter("Hi\r")
    assert "│ Let me see.\n\nTitle\n\n • a bold List<int>]0;x2J\n\n" in answer
    assert re.search(r"\d+ tokens at [\d,.]+ tokens/s, first in [\d.]+ s, prompt of \d+ \(\d+ cached\)", answer)
    assert "\x1b[2m│ Let me see." in chat.output
    assert "\x1b[1mbold" in chat.output
    assert not re.search("\x1b]|\x07|\x9b", chat.output)
    assert model.sampling == DEFAULTS.sampling
    assert int(re.search(r"(\d+) cached", chat.enter("More\r"))[1]) > 50
    assert turns(model)[1].startswith("<think>Let me see.</think>## Title")


def test_an_answer_taller_than_the_terminal_is_shown_once_and_its_code_can_be_copied(chat, model):
    code = "".join(f"\tline_{n} = {n}\n" for n in range(20)) + f"long = '{'x' * 100}'\n"
    words = [f"word{n}" for n in range(150)]
    script = f"1. Run:\n\n```python\n{code}```\n{' '.join(words)}"
    model.say(script)
    with pausing(model, script[: script.index("word90")]):
        chat.press("Hi\r")
        chat.until("word89")
        chat.press("typed ahead")
    chat.until(r"\n> typed ahead\Z")
    assert chat.text.count(f"```python\n{code}```\n") == chat.text.count("typed ahead") == 1
    assert re.findall(r"word\d*", chat.text) == words
    assert chat.output.count("line_0") <= 2  # once live, and once for good


def test_ctrl_c_stops_only_the_answer(chat, model):
    model.released.clear()
    chat.press("Never mind\r")
    chat.until("Reading the prompt")
    chat.press(CTRL_C)
    chat.until(r"question is forgotten.\n\n> \Z")
    assert "Reading" not in chat.text
    model.released.set()

    model.say("Once upon a time")
    with pausing(model, "Once upon", "A story"):
        chat.press("A story\r")
        chat.until("Once upon")
        chat.press(CTRL_C)
        chat.until(r"Once upon\n\nabout 9 tokens at .*\nStopped.\n\n> \Z")

    chat.press("a mistake")
    chat.until("a mistake")
    chat.enter(CTRL_C)
    chat.enter("Go on\r")
    assert turns(model) == ["A story", "Once upon", "Go on"]
    chat.press(CTRL_D)
    assert chat.process.wait() == 0
    assert termios.tcgetattr(chat.descriptor)[3] & termios.ECHO


def test_an_answer_that_fails_is_forgotten_and_one_that_is_cut_says_so(chat, model):
    model.say(f"Half{FAILURE}")
    assert "Half\n\nerror: " in chat.enter("First\r")
    model.say("la " * 1000)
    assert "Cut short" in chat.enter("Second\r")
    assert turns(model) == ["Second"]


def test_commands(chat, model):
    assert "/system TEXT" in chat.enter("/help\r")
    chat.enter("/system Be brief.\r")
    chat.enter("Forget me\r")
    chat.enter("/clear\r")
    assert "error: The commands are" in chat.enter("/claer\r")
    chat.enter("/etc/hosts is what?\r")
    assert turns(model) == ["Be brief.", "/etc/hosts is what?"]
    chat.enter("/system\r")
    chat.enter(" /tmp is full\r")
    assert turns(model) == ["/etc/hosts is what?", "Hello.", "/tmp is full"]
    chat.press("/exit\r")
    assert chat.process.wait() == 0


def test_several_lines_are_one_message_and_come_back_in_the_next_run(chatting, model, history_file):
    with chatting() as chat:
        chat.enter("\x1b[200~  pasted\r\r/clear\x1b[201~\r")
        chat.enter("not \\\rbracketed\r")
        chat.enter(f"alt{ALT_ENTER}enter\r")
        chat.press("back\\\r")
        chat.until(r"\n  \Z")
        chat.enter("slash\r")
    assert turns(model)[::2] == ["  pasted\n\n/clear", "not \\\nbracketed", "alt\nenter", "back\nslash"]
    assert history_file.stat().st_mode & 0o777 == 0o600
    with chatting() as chat:
        chat.enter(f"{UP}\r")
        chat.press(f"{CTRL_R}alt\r")  # Enter ends the search, and leaves the message to be edited
        chat.until(r"> alt\n  enter\Z")
        chat.enter("\r")
    assert turns(model)[::2] == ["back\nslash", "alt\nenter"]


def test_no_color(chatting, model):
    model.say("Use `x`:\n```python\nimport os\n```")
    with chatting(NO_COLOR="1") as chat:
        assert "Use x:\n```python\nimport os\n```" in chat.enter("Hi\r")
    assert set(re.findall(r"\x1b\[([\d;]*)m", chat.output)) <= set("01234")  # bold, dim, italic, underlined


def test_a_dumb_terminal_gets_no_escapes(chatting, model):
    model.say("<think>Hm.</think>**Yes**\x1b")
    with chatting(TERM="dumb") as chat:
        assert re.search(r"\[reasoning]\nHm.\n\n\[answer]\n\*\*Yes\*\*\n\d+ tokens", chat.enter("Hi\r"))
    assert "\x1b" not in chat.output


def test_a_pipe_gets_the_plain_answers_only(server, chatting, model, history_file):
    model.say("<think>Hm.</think># **Yes**")
    result = kt("chat", server.url, input="/clear\nOne\n\nTwo\n")
    assert (result.stdout, result.stderr, result.returncode) == ("# **Yes**\n", "", 0)
    assert turns(model) == ["/clear\nOne\n\nTwo"]
    assert not history_file.exists()
    with chatting(stdout=subprocess.PIPE) as chat:
        assert "tokens" in chat.enter("One\r")
        chat.press(CTRL_D)
        assert chat.process.stdout.read() == b"# **Yes**\n"


def test_a_local_model_answers_as_its_server_does(server, model):
    model.say("<think>Hm.</think>Yes")
    for answerer in (local(server.service), Client(server.url)):
        progress, *parts, ending = answerer.chat(question := [{"role": "user", "content": "Hi"}], {})
        assert (progress.total, answerer.prompt(question)) == (20, model.prompt)
        assert [(block.kind, block.text) for block in joined(parts)] == [("reasoning", "Hm."), ("text", "Yes")]
        assert (ending.cut_short, ending.usage[:2], model.sampling) == (False, (9, 20), DEFAULTS.sampling)


def test_a_model_that_recommends_nothing_is_sampled_gently():
    with scripted_service() as (service, model):
        list(local(service).chat([{"role": "user", "content": "Hi"}], {}))
    assert (model.sampling.temperature, model.sampling.top_p) == (0.7, 0.95)


def test_the_streams_of_other_servers(server, monkeypatch):
    def events(*chunks):
        body = "".join(f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n" for chunk in chunks)
        transport = httpx.MockTransport(lambda _: httpx.Response(200, text=body))
        monkeypatch.setattr(httpx, "stream", httpx.Client(transport=transport).stream)
        return list(client.chat([], {}))

    client = Client(server.url)
    thought = {"choices": [{"delta": {"reasoning": "a\u2028b", "content": None}}]}
    end = {"choices": [{"finish_reason": "length"}], "usage": {"completion_tokens": 2, "prompt_tokens": 3}}
    assert events(thought, end) == [Part("reasoning", "a\u2028b"), Ending(True, Usage(2, 3, None))]
    reading = {"prompt_progress": {"total": 900, "cache": 100, "processed": 300, "time_ms": 2000}}
    assert events(reading, end)[0] == Progress(900, 100, 300, 2, seconds_left=6)
    with pytest.raises(GenerationError, match="broke off"):
        events(thought)
    with pytest.raises(GenerationError, match=r"^busy$"):
        events({"error": "bu\x1bsy"})


@pytest.mark.parametrize("key", ["sék", "a\nb"])
def test_a_key_that_cannot_be_sent_is_blamed_and_not_the_server(server, monkeypatch, key):
    monkeypatch.setenv("KT_API_KEY", key)
    with pytest.raises(MachineError, match=r"^KT_API_KEY has a character"):
        Client(server.url)


def test_an_address_without_its_scheme_gets_a_hint(server):
    result = kt("chat", server.url.removeprefix("http://"))
    assert (result.returncode, server.url in result.stderr) == (2, True)


def test_the_history_is_bounded_and_outlives_damage(history_file):
    history_file.parent.mkdir()
    history_file.write_bytes(b'"old"\n' * 2 * history.MAX_ENTRIES + b'7\n"torn\xff')
    history.ChatHistory().store_string("new")
    history.ChatHistory().store_string("x" * history.MAX_ENTRY_BYTES)
    assert recalled() == ["old"] * (history.MAX_ENTRIES - 3) + ["new"]
    for _ in range(20):
        history.ChatHistory().store_string("x" * (history.MAX_ENTRY_BYTES - 10))
    assert history.MAX_FILE_BYTES // 2 < history_file.stat().st_size <= history.MAX_FILE_BYTES


def test_chats_at_once_lose_no_history():
    entries = [f"entry {number}" for number in range(100)]
    threads = [threading.Thread(target=history.ChatHistory().store_string, args=(entry,)) for entry in entries]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(recalled()) == sorted(entries)


def test_a_history_that_others_could_read_becomes_private(history_file):
    history_file.parent.mkdir()
    history_file.touch()
    history_file.chmod(0o644)
    history.ChatHistory().store_string("secret")
    assert history_file.stat().st_mode & 0o777 == 0o600


def test_a_history_that_is_linked_to_dev_null_keeps_nothing(history_file):
    history_file.parent.mkdir()
    history_file.symlink_to(os.devnull)
    history.ChatHistory().store_string("secret")
    assert (recalled(), list(history_file.parent.iterdir())) == ([], [history_file])


def test_a_history_that_cannot_be_written_is_no_failure(history_file):
    history_file.parent.write_text("not a folder")
    history.ChatHistory().store_string("lost")
    assert recalled() == []
