"""What `kt bench --json` and the GPU benchmark measure of a loaded model. It overwrites the KV cache."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ktransformers.backends.cuda.runner import HybridRunner
from ktransformers.backends.cuda.stage import Stage
from ktransformers.graph import ops
from ktransformers.graph.ops import Op
from ktransformers.runner.sampling import Draw, Sampling
from ktransformers.runner.step import MAX_BATCHED_TOKENS, SequenceChunk, Step

_DEEP = 32768
_SECONDS = 0.2  # for each figure, unless one run takes longer


def gpu_figures(runner: HybridRunner, context: int) -> dict[str, Any]:
    """docs/reference/gpu.md describes each."""
    deep, prompt = min(_DEEP, context), min(context, max(runner.long_steps, default=MAX_BATCHED_TOKENS))
    random, vocabulary = np.random.default_rng(0), runner.graph.logits.dim

    def step(tokens: int, end: int) -> Step:
        ids, pages = random.integers(vocabulary, size=tokens).tolist(), range(-(-end // runner.page_size))
        ring = [page % runner.num_window_pages for page in pages]
        return Step.of([SequenceChunk(ids, end - tokens, pages, [Draw(Sampling(), 0, [], 0)], window_pages=ring)])

    def rates(tokens: int, *ends: int) -> list[dict[str, float]]:
        seconds = {end: _seconds(lambda end=end: runner.run(step(tokens, end))) for end in ends}  # type: ignore[misc]
        return [
            {"tokens": tokens, "context": end, "tokens_per_second": tokens / spent} for end, spent in seconds.items()
        ]

    return {
        "prompt": rates(prompt, prompt, deep),
        "decode": rates(1, min(deep, 128), deep),
        "streams_from": runner.streams_from,
        "streaming": [
            {
                "link_gb_per_second": own.size / own.link_seconds / 1e9,
                "cpu_us_per_token": 1e6 * own.cpu_seconds_per_token,
                "gpu_us_per_token": 1e6 * own.gpu_seconds_per_token,
            }
            for own in runner.expert_rates
        ],
        "devices": [_of_stage(stage, step(1, deep), deep) for stage in runner.stages],
    }


def _of_stage(stage: Stage, step: Step, context: int) -> dict[str, Any]:
    """Each kind of op runs for all layers in one CUDA graph, so that as little as possible stays in the L2 cache."""
    card, layers = stage.device.context, len({op.layer for op in stage.schedule.ops} - {None})
    figures: dict[str, Any] = {
        "name": card.name(),
        # Two transfers a cycle.
        "memory_gb_per_second": 2e3 * card.memory_kilohertz() * card.memory_bus_bits() / 8 / 1e9,
        "layers": layers,
        "graph_nodes": stage.graphs[1].nodes if stage.graphs else None,
    }
    if not stage.graphs:
        return figures
    stage.upload(step, {}, 1)

    def seconds(some: Sequence[Op], rows_for_cpu: int = 0) -> float:
        graph = stage.capture(some, 1)
        if rows_for_cpu:
            return _seconds(lambda: stage.launch_graph(graph, rows_for_cpu))
        return _seconds(lambda: stage.device.stream.replay(graph), stage.device.stream.synchronize)

    def rate(name: str, some: Sequence[Op], count: int, size: int) -> dict[str, Any]:
        spent = seconds(some)
        rates = {"us_each": 1e6 * spent / count, "gb_per_second": size / spent / 1e9}
        return {"name": name, "count": count, **rates, "may_hit_l2": size < 2 * card.l2_bytes()}

    figures["matmuls"] = [rate(*kind) for kind in _matmuls(stage)]
    if attention := [
        op
        for op in stage.schedule.ops
        if isinstance(op, ops.Attention | ops.Mla) and not getattr(op, "selection", None)
    ]:
        seen = (min(context, getattr(op, "window", None) or context) * op.kv_bytes_per_token for op in attention)
        figures["attention"] = rate("attention", attention, len(attention), sum(seen)) | {"context": context}
    if split := [own for own in stage.experts.values() if own.layer.in_ram]:
        # An expert with no place is neither the GPU's nor the CPU's.
        offload = stage.offload
        stage.device.stream.upload(offload.device_place_of, np.full_like(offload.place_of, -1))
        spent = seconds([op for own in split for op in (own.route_op, own.layer.op)], rows_for_cpu=1)
        stage.device.stream.upload(offload.device_place_of, offload.place_of)
        figures["empty_handoff_us"] = 1e6 * spent / len(split)
    return figures


def _matmuls(stage: Stage) -> Iterator[tuple[str, list[Op], int, int]]:
    """For each name: its ops, how many matmuls they are, and the bytes of weights that one token reads."""
    matrices, by_name = stage.store.matrices, defaultdict[str, list[Op]](list)
    for op in stage.schedule.ops:
        if isinstance(op, ops.Linear):
            by_name[op.name].append(op)
    for name, own in by_name.items():
        yield name, own, len(own), sum(matrices[weight.name].size for op in own for weight in op.matrices)
    if whole := [own for own in stage.experts.values() if not own.layer.in_ram]:
        size = sum(own.layer.op.top_k * own.layer.expert_bytes for own in whole)
        yield "experts", [op for own in whole for op in (own.route_op, own.layer.op)], len(whole), size


def _seconds(run: Callable[[], object], wait: Callable[[], object] = lambda: None) -> float:
    """Of one run. The first tells how many fill the time, and counts only if it is that long itself."""
    repeats = 1
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        wait()
        each = (time.perf_counter() - start) / repeats
        if (repeats := int(_SECONDS / each)) == 0:
            break
    return each
