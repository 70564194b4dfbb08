"""Running a few ops on given activations."""

import numpy as np

from doctor.facts.cpu import Workers
from ktransformers.backends.native.runner import NativeRunner
from ktransformers.backends.native.selftest import MemoryWeight
from ktransformers.backends.native.weights import plan_packing
from ktransformers.graph.builder import Builder
from ktransformers.graph.step import Piece, Step

PAGE = NativeRunner.page_tokens
EPSILON = float(np.finfo(np.float32).eps)


def runner_for(body, inputs, kernels, threads=2, pages=64, quantize=None, workers=None):
    """Token i stands for row i of every input. `body(builder, *values)` gives the value to return."""
    builder = Builder()
    values = [builder.embed(MemoryWeight.of(f"input{i}", rows)) for i, rows in enumerate(inputs)]
    graph = builder.finish(builder.select_rows(body(builder, *values)))
    return NativeRunner(graph, plan_packing(graph, quantize), kernels, workers or [Workers(0, threads)], pages)


def rows_of(runner, tokens, position=0, pages=None):
    pages = range(runner.page_count) if pages is None else pages
    return runner.run(Step.of([Piece(list(tokens), position, pages, [None] * len(tokens))])).logits


def compute(body, inputs, kernels, **options):
    return rows_of(runner_for(body, inputs, kernels, **options), range(len(inputs[0])))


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
