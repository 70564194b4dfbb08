import re
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from ktransformers.cli.app import app
from ktransformers.errors import KTransformersError, MachineError
from ktransformers.server.http.access import Access
from support.scripted import in_this_process, scripted_service


def ps(url):
    output = CliRunner().invoke(app, ["ps", url], catch_exceptions=False).stdout
    return [re.split(r"  +", line) for line in output.splitlines()]


def test_ps(monkeypatch):
    monkeypatch.delenv("KT_API_KEY", raising=False)
    with (
        scripted_service() as (service, _),
        in_this_process(replace(service, name="a\x1b[2J\nb"), Access(key="secret")) as server,
    ):
        with pytest.raises(MachineError, match="wants its API key"):
            ps(server.url)
        monkeypatch.setenv("KT_API_KEY", "secret")
        table = [["NAME", "STATE", "REQUESTS", "UNLOADS"], ["a[2J b", "loaded", "none", "never"]]
        assert ps(f"{server.url}/v1/") == ps(server.url.removeprefix("http://")) == table
        with pytest.raises(KTransformersError, match="There is no GET /other/status"):
            ps(f"{server.url}/other")
    with pytest.raises(MachineError, match="start `kt serve`"):
        ps(server.url)
