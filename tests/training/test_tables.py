"""CSV, Parquet and data sets give the records that the same examples give as JSON."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import datasets
import pyarrow as pa
import pytest
from huggingface_hub import HfFileSystem, constants
from pyarrow import parquet

from ktransformers import KTransformersError
from ktransformers.training.columns import parse_columns
from ktransformers.training.data import Source
from ktransformers.training.formats import record_of
from ktransformers.training.held_out import read_training_data

PAIRS = [("NA", "007"), ("None", "1.50"), ('Größe, "x";\ny', "1e3"), ("", " 2")]
CSV = 'prompt|completion\nNA|007\nNone|1.50\n|\n"Größe, ""x"";\ny"|1e3\n| 2\n'
TEXTS = [(*pair, True) for pair in PAIRS]


def calling(name, **arguments):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
    schema = {"properties": {key: {"type": "string"} for key in arguments}}
    return {"messages": [{"role": "user", "content": "q"}, call], "tools": [{"name": name, "parameters": schema}]}


RAGGED = [calling("f", city="Oslo"), calling("g", day="2024-05-01")]
RAGGED[1]["messages"] += [{"role": "tool", "content": "t"}, {"role": "assistant", "content": "a", "weight": 0}]


@pytest.fixture(autouse=True)
def own_caches(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH"):
        monkeypatch.setattr(datasets.config, name, tmp_path / "cache")


def read(source, *columns, split=None):
    return Source(str(source)).read(split, parse_columns(columns)).values()


def written(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("separator", "encoding", "end"), [(",", "utf-8", "\n"), (";", "utf-8-sig", "\r\n"), ("\t", "utf-16", "\r\n")]
)
def test_every_cell_of_a_csv_stays_text(tmp_path, separator, encoding, end):
    assert read(written(tmp_path / "a [1].CSV", CSV.replace("|", separator).replace("\n", end), encoding)) == TEXTS


def test_a_csvs_headers_masks_and_lists(tmp_path):
    text = "Instruction, Input,Output,Weight\nq,,a,\nq,i,b,FALSE\nq,,c\n"
    examples = [{"output": "a"}, {"input": "i", "output": "b", "weight": 0}, {"output": "c"}]
    assert read(written(tmp_path / "a.csv", text)) == [record_of({"instruction": "q"} | e) for e in examples]
    cell = json.dumps(RAGGED[0]["messages"]).replace('"', '""')
    assert read(written(tmp_path / "b.csv", f'messages\n"{cell}"\n')) == [record_of(RAGGED[0] | {"tools": []})]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.csv", "prompt,completion\nGröße,a\n", "line 2: This is not UTF-8.*CSV UTF-8"),
        ("a.csv", "prompt,completion\n1,b,c\n2,e,f\n", "line 2.*quotes"),
        ("a.csv", "text,text\na,b\n", "two columns"),
        ("a.csv", "prompt,completion\na,b\nc,d,e\n", "line 3.*quotes"),
        ("a.csv", 'prompt,completion\na,"Hi" she said\n', "quotes"),
        ("a.csv", "prompt,completion\na,b\nc,\nd,\n", r"row 3: .*completion is empty.*\n  Likewise row 4"),
        ("a.csv", "prompt,completion\n", "has no examples"),
        ("a.parquet", "PAR1", "whole Parquet file"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, name, text, words):
    with pytest.raises(KTransformersError, match=words):
        read(written(tmp_path / name, text, "cp1252"))


def test_arrows_nulls_reach_no_call_and_no_schema(tmp_path):
    parquet.write_table(pa.Table.from_pylist(RAGGED), tmp_path / "a [1].parquet")
    datasets.Dataset.from_list(RAGGED).save_to_disk(tmp_path / "saved")
    assert read(tmp_path / "a [1].parquet") == read(tmp_path / "saved") == list(map(record_of, RAGGED))


def test_a_table_may_mix_formats_and_hold_a_number(tmp_path):
    columns = {"instruction": ["q", None], "output": [42, None], "text": [None, "t"]}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [record_of({"instruction": "q", "output": "42"}), ("", "t", True)]


def test_a_folders_csv_with_surplus_cells_is_refused(tmp_path):
    (tmp_path / "set").mkdir()
    written(tmp_path / "set/train.csv", "prompt,completion\nWell, who?,Ada\n")
    with pytest.raises(KTransformersError, match=r"row 2: .*more cells"):
        read(tmp_path / "set")


def test_a_mapping_chooses_the_format_and_keeps_the_masks(tmp_path):
    row = {"q": "x", "a": "y", "response": "z", "label": 0, "weight": 0} | {"messages": RAGGED[0]["messages"]}
    path = written(tmp_path / "a.jsonl", f"{json.dumps(row)}\n{json.dumps(row | {'weight': 1})}")
    assert read(path, "prompt=q", "completion=a", "label=") == [("x", "y", False), ("x", "y", True)]
    assert read(path, "instruction=q", "output=a", "label=")[1] == record_of({"instruction": "x", "output": "y"})
    for columns, words in (
        (["text=Q"], "no column 'Q'. Give --column one of 'q', 'a'"),
        (["q=text"], "KEY=COLUMN"),
        (["prompt=q", "output=a"], "two formats"),
        (["text=q", "text=a"], "twice"),
    ):
        with pytest.raises(KTransformersError, match=words):
            read(path, *columns)


class _Hub(BaseHTTPRequestHandler):
    """The routes that `datasets` asks for, of the one data set org/set. Its files are all at the top."""

    def do_GET(self):
        files, path, commit = self.server.files, unquote(urlsplit(self.path).path), "c" * 40
        asked = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0" * 40} for name, data in files.items()]
        status, headers, body = 404, {"X-Error-Code": "EntryNotFound"}, b""
        if "/org/set" not in path:
            headers = {"X-Error-Code": "RepoNotFound"}
        elif "/resolve/" in path:
            if body := files.get(path.rpartition("/")[2], b""):
                status, headers = 200, {"ETag": hashlib.sha1(body).hexdigest()}
        elif "/tree/" not in path or path.endswith(commit):
            found = [file for file in listing if file["path"] in asked] if "/paths-info/" in path else listing
            value = found if "/tree/" in path or "/paths-info/" in path else {"id": "org/set", "sha": commit}
            status, headers, body = 200, {}, json.dumps(value).encode()
        self.send_response(status)
        for key, value in (headers | {"X-Repo-Commit": commit, "Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    """Its files, by name."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.files, url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", url)
        monkeypatch.setenv("HF_TOKEN", "hf_none")
        set_offline(monkeypatch, False)
        yield server.files
        server.shutdown()
    HfFileSystem.clear_instance_cache()


