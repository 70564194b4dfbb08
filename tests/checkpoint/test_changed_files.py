"""A model's file changes while it loads, or while its experts are mapped."""

import mmap
import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import httpx
import numpy as np
import pytest

from kt_machine.file_events import Watch
from kt_machine.machine import Machine
from ktransformers import LLM, KTransformersError
from ktransformers.backends.cpu.packing import footprint_of, plan_packing
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from ktransformers.models import build_graph
from ktransformers.runner.step import MAX_BATCHED_TOKENS
from support.commands import serving
from support.graphs import rows_of
from support.hybrid import hybrid
from support.weights import logits_of, staged_memory

TOKENS = range(2, 60)


def overwrite_one_weight(path):
    graph = build_graph(Checkpoint.open(path.parent if path.suffix == ".safetensors" else path))
    experts = next(weight for weight in reversed(graph.matrices) if "down_exps" in weight.name)
    with path.open("r+b") as file:
        file.seek(experts.parts[0].entries[0].offset + 8200)
        file.write(bytes(4))


def overwrite_through_mmap(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[len(data) // 2 :] = bytes(len(data) - len(data) // 2)


def keeping_its_time(change):
    def disguised(path):
        status = path.stat()
        change(path)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    return disguised


def cut(path):
    os.truncate(path, 4096)


def replace_by_rename(path):
    (new := path.with_name("new")).write_bytes(bytes(path.stat().st_size))
    new.replace(path)


def touch_chmod_and_link(path):
    subprocess.run(["touch", path], check=True)
    path.chmod(0o400)
    os.link(path, path.with_name("link"))


HARMFUL = {
    "written": (overwrite_one_weight, "was overwritten"),
    "written, with the old time": (keeping_its_time(overwrite_one_weight), "was overwritten"),
    "written through mmap": (overwrite_through_mmap, "was overwritten"),
    "cut": (cut, "was cut short"),
}
HARMLESS = [replace_by_rename, Path.unlink, touch_chmod_and_link]


@pytest.fixture
def file(tiny_gguf, tmp_path):
    return Path(shutil.copy(tiny_gguf, tmp_path))


@pytest.fixture
def little_memory(tiny_gguf, tmp_path, monkeypatch):
    graph = build_graph(Checkpoint.open(tiny_gguf))
    needs = footprint_of(graph, plan_packing(graph), MAX_BATCHED_TOKENS)
    monkeypatch.setenv("KT_TEST_ROOT", str(staged_memory(tmp_path, needs.loaded)))


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("how", ["written", "cut"])
def test_a_server_says_what_happened_and_stops(file, how):
    (change, cause), ask = HARMFUL[how], {"prompt": list(TOKENS), "max_tokens": 2}
    with serving(file) as server:
        assert httpx.post(f"{server.url}/v1/completions", json=ask, timeout=60).status_code == 200
        change(file)
        response = httpx.post(f"{server.url}/v1/completions", json=ask, timeout=60)
        assert response.status_code >= 500
        assert f"{file} {cause}" in response.json()["error"]["message"]
        assert server.process.wait(60) == 1
        assert f"error: {file} {cause}" in server.log()


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("container", ["gguf", "safetensors"])
@pytest.mark.parametrize(
    ("change", "cause"), [*HARMFUL.values(), (keeping_its_time(overwrite_through_mmap), "was overwritten")]
)
def test_no_answer_comes_from_a_changed_file_even_once_it_is_restored(file, tiny_folder, container, change, cause):
    model = file
    if container == "safetensors":
        file = (model := shutil.copytree(tiny_folder, file.with_name("folder"))) / "model.safetensors"
    original = file.read_bytes()
    with LLM(model) as llm:
        llm.generate(list(TOKENS), max_tokens=1)
        for step in (change, lambda path: path.write_bytes(original)):
            step(file)
            with pytest.raises(KTransformersError, match=cause):
                llm.generate(list(TOKENS), max_tokens=1)


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("change", HARMLESS)
def test_what_leaves_the_mapped_bytes_alone_does_no_harm(file, change):
    with LLM(file) as llm:
        expected = llm.logits(TOKENS)
        change(file)
        for _ in range(2):
            np.testing.assert_array_equal(llm.logits(TOKENS), expected)


@pytest.mark.usefixtures("little_memory")
def test_without_inotify_the_time_shows_a_write(file, monkeypatch):
    monkeypatch.setattr(Watch, "of", lambda descriptor: Watch())
    with LLM(file) as llm:
        overwrite_one_weight(file)
        with pytest.raises(KTransformersError, match="was overwritten"):
            llm.logits(TOKENS)


@pytest.mark.parametrize("tokens", [20, MAX_BATCHED_TOKENS + 1], ids=["handed to the CPU", "streamed"])
def test_a_file_that_is_cut_in_the_middle_of_a_step_on_a_device(file, tokens, open_gpu, monkeypatch):
    runner = hybrid(build_graph(Checkpoint.open(file)), [open_gpu()], mapped=True, ring_bytes=1)
    stage = runner.stages[0]
    monkeypatch.setattr(stage, "run", lambda *given, run=stage.run: cut(file) or run(*given))
    with pytest.raises(KTransformersError, match="was cut short"):
        rows_of(runner, [5] * tokens)


def loaded_despite(file, change):
    """The change comes after the first weights are read."""
    changes = [change]
    return load(str(file), EngineConfig(), Machine(), lambda _: nullcontext(lambda _: changes and changes.pop()(file)))


@pytest.mark.parametrize("how", HARMFUL)
def test_a_file_that_changes_while_it_loads_is_refused(file, how):
    with pytest.raises(KTransformersError, match=HARMFUL[how][1]):
        loaded_despite(file, HARMFUL[how][0])


@pytest.mark.parametrize("change", HARMLESS)
def test_loading_goes_on_from_the_file_whose_header_it_read(file, tiny_gguf, change):
    loaded = loaded_despite(file, change)
    np.testing.assert_array_equal(rows_of(loaded.runner, TOKENS), logits_of(tiny_gguf, TOKENS))
    loaded.service.engine.close()


def test_a_model_that_is_wholly_loaded_lets_go_of_its_file(file):
    with LLM(file) as llm:
        expected = llm.logits(TOKENS)
        assert file not in [link.resolve() for link in Path("/proc/self/fd").iterdir()]
        cut(file)
        np.testing.assert_array_equal(llm.logits(TOKENS), expected)


def test_a_bus_error_in_another_mapping_still_kills_the_process(file):
    script = """
import mmap, sys, numpy, resource
from ktransformers import _core
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
file = open(sys.argv[1], "r+b")
guarded, other = (numpy.frombuffer(mmap.mmap(file.fileno(), 0), "u1") for _ in range(2))
guard = _core.MmapGuard(guarded)
file.truncate(0)
print(guard.faulted(), guarded.sum(), guard.faulted(), flush=True)
other.sum()
"""
    result = subprocess.run([sys.executable, "-c", script, file], capture_output=True, text=True, cwd=file.parent)
    assert (result.stdout, result.returncode) == ("False 0 True\n", -signal.SIGBUS)
