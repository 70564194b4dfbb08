import pytest
from huggingface_hub import constants

from support.hub import stand_in_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with stand_in_hub() as hub:
        hub.cache = tmp_path / "cache"
        # Child processes read the environment. This one has read it already.
        variables = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "HF_HUB_CACHE": hub.cache, "HF_HUB_OFFLINE": 0}
        for name, value in (variables | {"HF_TOKEN": "hf_test", "HF_HUB_DISABLE_TELEMETRY": 1}).items():
            monkeypatch.setenv(name, str(value))
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(hub.cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield hub
