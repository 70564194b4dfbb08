"""Loading from the disk, decoding with mapped experts, and a model that is larger than RAM beside llama.cpp.

Run it on an idle machine with no swap. Only ratios within one run mean anything.
"""

import argparse
import ctypes
import json
import mmap
import os
import re
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from compare import KT, PHASES, output_of
from numpy.typing import NDArray
from random_model import VOCABULARY, write_qwen3
from targets import TEXT

from kt_machine.machine import Machine
from kt_machine.memory import collect_memory
from ktransformers.backends.cpu.packing import plan_packing
from ktransformers.backends.cpu.runner import CpuRunner
from ktransformers.backends.cpu.weights import Weights
from ktransformers.config import EngineConfig
from ktransformers.graph import ops
from ktransformers.loading.loader import ModelLoader
from ktransformers.runner.step import SequenceChunk, Step
from ktransformers.tokenizer.tokenizer import Tokenizer

TYPES = ("Q4_K", "Q6_K", "Q8_0", "Q4_0", "MXFP4", "Q2_K", "IQ4_XS", "IQ3_XXS", "IQ2_XXS", "IQ1_S", "IQ4_K")
_READ_BYTES, _READERS = 16 << 20, 4


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def drop_from_cache(model: Path) -> None:
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def runner_of(model: Path, mapped: bool = False) -> tuple[CpuRunner, float]:
    """And the seconds that its weights took to load."""
    loader = ModelLoader(str(model), EngineConfig(speculate="off"), Machine().cpu)
    packings, host, start = plan_packing(loader.graph, None, mapped), loader.start_threads(), time.perf_counter()
    weights = Weights(packings, host)
    return CpuRunner(loader.graph, weights, 8), time.perf_counter() - start


def seconds_to_read(model: Path) -> float:
    """With direct I/O and several large requests at once, into buffers that are used again."""

    def read(first: int) -> None:
        with mmap.mmap(-1, _READ_BYTES) as buffer, os.fdopen(os.open(model, os.O_DIRECT), "rb", 0) as file:
            for offset in range(first * _READ_BYTES, model.stat().st_size, _READERS * _READ_BYTES):
                os.preadv(file.fileno(), [buffer], offset)

    start = time.perf_counter()
    with ThreadPoolExecutor(_READERS) as readers:
        list(readers.map(read, range(_READERS)))
    return time.perf_counter() - start


def loading(model: Path, options: argparse.Namespace) -> None:
    write_qwen3(model, "Q4_K", 8)
    size, rounds = model.stat().st_size, []
    for _ in range(options.rounds):
        drop_from_cache(model)
        disk, first = seconds_to_read(model), runner_of(model)[1]
        # A virtual machine's host takes back memory that lies unused, and is slow to provide it again.
        np.ones(2 * size, np.uint8)
        again = runner_of(model)[1]
        cached = int(output_of("fincore", "--bytes", "--noheadings", "--output", "RES", model))
        rounds.append((size / disk / 1e9, disk / first, disk / again, cached / 1e6))
    names = "the disk, in GB/s", "loading, over that", "into memory that was just in use", "left cached, in MB"
    for name, values in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {spread(values)}")


def mapped(model: Path, options: argparse.Namespace) -> None:
    def seconds(runner: CpuRunner, first: int) -> float:
        start = time.perf_counter()
        for position in range(32):
            runner.run(Step.of([SequenceChunk([(first + position) % VOCABULARY], position, range(8), [None])]))
        return time.perf_counter() - start

    print("| Type | Time with mapped experts, over that with loaded ones |\n|---|---|")
    for type in options.types:
        write_qwen3(model, type, 3)
        drop_from_cache(model)  # so that it is cached as it would be after a download and a restart
        loaded, on_disk = runner_of(model)[0], runner_of(model, mapped=True)[0]
        for first in range(0, 256, 32):
            seconds(on_disk, first)
        firsts = [32 * number % 256 for number in range(5 * options.rounds)]
        print(f"| {type} | {spread([seconds(on_disk, first) / seconds(loaded, first) for first in firsts])} |")


def hold_all_but(size: int) -> list[NDArray[np.uint8]]:
    """Takes the rest of the available memory. Unlike a cgroup's limit, that needs no privilege."""
    held = []
    while (excess := collect_memory().available - size) > 0:
        held.append(np.ones(min(excess + _READ_BYTES, 1 << 30), np.uint8))
    return held


