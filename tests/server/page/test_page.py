"""Who gets the page, and with which headers. tests/browser has what it does."""

import re
from pathlib import Path

import httpx
import pytest

from ktransformers.server.http.access import Access
from support.scripted import in_this_process, scripted_service

ROOT = Path(__file__).parents[3]
SOURCES = sorted((ROOT / "ktransformers/server/page/static").iterdir())
BROWSER = {"accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
KEY = {"x-api-key": "key"}
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def http():
    with (
        scripted_service() as (service, _),
        in_this_process(service, Access(key="key")) as server,
        httpx.Client(base_url=server.url) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("accept", "is_page"),
    [
        (BROWSER["accept"], True),
        ("application/json, TEXT/HTML ; q=0.5", True),
        ("", False),
        ("*/*", False),
        ("application/json, text/plain, */*", False),
        ("text/html;q=0, */*", False),
        ("text/html; level=1; q=0.00", False),
    ],
)
def test_only_a_client_that_names_html_gets_the_page(http, accept, is_page):
    response = http.get("/", headers=KEY | {"accept": accept})
    assert response.headers["vary"] == "Accept"
    assert response.text.startswith("<!doctype html>") if is_page else response.text == "Ollama is running"
    assert "Ollama is running" in response.text
    for method in ("GET", "HEAD"):
        assert http.request(method, "/", headers={"accept": accept}).status_code == (200 if is_page else 401)


def test_every_file_is_packaged_and_served_without_the_key(http):
    """Under nox, the server is that of an installed wheel."""
    for source in SOURCES:
        response = http.get("/" if source.name == "index.html" else f"/page/{source.name}", headers=BROWSER)
        assert response.content == source.read_bytes()
        assert response.headers["content-type"].startswith(TYPES[source.suffix])
        assert response.headers["x-content-type-options"] == "nosniff"
    assert sum(source.stat().st_size for source in SOURCES) < 60_000


def test_the_policy_allows_nothing_from_elsewhere(http):
    header = http.get("/", headers=BROWSER).headers["content-security-policy"]
    policy = dict(directive.split(" ", 1) for directive in header.split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert set(policy.values()) == {"'self'", "'none'"}
    assert {policy[name] for name in ("default-src", "frame-ancestors", "base-uri", "form-action")} == {"'none'"}


@pytest.mark.parametrize(
    "route",
    ["GET /status", "GET /v1/models", "GET /page/", "GET /page/..%2Froutes.py", "POST /", "POST /page/main.js"],
)
def test_a_browser_needs_the_key_for_all_else(http, route):
    assert http.request(*route.split(), headers=BROWSER).status_code == 401


def test_the_files_are_no_part_of_the_api(http):
    paths = http.get("/openapi.json", headers=KEY).json()["paths"]
    assert [path for path in paths if re.fullmatch("/|/page.*", path)] == ["/"]
    for path in ("/page/missing.js", "/page/..%2Froutes.py"):
        response = http.get(path, headers=KEY)
        listed = response.json()["error"]["message"].partition("The routes are: ")[2]
        assert (response.status_code, "GET /," in listed, "/page" in listed) == (404, True, False)
