"""The prefix cache on disk."""

import errno
import os
import shutil
import stat
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from ktransformers.engine.cache import disk as disk_module
from ktransformers.engine.cache import store as store_module
from ktransformers.engine.cache.disk import DiskCache
from ktransformers.engine.cache.store import DiskStore
from ktransformers.engine.loop import Engine
from ktransformers.errors import MachineError
from support.hashing import Client, expected
from support.hybrid import TENSOR_CORES, cpu_runner, hybrid
from support.invented import invent_tiny

PROMPT = list(range(50))
SECOND_TURN = [*PROMPT, *expected(PROMPT, 20), 7]
FILE_BYTES = 16 + 4 * 8
KINDS = {
    "plain": {},
    "recurrent": {"recurrent": True},
    "window": {"window": 9},
    "both": {"recurrent": True, "window": 9},
}


@pytest.fixture
def after_restart(start, tmp_path):
    def cached_tokens(prompt, count=20, limit=10**6, identity=b"model", cache_salt="", **kind):
        engine, _ = start(disk=lambda runner: DiskCache(DiskStore(tmp_path, limit), identity, [runner]), **kind)
        with closing(engine):
            client = Client(engine, prompt, count, cache_salt=cache_salt)
            assert client.read()[0] == expected(prompt, count)
            assert engine.stats.used_tokens == 0
        return client.request.num_cached_tokens

    return cached_tokens


def files_in(folder):
    return sorted((folder / "prefixes").iterdir())


@pytest.mark.parametrize("kind", KINDS)
def test_a_conversation_goes_on_after_a_restart(after_restart, kind, monkeypatch):
    monkeypatch.setattr(disk_module, "_STEP_BYTES", 100)
    assert after_restart(PROMPT, **KINDS[kind]) == 0
    assert after_restart([*PROMPT[:46], 7], **KINDS[kind]) == (44 if kind == "plain" else 40)
    assert after_restart(SECOND_TURN, **KINDS[kind]) == 68


@pytest.mark.parametrize("kind", KINDS)
def test_and_after_an_eviction_beside_other_requests(start, kind, tmp_path):
    def disk(runner):
        return DiskCache(DiskStore(tmp_path, 10**6), b"", [runner])

    engine, _ = start(pages=60, states=3, idle_tokens=8, disk=disk, **KINDS[kind])
    for prompt in (PROMPT, [1] * 200):
        Client(engine, prompt, 20).read()
    prompts = [[5], SECOND_TURN, SECOND_TURN]
    clients = [Client(engine, prompt, 30) for prompt in prompts]
    assert [client.read()[0] for client in clients] == [expected(prompt, 30) for prompt in prompts]
    assert [client.request.num_cached_tokens for client in clients] == [0, 68, 68]


def test_another_model_or_salt_finds_nothing(after_restart):
    after_restart(PROMPT)
    assert (after_restart(PROMPT, identity=b"other"), after_restart(PROMPT, cache_salt="x")) == (0, 0)
    assert after_restart(PROMPT) == 48


@pytest.mark.parametrize("damage", ["flipped", "cut", "empty", "swapped", "gone"])
def test_no_damaged_entry_is_used_and_each_is_written_again(after_restart, damage, tmp_path):
    assert [after_restart(PROMPT[:22], 1, **KINDS["both"]) for _ in range(3)] == [0, 12, 20]
    contents, reused = {file: file.read_bytes() for file in files_in(tmp_path)}, set()
    for file, data in contents.items():
        other = next(own for own in contents.values() if len(own) == len(data) and own != data)
        spoilt = {"flipped": data[:-1] + bytes([data[-1] ^ 1]), "cut": data[:-1], "empty": b"", "swapped": other}
        file.unlink() if damage == "gone" else file.write_bytes(spoilt[damage])
        reused.add(after_restart(PROMPT[:22], 1, **KINDS["both"]))
        assert after_restart(PROMPT[:22], 1, **KINDS["both"]) == 20
        file.write_bytes(data)
    assert {0, 12} <= reused


def test_many_torn_entries_heal_at_once(after_restart, tmp_path, caplog):
    after_restart(PROMPT)
    for file in files_in(tmp_path):
        file.write_bytes(b"")
    assert (after_restart(SECOND_TURN), after_restart(SECOND_TURN)) == (0, 68)
    assert caplog.text.count("damaged entries") == 1