def limited(model: Path, options: argparse.Namespace) -> None:
    write_qwen3(model, "Q4_K", 12)
    size, sizes = model.stat().st_size, {"prefill": 512, "decode": 32}

    def ours() -> dict[str, float]:
        drop_from_cache(model)
        counts = "--prompt", sizes["prefill"], "--generate", sizes["decode"], "--context", 1024
        output = output_of(KT, "bench", model, *counts, "--speculate", "off", "--json", with_log=True)
        if "mapped from disk" not in output:
            raise SystemExit("The model was loaded whole, so the limit did not hold.")
        found = json.JSONDecoder().raw_decode(output)[0]
        return {phase: found[f"{phase}_tokens_per_second"] for phase in PHASES}

    def theirs() -> dict[str, float]:
        drop_from_cache(model)
        counts = "-p", sizes["prefill"], "-n", sizes["decode"], "-r", 3
        # Repacked weights are not mapped, so they would not fit.
        output = output_of(options.llama, "-m", model, *counts, "--repack", 0, "-lm", "mmap", "-o", "json")
        return dict(zip(PHASES, map(float, re.findall(r'"avg_ts": ([\d.]+)', output)), strict=True))

    held = []
    print("| Memory available | Prefill speed | Ratio | Decode speed | Ratio |\n|---|---|---|---|---|")
    for name, available in {"The file's size and 0.2 GB": size + 200_000_000, "Half of the file": size // 2}.items():
        held += hold_all_but(available)
        rounds = [(ours(), theirs()) for _ in range(options.rounds)]
        cells = (
            f"{statistics.median(a[phase] for a, _ in rounds):.1f} | {spread([a[phase] / b[phase] for a, b in rounds])}"
            for phase in PHASES
        )
        print(f"| {name} | {' | '.join(cells)} |")


def cached_share(rows: NDArray[np.uint8]) -> float:
    flags, address = np.zeros(rows.size // mmap.PAGESIZE, np.uint8), rows.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).mincore(ctypes.c_void_p(address), ctypes.c_size_t(flags.size * mmap.PAGESIZE), flags.ctypes)
    return float(np.mean(flags & 1))


def busiest(_: Path, options: argparse.Namespace) -> None:
    """Which experts of a real model are in RAM after a prompt and 256 decoded tokens, with room for about half."""
    loader = ModelLoader(str(options.model), EngineConfig(speculate="off"), Machine().cpu)
    routed = [op for op in loader.graph.ops if isinstance(op, ops.Experts)]
    routings = {str(op.layer): op.routing for op in routed}
    graph = replace(loader.graph, outputs={**loader.graph.outputs, **routings})
    runner = CpuRunner(graph, Weights(plan_packing(graph, None, True), loader.start_threads()), 16)
    tokens, counts = Tokenizer.of(loader.checkpoint).encode(TEXT), np.zeros((len(routed), routed[0].count))
    drop_from_cache(options.model)
    _held = hold_all_but(options.model.stat().st_size // 2)
    runner.run(Step.of([SequenceChunk(tokens[:256], 0, range(16), [None])]))
    for position in range(256, 512):
        step = Step.of([SequenceChunk([tokens[position]], position, range(16), [None])])
        for layer, rows in enumerate(runner.forward(step, {}, list(routings))[1].values()):
            counts[layer, rows[0, : routed[0].top_k].astype(int)] += 1
    ups = (op.up.weight for op in routed)
    cached = np.array([cached_share(up.rows(e, 0, up.shape[1], True).codes) for up in ups for e in range(up.shape[0])])
    print("| Experts, by their traffic | Share of the choices | In RAM |\n|---|---|---|")
    for number, experts in enumerate(np.array_split(np.argsort(-counts, None), 4), 1):
        print(f"| Quarter {number} | {counts.flat[experts].sum() / counts.sum():.0%} | {cached[experts].mean():.0%} |")


def main() -> None:
    parts = {part.__name__: part for part in (loading, mapped, limited, busiest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--llama", default="llama-bench", help="llama.cpp's, built for this processor")
    parser.add_argument("--model", type=Path, default=Path("build/models/granite-bf16.gguf"), help="for busiest")
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--folder", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        parts[options.part](Path(folder) / "model.gguf", options)


if __name__ == "__main__":
    main()
