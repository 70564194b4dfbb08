"""The chat view."""

import json

import pytest
from playwright.sync_api import expect

from support.browsing import ask, button, hold_after, message, send, until_idle
from support.scripted import FAILURE

PHONE = {"viewport": {"width": 320, "height": 600}, "is_mobile": True, "has_touch": True}


def test_an_answer_streams_and_its_reasoning_is_folded(page, server):
    server.model.say("<think>Let me **see**.</think>Grüße, 世界. The rest.")
    hold_after(server.model, 34)
    send(page, "Hi")
    expect(page.locator(".answer")).to_contain_text("Grüße, 世界")
    expect(page.locator(".answer")).not_to_contain_text("rest")
    expect(page.get_by_text("Let me see.")).to_be_hidden()
    page.get_by_text("Reasoning", exact=True).press("Enter")
    page.locator(".answer p").evaluate("p => getSelection().setBaseAndExtent(p.firstChild, 0, p.firstChild, 5)")
    server.model.released.set()
    expect(page.get_by_role("status")).to_have_text("Grüße, 世界. The rest.")
    expect(page.get_by_text("Let me see.")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == "Grüße"
    ask(page, "More")
    assert "Hi<|im_end|><|im_start|>assistant\n<think>Let me **see**.</think>Grüße" in server.model.prompt


@pytest.mark.parametrize(
    "stop", [lambda page: button(page, "Stop").click(), lambda page: page.keyboard.press("Escape")]
)
def test_stop_keeps_the_text_and_retry_replaces_it(page, server, stop):
    server.model.say("One two three")
    hold_after(server.model, 3)
    send(page, "Count")
    expect(page.locator(".answer")).to_have_text("One")
    stop(page)
    expect(page.get_by_role("article")).to_contain_text("OneStopped.")
    until_idle(server)
    server.model.say("Uno")
    server.model.released.set()
    button(page, "Retry").click()
    expect(page.locator(".answer")).to_have_text(["Uno"])
    assert server.model.prompt == "<|im_start|>user\nCount<|im_end|><|im_start|>assistant\n"


def test_another_model_is_seen_to_load(page, server):
    server.other.say("I am the second.")
    page.get_by_label("Model", exact=True).select_option(label="second (unloaded)")
    send(page, "Who?")
    expect(page.get_by_role("article")).to_contain_text("Loading second…")
    server.may_load.set()
    expect(page.locator(".answer")).to_have_text("I am the second.")
    page.reload()
    expect(page.get_by_label("Model", exact=True)).to_have_value("second")


def test_a_long_prompt_shows_its_progress(page):
    progress = {"total": 8000, "cache": 0, "processed": 2000, "time_ms": 30_000, "time_left_ms": 95_000}
    line = f"data: {json.dumps({'choices': [{'delta': {}}], 'prompt_progress': progress})}\n\n"
    # A stream that stays open, with a line cut in two.
    page.evaluate(
        """pieces => {
            const real = fetch, start = stream => pieces.forEach(own => stream.enqueue(new TextEncoder().encode(own)));
            window.fetch = async (path, options) => JSON.parse(options.body ?? "{}").return_progress
                ? new Response(new ReadableStream({ start })) : real(path, options);
        }""",
        [": keep-alive\n\n" + line[:30], line[30:]],
    )
    send(page, "Long")
    expect(page.get_by_role("article")).to_contain_text("2,000 of 8,000 tokens, about 1 min 35 s left")
    assert page.get_by_role("progressbar").evaluate("bar => bar.position") == 0.25


def test_errors_are_shown_and_do_not_spoil_the_conversation(page, server):
    expect(ask(page, "x" * 5000).locator(".problem")).to_contain_text("context")
    server.model.say(f"Half{FAILURE}")
    turn = ask(page, "Short")
    expect(turn.locator(".answer")).to_have_text("Half")
    expect(turn.locator(".problem")).not_to_be_empty()
    page.route("**/completions", lambda route: route.fulfill(body=": nothing\n\n"), times=1)
    expect(ask(page, "Cut")).to_contain_text("The connection broke")
    page.route("**/completions", lambda route: route.abort(), times=1)
    expect(ask(page, "Gone")).to_contain_text("The server does not answer")
    button(page, "Edit").click()
    expect(message(page)).to_have_value("Gone")
    ask(page, "Back")
    turns = "user\nShort", "assistant\nHalf", "user\nCut\n\nBack", "assistant\n"
    assert server.model.prompt == "<|im_end|>".join(f"<|im_start|>{turn}" for turn in turns)


def test_neither_a_reload_nor_a_new_chat_loses_anything(page, server):
    ask(page, "First")
    hold_after(server.model, 3)
    send(page, "Second")
    expect(page.locator(".answer")).to_have_text(["Hello.", "Hel"])
    message(page).fill("A draft")
    page.reload()
    expect(message(page)).to_have_value("A draft")
    button(page, "New chat").click()
    expect(page.get_by_role("article")).to_have_count(0)
    button(page, "Bring back the last chat").click()
    expect(page.locator(".answer")).to_have_text(["Hello.", "Hel"])
    expect(button(page, "Retry")).to_have_count(1)


def test_full_storage_is_reported(page):
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') } }")
    expect(ask(page, "Hi")).to_contain_text("Hello.")
    expect(page.get_by_role("alert")).to_contain_text("a reload would lose it")


def test_the_keyboard_is_enough(page, server):
    expect(message(page)).to_be_focused()
    page.keyboard.type("one")
    page.keyboard.press("Shift+Enter")
    for composing in ({"isComposing": True}, {"keyCode": 229}):
        message(page).dispatch_event("keydown", {"key": "Enter", **composing})
    page.keyboard.type("two\n")
    expect(button(page, "Retry")).to_be_visible()
    assert "one\ntwo<" in server.model.prompt
    for name in ("Edit", "Retry", "Copy"):
        page.keyboard.press("Shift+Tab")
        expect(button(page, name)).to_be_focused()
        expect(button(page, name)).to_have_css("outline-style", "solid")
    page.keyboard.press("Enter")
    expect(button(page, "Copied")).to_be_focused()
    assert page.evaluate("navigator.clipboard.readText()") == "Hello."


def test_code_is_copied_over_plain_http_too(page, server):
    server.model.say("```sh\nls <dir>\n```")
    page.evaluate("() => { window.clip = navigator.clipboard; delete Navigator.prototype.clipboard }")
    button(ask(page, "How?").get_by_role("figure"), "Copy").click()
    assert page.evaluate("clip.readText()") == "ls <dir>"


def test_the_view_follows_an_answer_until_the_reader_scrolls_up(page, server):
    server.model.say("line\n\n" * 90 + "end")
    hold_after(server.model, 6 * 60)
    send(page, "Go")
    expect(page.locator(".answer p").nth(59)).to_be_in_viewport()
    page.get_by_label("Conversation").press("Home")
    expect(page.locator(".question")).to_be_in_viewport()
    server.model.released.set()
    expect(button(page, "Retry")).to_be_visible()
    expect(page.locator(".question")).to_be_in_viewport()


@pytest.mark.parametrize("device", [PHONE])
def test_a_phone(page, server):
    server.model.say(f"{'w' * 90}\n```\n{'code ' * 40}\n```\n{'|cell' * 12}\n{'|-' * 12}")
    send(page, "Wide")
    expect(message(page)).to_have_value("Wide\n")
    button(page, "Send").tap()
    expect(button(page, "Retry")).to_be_visible()
    expect(button(page, "Send")).to_be_in_viewport(ratio=1)
    overflow = "own => [own.scrollWidth - own.clientWidth, document.documentElement.scrollWidth]"
    assert page.get_by_label("Conversation").evaluate(overflow) == [0, 320]
    page.get_by_role("link", name="Status").tap()
    assert page.get_by_role("region", name="Status").evaluate(overflow) == [0, 320]


@pytest.mark.parametrize("key", ["s3cret"])
def test_the_key_is_asked_for_and_stays_in_the_tab(page, server, key):
    field = page.get_by_label("API key")
    expect(field).to_be_focused()
    page.keyboard.press("Escape")
    for wrong in ("wrong", "ключ"):
        field.fill(wrong)
        field.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the server's key")
    field.fill(f" {key} ")
    field.press("Enter")
    expect(ask(page, "Hi")).to_contain_text("Hello.")
    page.reload()
    expect(ask(page, "Again")).to_contain_text("Hello.")
    assert key not in page.url + page.content() + json.dumps(page.context.storage_state())
    (other := page.context.new_page()).goto(server.url)
    expect(other.get_by_label("API key")).to_be_visible()
