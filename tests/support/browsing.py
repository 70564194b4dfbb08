"""What a user does on the page."""

import time

from playwright.sync_api import expect

expect.set_options(timeout=10_000)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def message(page):
    return page.get_by_role("textbox", name="Message")


def send(page, text):
    message(page).fill(text)
    message(page).press("Enter")


def ask(page, text):
    """Returns the turn, once its answer has ended."""
    send(page, text)
    turn = page.get_by_role("article").last
    expect(turn.locator(".question")).to_have_text(text)
    expect(button(turn, "Retry")).to_be_visible()
    return turn


def hold_after(model, tokens):
    """The scripted model pauses there, until `released` is set."""
    run = model.run

    def counting(step):
        result = run(step)
        if any(len(draw.tokens) - draw.prompt_length == tokens - 1 for draw in step.draws):
            model.run = run
            model.released.clear()
        return result

    model.run = counting


def until_idle(server):
    deadline = time.monotonic() + 10
    while server.app.state.activity.generations:
        assert time.monotonic() < deadline, "the server is still answering"
        time.sleep(0.02)