def set_offline(monkeypatch, offline):
    for module in (constants, datasets.config):
        monkeypatch.setattr(module, "HF_HUB_OFFLINE", offline)


def test_a_hub_data_sets_own_split_is_held_out_offline_too(hub, monkeypatch):
    hub["train.csv"] = CSV.replace("|", ",").encode()
    hub["test.csv"] = ("prompt,completion\n" + "".join(f"q,{n:04}\n" for n in range(150))).encode()
    data = read_training_data("org/set", None, {}, None, None, None)
    assert data.training.values() == TEXTS
    assert [len(text.completion) for text in data.held_out.values()] == [4] * 100
    set_offline(monkeypatch, True)
    assert read_training_data("org/set", None, {}, None, None, None) == data
    assert len(read_training_data("org/set", None, {}, None, "test", None).held_out.numbered) == 150
    assert not read_training_data("org/set", "test[:9]", {}, None, None, None).held_out.numbered
    with pytest.raises(KTransformersError, match=r"no split 'dev'\. Name one of train, test"):
        read("org/set", split="dev")


def test_a_subset_of_ragged_json(hub, monkeypatch):
    configs = [{"config_name": name, "data_files": f"{name}.jsonl"} for name in "ab"]
    hub["README.md"] = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
    hub["a.jsonl"], hub["b.jsonl"] = b'{"text": "a"}', "\n".join(map(json.dumps, RAGGED)).encode()
    with pytest.raises(KTransformersError, match=r"\['a', 'b'\].*:subset"):
        read("org/set")
    assert read("org/set@main:b") == list(map(record_of, RAGGED))
    set_offline(monkeypatch, True)
    assert read("org/set:b") == list(map(record_of, RAGGED))


def test_a_script_is_not_run_and_a_wrong_name_is_said(hub, tmp_path):
    hub["set.py"] = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    with pytest.raises(KTransformersError, match="scripts"):
        read("org/set")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(KTransformersError, match=r"org/other.*doesn't exist"):
        read("org/other")
    with pytest.raises(KTransformersError, match="No such file"):
        read("org/set.jsonl")
