"""Running a few ops on given activations."""

from itertools import pairwise

import numpy as np

from kt_machine.cpu import Workers
from kt_machine.machine import Machine
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.packing import plan_packing
from ktransformers.backends.cpu.runner import CpuRunner
from ktransformers.backends.cpu.weights import Weights
from ktransformers.config import EngineConfig
from ktransformers.graph.builder import Builder
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.loading.serving import load
from ktransformers.runner.step import SequenceChunk, Step

PAGE = CpuRunner.page_size
EPSILON = float(np.finfo(np.float32).eps)


def runner_for(body, inputs, kernels, threads=2, pages=64, quantize=None, workers=None, mapped=False, kv_dtype="f16"):
    """Token i stands for row i of every input. `body(builder, *values)` gives the value to return."""
    builder = Builder()
    values = [builder.embed(MemoryWeight.of(f"input{i}", rows)) for i, rows in enumerate(inputs)]
    graph = builder.finish(builder.select_rows(body(builder, *values))).with_kv_dtype(kv_dtype)
    host = Host(kernels, workers or [Workers(0, threads)])
    return CpuRunner(graph, Weights(plan_packing(graph, quantize, mapped), host), pages, 4)


def rows_of(runner, tokens, position=0, pages=None):
    pages = range(runner.num_pages) if pages is None else pages
    return runner.run(Step.of([SequenceChunk(list(tokens), position, pages, [None] * len(tokens))])).logits


def compute(body, inputs, kernels, **options):
    return rows_of(runner_for(body, inputs, kernels, **options), range(len(inputs[0])))


def prefill_then_decode(model, tokens, decoded, **settings):
    """A model's logits, with the last tokens in a step each."""
    loaded = load(str(model), EngineConfig(**settings), Machine())
    try:
        cuts = [*range(0, len(tokens) - decoded, 512), *range(len(tokens) - decoded, len(tokens) + 1)]
        return np.concatenate([rows_of(loaded.runner, tokens[begin:end], begin) for begin, end in pairwise(cuts)])
    finally:
        loaded.service.engine.close()


def assert_within(actual, expected, bound):
    """Like assert_allclose, with a bound for each element. A NaN fails."""
    excess = np.abs(actual - expected) - bound
    assert actual.shape == expected.shape
    assert (excess <= 0).all(), f"{(~(excess <= 0)).sum()} of {excess.size} values are off, by up to {excess.max()}"


def silu(x):
    return x * np.exp(-np.logaddexp(0, -x))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def in_pieces(runner, tokens):
    """The rows of one sequence, in steps that are cut around each page and segment, on scattered pages."""
    cuts = sorted(
        {min(cut, tokens) for cut in (0, 1, 2, 31, 33, 250, *range(254, 260), 400, 511, 512, 513, tokens - 1, tokens)}
    )
    pages = np.random.default_rng(0).permutation(runner.num_pages).tolist()
    return np.concatenate([rows_of(runner, range(begin, end), begin, pages) for begin, end in pairwise(cuts)])
