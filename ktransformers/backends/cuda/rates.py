"""Times the two ways to run a prompt's experts on this machine, so that a step can take the faster."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ktransformers.backends.cuda.batch import PAGE_TOKENS, Batch
from ktransformers.backends.cuda.device import divide_up
from ktransformers.backends.cuda.matmul import TILE_ITEMS
from ktransformers.backends.cuda.stage import Stage
from ktransformers.backends.cuda.workspace import MAX_GRAPH_TOKENS
from ktransformers.runner.step import MAX_BATCHED_TOKENS, SequenceChunk, Step


class ExpertRates(NamedTuple):
    """For one layer's experts that are in RAM."""

    size: int  # in bytes
    link_seconds: float  # to stream them, for any number of tokens
    cpu_seconds_per_token: float
    gpu_seconds_per_token: float
    gpu_seconds: float  # of the step that was timed, which a shorter one hardly beats

    @property
    def streams_from(self) -> int | None:
        """The shortest step for which streaming is the faster. The GPU's arithmetic overlaps the copies."""
        if self.gpu_seconds_per_token >= self.cpu_seconds_per_token:
            return None
        least = max(self.link_seconds, self.gpu_seconds)
        return max(MAX_GRAPH_TOKENS + 1, math.ceil(least / self.cpu_seconds_per_token))


def measure_expert_rates(stage: Stage) -> ExpertRates:
    """On the first such layer, with random inputs and an even routing. It takes as long as a few layers of a prompt."""
    assert stage.streamer
    device, streamer, offload, layer = stage.device, stage.streamer, stage.offload, stage.offload.split_layers[0]
    experts, random = stage.experts[layer.op.routing], np.random.default_rng(0)

    def routed(tokens: int) -> Batch:
        chunk = SequenceChunk([0] * tokens, 0, [0] * divide_up(tokens, PAGE_TOKENS), [None] * tokens)
        batch = stage.batch_of(Step.of([chunk]))
        for value in (layer.op.x, experts.route_op.logits):
            device.stream.upload(stage.views[value].address, random.standard_normal((tokens, value.dim), np.float32))
        if chosen := experts.route_op.chosen:
            ids = random.random((tokens, layer.op.count)).argsort()[:, : chosen.dim]
            device.stream.upload(stage.views[chosen].address, ids.astype(np.float32))
        stage.launch(experts.route_op, batch)
        device.stream.fill(offload.counts, 0, offload.place_of.size)  # this is no traffic
        return batch

    def seconds(work: Callable[[], object]) -> float:
        """The first run commits memory and loads kernels."""
        for _ in range(2):
            device.sleep_until_idle()
            start = time.perf_counter()
            work()
            device.sleep_until_idle()
        return time.perf_counter() - start

    routed(MAX_BATCHED_TOKENS)
    cpu = seconds(lambda: offload.handoff.run(layer.number, MAX_BATCHED_TOKENS)) / MAX_BATCHED_TOKENS
    link = seconds(lambda: list(streamer.groups(layer)))
    # Only once every expert has a full tile does the GPU's time grow with the tokens.
    tokens = min(stage.sizes.step_tokens, max(MAX_BATCHED_TOKENS, TILE_ITEMS * layer.op.count // layer.op.top_k))
    batch, groups = routed(tokens), list(streamer.groups(layer))  # later groups overwrite earlier ones, harmlessly
    gpu = seconds(lambda: experts.multiply_by_expert(stage.enter(layer.op, batch), stage.views, groups))
    return ExpertRates((layer.op.count - layer.resident) * layer.expert_bytes, link, cpu, gpu / tokens, gpu)
