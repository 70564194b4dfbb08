"""Seeing what the server does: a prompt's progress, its text, and the status."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
from starlette.testclient import TestClient

from ktransformers.server import activity
from ktransformers.server.app import create_app
from ktransformers.server.http.access import Access
from ktransformers.server.registry import Registry


def test_a_stream_can_ask_for_its_prompts_progress(scripted):
    def chunks(**more):
        body = {"messages": [{"role": "user", "content": "p" * 1200}], "stream": True, **more}
        text = httpx.post(f"{scripted.url}/v1/chat/completions", json=body).text
        return [json.loads(line[6:]) for line in text.split("\n\n")[:-2]]

    found = chunks(return_progress=True)
    progress = [chunk["prompt_progress"] for chunk in found if "prompt_progress" in chunk]
    assert len(progress) == 3
    assert all(own["cache"] <= own["processed"] <= own["total"] > 1200 for own in progress)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in found) == "Hello."
    assert not any("prompt_progress" in chunk for chunk in chunks(cache_salt="anew"))


def test_the_log_and_the_status_show_a_long_prompt(scripted, monkeypatch, capfd):
    monkeypatch.setattr(activity, "SAMPLE_SECONDS", 1e-9), monkeypatch.setattr(activity, "PROGRESS_SECONDS", 0)
    run, steps, entered = scripted.model.run, threading.Semaphore(1), threading.Semaphore(0)
    monkeypatch.setattr(scripted.model, "run", lambda step: (entered.release(), steps.acquire(), run(step))[-1])
    before = httpx.get(f"{scripted.url}/status").json()["totals"]
    with ThreadPoolExecutor() as threads:
        threads.submit(httpx.post, f"{scripted.url}/v1/completions", json={"prompt": "q" * 2000}, timeout=60)
        entered.acquire(), entered.acquire()
        status = httpx.get(f"{scripted.url}/status").json()
        steps.release(100)
    assert [(own["prompt_tokens"], own["progress"]["processed"]) for own in status["requests"]] == [(2000, 512)]
    assert status["speed"][-1]["prefill"] > 0
    assert "scripted: 512 of 2,000 prompt tokens read (26%), about " in capfd.readouterr().err
    after = httpx.get(f"{scripted.url}/status").json()
    assert [after["totals"][name] - before[name] for name in before] == [2000, 0, len("Hello.") + 1]
    assert after["requests"] == []


def test_verbose_shows_the_prompt_as_text(scripted, capfd):
    app = create_app(Registry.of(scripted.service, None), Access(), is_verbose=True)
    body = {"messages": [{"role": "user", "content": "one\ntwo\x1b[2J"}], "n": 2}
    TestClient(app, "http://localhost").post("/v1/chat/completions", json=body).raise_for_status()
    assert capfd.readouterr().err.count("\n  | <|im_start|>user\n  | one\n  | two\\x1b[2J<|im_end|>") == 1