def test_what_is_only_in_memory_is_written_again_even_to_a_deleted_folder(start, after_restart, tmp_path):
    def written():
        done = threading.Event()
        store._jobs.put(done.set)
        assert done.wait(60)

    store = DiskStore(tmp_path, 10**6)
    engine, _ = start(idle_tokens=1000, disk=lambda runner: DiskCache(store, b"model", [runner]))
    Client(engine, PROMPT, 20).read()
    written()
    shutil.rmtree(store.folder)
    for _ in range(2):  # the first write finds the folder gone
        Client(engine, SECOND_TURN, 1).read()
        written()
    assert after_restart(SECOND_TURN) == 68


def test_the_limit_holds_and_the_end_of_the_oldest_conversation_goes_first(after_restart, tmp_path):
    limit, prompts = 32 * FILE_BYTES, [[number] * 49 for number in range(3)]
    (notes := tmp_path / "prefixes" / "notes.txt").parent.mkdir()
    notes.write_text("mine")
    for prompt in (prompts[0], prompts[1], prompts[0], prompts[2]):
        after_restart(prompt, 1, limit)
        assert sum(file.stat().st_size for file in files_in(tmp_path) if file != notes) <= limit
    first, third, second = (after_restart(prompts[number], 1) for number in (0, 2, 1))
    assert (first, third) == (48, 48)
    assert 16 < second < 48
    assert notes.read_text() == "mine"


def test_a_conversation_beyond_the_limit_keeps_its_beginning(after_restart):
    after_restart(list(range(400)), 1, 32 * 4 * 8 * 2)
    assert after_restart(list(range(400)), 1) > 100


def test_only_the_user_can_read_it(after_restart, tmp_path):
    (tmp_path / "prefixes").mkdir(0o777)
    before = os.umask(0)
    try:
        after_restart(PROMPT)
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "prefixes").stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in files_in(tmp_path)} == {0o600}


def test_a_folder_that_cannot_be_private_is_refused(tmp_path):
    (tmp_path / "prefixes").symlink_to(tmp_path)
    (tmp_path / "file").touch()
    for parent in (tmp_path, tmp_path / "file"):
        with pytest.raises(MachineError, match=r"Cannot keep the prefix cache in .*--cache-dir"):
            DiskStore(parent, 1000)


@pytest.mark.parametrize("when", ["before", "while writing"])
def test_a_full_disk_stops_only_the_caching(after_restart, when, tmp_path, monkeypatch, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        if when == "before":
            patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        else:
            patch.setattr(store_module, "_checksum", no_space)
        assert (after_restart(PROMPT), files_in(tmp_path)) == (0, [])
    assert caplog.text.count("Requests go on without it") == 1
    assert (after_restart(PROMPT), after_restart(PROMPT)) == (0, 48)


def test_a_disk_that_hangs_holds_up_no_request(start, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_MAX_PENDING_BYTES", 100)
    answers = threading.Event()
    monkeypatch.setattr(DiskStore, "_replace", lambda *_: answers.wait())
    engine, _ = start(disk=lambda runner: DiskCache(DiskStore(tmp_path, 10**6), b"", [runner]))
    assert Client(engine, PROMPT, 20).read()[0] == expected(PROMPT, 20)
    answers.set()


@pytest.mark.parametrize(("back_end", "kv_dtype"), [("cpu", "f16"), ("hybrid", "f16"), ("hybrid", "int8")])
@pytest.mark.parametrize("family", ["qwen3_next", "deepseek_v4"])
def test_the_back_ends_give_and_take_every_byte(family, back_end, kv_dtype, tmp_path, request):
    graph = invent_tiny(family).with_kv_dtype(kv_dtype)
    prompt = np.random.default_rng(0).integers(0, 275, 75).tolist()

    def answer():
        gpus = [request.getfixturevalue("open_gpu")(TENSOR_CORES)] if back_end == "hybrid" else []
        runner = hybrid(graph, gpus, [1]) if gpus else cpu_runner(graph)
        with closing(Engine(runner, disk=DiskCache(DiskStore(tmp_path, 10**8), b"", runner.cache_parts))) as engine:
            client = Client(engine, prompt, 2, logprobs=5)
            return [client.events.get(timeout=60) for _ in range(2)], client.request.num_cached_tokens

    (cold, none), (warm, reused) = answer(), answer()
    assert (warm, none, reused) == (cold, 0, 64)
