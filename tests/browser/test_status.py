"""The status view."""

import httpx
from playwright.sync_api import expect

from support.browsing import ask, hold_after, send


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def test_it_follows_the_server(page, server):
    ask(page, "Hi")
    hold_after(server.model, 3)
    send(page, "Again")
    expect(page.locator(".answer").last).to_have_text("Hel")
    page.get_by_role("link", name="Status").press("Enter")
    expect(card(page, "Queue")).to_contain_text("1 running and 0 waitingfirst Writing: 3 tokens")
    totals = httpx.get(f"{server.url}/status").json()["totals"]
    expect(card(page, "Cache hits")).to_contain_text(f"of {totals['prompt_tokens']} prompt tokens")
    expect(card(page, "Models").get_by_role("heading", level=3)).to_have_text(["first loaded", "second unloaded"])
    expect(card(page, "Doctor")).to_contain_text("--skip-doctor")
    server.model.released.set()
    expect(card(page, "Queue")).to_contain_text("The server is idle.")
    expect(card(page, "Generation speed")).not_to_contain_text("peak 0 tokens/s")
    page.route("**/status", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.unroute("**/status")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.go_back()
    expect(page.locator(".answer").last).to_have_text("Hello.")


def test_a_large_machine(page, server):
    status = httpx.get(f"{server.url}/status").json()
    status["models"][0] |= {"weights": {"gpu": 20e9, "ram": 60e9, "mapped": 120e9}, "summary": {"kernels": "amx"}}
    status["memory"] = {"total": 128e9, "available": 50e9, "server": 70e9}
    status["totals"] |= {"prompt_tokens": 4000, "cached_tokens": 3000}
    status["speed"] = [{"time": time, "prefill": 0, "decode": rate} for time, rate in ((0, 0), (60, 20), (120, 12.5))]
    status["doctor"] = [
        {"check": "cpu", "status": "ok", "summary": "Fine.", "fix": None},
        {"check": "swap", "status": "warn", "summary": "<b>Slow</b>", "fix": "Run:\n    swapoff <device>"},
    ]
    page.route("**/status", lambda route: route.fulfill(json=status))
    page.get_by_role("link", name="Status").click()
    models = card(page, "Models")
    expect(models).to_contain_text("RAM 60 GBGPU 20 GBMapped from disk 120 GB")
    widths = models.locator("svg").first.evaluate("bar => [...bar.children].map(box => box.width.baseVal.value)")
    assert widths == [30, 10, 60]
    expect(card(page, "Memory")).to_contain_text("This server 70 GBOther programs 8 GBFree 50 GB")
    expect(card(page, "Cache hits")).to_contain_text("75% of 4,000")
    expect(card(page, "Generation speed")).to_contain_text("12.5 tokens/s now, peak 20 tokens/s2 min ago")
    expect(card(page, "Doctor").get_by_role("listitem")).to_have_text(["warningswap <b>Slow</b>Run: swapoff <device>"])
    (fold := models.get_by_text("How it runs")).press("Enter")
    status["models"][0]["summary"]["kernels"] = "avx2"
    expect(models.get_by_text("avx2")).to_be_visible()
    expect(fold).to_be_focused()
