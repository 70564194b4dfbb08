"""Hub ids, against a stand-in hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from support.commands import kt

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path).removeprefix("/api/models")
        owner, name, *rest = path.strip("/").split("/", 4)
        files, body = self.server.repositories.get(f"{owner}/{name}"), None
        if files is not None and rest[:1] == ["resolve"]:
            body = files.get(rest[2])
            if self.command == "GET":
                self.server.downloads.append(rest[2])
        elif files is not None and rest[:1] == ["tree"]:
            entries = [{"type": "file", "path": n, "size": len(data), "oid": etag(data)} for n, data in files.items()]
            body = json.dumps(entries).encode()
        elif files is not None:
            info = {"id": f"{owner}/{name}", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            body = json.dumps(info).encode()
        self.send_response(404 if body is None else 200)
        for key, value in {
            "ETag": etag(body or b""),
            "X-Repo-Commit": COMMIT,
            "Content-Length": len(body or b""),
        }.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def etag(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tiny_folder, tiny_gguf, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.downloads = []
    server.repositories = {
        "org/tiny": {path.name: path.read_bytes() for path in tiny_folder.iterdir()}
        | {"onnx/config.json": b"1", "pytorch_model.bin": b"2", "consolidated.safetensors": b"3"},
        "org/tiny-GGUF": {"tiny-f16.gguf": tiny_gguf.read_bytes(), "tiny-BF16.gguf": b"4", "mmproj-f16.gguf": b"5"},
    }
    environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HUB_CACHE": tmp_path,
        "HF_HUB_OFFLINE": 0,
    }
    server.bench = lambda model, **more: kt("bench", model, "--prompt", 1, "--generate", 0, env=environment | more)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_only_the_models_files_are_downloaded_and_they_then_work_offline(hub, tiny_folder):
    assert "HF_HUB_OFFLINE" in hub.bench("org/tiny", HF_HUB_OFFLINE=1).stderr
    assert "org/tiny (granitemoe)" in hub.bench("org/tiny").stderr
    assert sorted(hub.downloads) == sorted(path.name for path in tiny_folder.iterdir())
    assert hub.bench("org/tiny", HF_HUB_OFFLINE=1).returncode == 0


def test_a_quantization_picks_one_file(hub):
    assert "several models: tiny-BF16.gguf, tiny-f16.gguf" in hub.bench("org/tiny-GGUF").stderr
    assert "matches no file" in hub.bench("org/tiny-GGUF:Q2_K").stderr
    assert hub.bench("org/tiny-GGUF:F16").returncode == 0
    assert hub.bench("org/tiny-GGUF:F16", HF_HUB_OFFLINE=1).returncode == 0
    assert hub.downloads == ["tiny-f16.gguf"]
    assert "Cannot download" in hub.bench("org/tiny-GGUF:BF16", HF_HUB_OFFLINE=1).stderr


def test_an_unfinished_download_is_named_as_such_when_offline(hub, tmp_path):
    assert hub.bench("org/tiny").returncode == 0
    next(tmp_path.rglob("model.safetensors")).unlink()
    assert "Cannot download org/tiny" in hub.bench("org/tiny", HF_HUB_OFFLINE=1).stderr


def test_an_unknown_model(hub):
    result = hub.bench("org/typo")
    assert result.returncode == 1
    assert "org/typo is neither a path here nor a model" in result.stderr
