"""Running a graph on devices, and the same steps on the CPU back end."""

import functools
import weakref
from itertools import pairwise

import numpy as np

from kt_machine.cpu import Workers
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.packing import plan_packing
from ktransformers.backends.cpu.runner import CpuRunner
from ktransformers.backends.cpu.weights import Weights
from ktransformers.backends.placement.layout import Layout
from ktransformers.graph import ops
from ktransformers.runner.step import SequenceChunk, Step
from support.invented import invent_tiny

PAGES, STATES = 56, 4
# The parts that round to float16. Without them, a GPU computes in float32 as the CPU does.
TENSOR_CORES = ("tensor-core matmul", "tensor-core attention")


def host():
    return Host("portable", [Workers(0, 2)])


def layout_of(graph, first_layers, experts):
    """`first_layers` has each device's first layer, or None to take the embedding too."""
    starts = [next(i for i, op in enumerate(graph.ops) if op.layer == layer) for layer in first_layers]
    routed = [op for op in graph.ops[starts[0] :] if isinstance(op, ops.Experts)]
    return Layout(graph, tuple(starts), {op.layer: min(experts, op.count) for op in routed})


def hybrid(
    graph, devices, first_layers=(0,), experts=0, mapped=False, ring_bytes=0, step_tokens=2048, on=None, window_pages=0
):
    """A step of over 512 tokens streams its experts."""
    from ktransformers.backends.cuda.runner import HybridRunner
    from ktransformers.backends.cuda.stage import Sizes

    layout, sizes = layout_of(graph, first_layers, experts), Sizes(PAGES, STATES, step_tokens, ring_bytes, window_pages)
    on_devices = [plan_packing(own) for own in layout.on_gpus]
    return HybridRunner(layout, devices, on_devices, plan_packing(layout.in_ram, None, mapped), on or host(), sizes)


def cpu_runner(graph, window_pages=0):
    return CpuRunner(graph, Weights(plan_packing(graph), host()), PAGES, STATES, window_pages)


def steps_of(*rounds, vocabulary=275):
    """Each round has, by sequence, its number of tokens. Its outputs are its last three, or none if negative."""
    random, lengths, steps = np.random.default_rng(0), [0] * STATES, []
    shuffled = random.permutation(PAGES).tolist()
    pages = [shuffled[begin:end] for begin, end in pairwise((0, 41, 46, 51, 56))]
    for counts in rounds:
        chunks = []
        for sequence, count in counts.items():
            tokens = random.integers(0, vocabulary, abs(count)).tolist()
            chunks.append(SequenceChunk(tokens, lengths[sequence], pages[sequence], [None] * min(3, count), sequence))
            lengths[sequence] += abs(count)
        steps.append(Step.of(chunks))
    return steps


def logits_of(runner, steps):
    results = [runner.run(step) for step in steps]
    assert not any(result.faults for result in results)
    return np.concatenate([result.logits for result in results])


def errors_by_row(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def agrees(actual, expected):
    errors = errors_by_row(actual, expected)
    print(f"median {np.median(errors):.1e}, largest {errors.max():.1e}")
    # Both compute in float32, but a last bit can round a key the other way into the float16 cache, by 2^-10.
    return errors.max() < 2**-10


@functools.cache
def model(family):
    """And the CPU's logits for STEPS."""
    graph = invent_tiny(family)
    return graph, logits_of(cpu_runner(graph), STEPS)


def launches_of(device):
    """A list that gets each later launch's kernel, grid and arguments."""
    log, weak = [], weakref.proxy(device)  # a cycle would keep its memory
    launch = type(device).launch
    device.launch = lambda kernel, grid, block, *rest: (
        log.append((kernel, grid, rest[0])) or launch(weak, kernel, grid, block, *rest)
    )
    return log


# A part with no output, prompts, decoding beside a prompt and a late start, and decoding in three graphs.
STEPS = steps_of({0: -65}, {0: 45, 1: 7}, {1: 1, 3: 1, 2: 36}, {0: 1}, {2: 1, 0: 1, 3: 1}, {1: 1, 0: 1})
