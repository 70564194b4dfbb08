"""A stand-in hub on loopback. Like the real one, it redirects large files to a store at another origin."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


def is_large(name):
    return name.endswith((".gguf", ".safetensors", ".bin"))


def digest(name, data):
    return (hashlib.sha256(data) if is_large(name) else hashlib.sha1(b"blob %d\0" % len(data) + data)).hexdigest()


class Hub:
    def __init__(self):
        self.url = self.store_url = None
        self.refs, self.commits = {}, {}  # refs by (repository, revision)
        self.served = Counter()  # bytes, by file name
        self.requests = []  # (origin, Authorization)
        self.faults = {}  # by file name, one for each coming GET from the store: a status, "cut", "stall" or "spoil"
        self.rate_limits = []  # one 429 for the next request whose method and path match each pattern
        self.fault_at = 0  # how many bytes a cut or stalled response brings
        self.released = threading.Event()  # lets a stalled response finish
        self.lists_metadata = self.gives_hashes = self.takes_ranges = True
        self.gated = self.down = False
        self.after_listing = lambda: None

    def push(self, repository, files, revision="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.refs[repository, revision], self.commits[commit] = commit, files
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, in_store = unquote(url.path), self.server.url == hub.store_url
        hub.requests.append((self.server.url, self.headers["Authorization"]))
        asked = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/revision/(.+)|/resolve/(\w+)/(.+))?", path)
        if hub.down:
            return self.answer(503)
        if limit := next((limit for limit in hub.rate_limits if re.match(limit, f"{self.command} {path}")), None):
            hub.rate_limits.remove(limit)
            return self.answer(429, {"Retry-After": 7})
        if not asked or (asked[1], "main") not in hub.refs:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        repository, revision, name = asked[1], asked[2] or asked[3] or "main", asked[4]
        if not (commit := revision if revision in hub.commits else hub.refs.get((repository, revision))):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if name is None:
            detailed = hub.lists_metadata and "blobs" in parse_qs(url.query)
            siblings = [{"rfilename": n} | (_metadata(n, data) if detailed else {}) for n, data in files.items()]
            hub.after_listing()
            return self.answer(200, {}, json.dumps({"id": repository, "sha": commit, "siblings": siblings}).encode())
        if hub.gated:
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        data = files[name]
        etag = f'"{digest(name, data) if hub.gives_hashes else len(data)}"'
        if is_large(name) and not in_store:
            linked = {"X-Repo-Commit": commit, "X-Linked-ETag": etag, "X-Linked-Size": len(data)}
            return self.answer(302, linked | {"Location": f"{hub.store_url}{url.path}?Signature=secret"})
        fault = hub.faults[name].pop(0) if self.command == "GET" and hub.faults.get(name) else None
        return self.send_file(name, data, {"X-Repo-Commit": commit, "ETag": etag}, fault)

    def do_HEAD(self):
        self.do_GET()

    def send_file(self, name, data, headers, fault):
        hub, status = self.server.hub, 200
        if hub.takes_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            first, last = int(asked[1]), min(int(asked[2] or len(data)), len(data) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            status, data = 206, data[first : last + 1]
        if isinstance(fault, int):
            return self.answer(fault)
        self.answer(status, headers | {"Content-Length": len(data)})
        if self.command == "HEAD":
            return None
        if fault in ("cut", "stall"):
            self.send_counted(name, data[: hub.fault_at])
            if fault == "cut" or not hub.released.wait(60):
                return None
            data = data[hub.fault_at :]
        return self.send_counted(name, bytes(len(data)) if fault == "spoil" else data)

    def send_counted(self, name, data):
        self.server.hub.served[name] += len(data)
        with suppress(ConnectionError):
            self.wfile.write(data)

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _metadata(name, data):
    if not is_large(name):
        return {"size": len(data), "blobId": digest(name, data)}
    lfs = {"size": len(data), "sha256": digest(name, data), "pointerSize": 130}
    return {"size": len(data), "blobId": "0" * 40, "lfs": lfs}  # that id is the pointer's


@contextmanager
def stand_in_hub():
    hub, servers = Hub(), [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
    for server in servers:
        server.hub, server.url = hub, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    hub.url, hub.store_url = (server.url for server in servers)
    try:
        yield hub
    finally:
        hub.released.set()
        for server in servers:
            server.shutdown()
            server.server_close()
