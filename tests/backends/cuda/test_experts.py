"""Routed experts beyond the GPU's own: streamed for a long prompt, and swapped in when they are busy."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from kt_machine.cpu import Workers
from ktransformers import _core
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cuda import device as parts
from ktransformers.backends.cuda import runner as runner_module
from ktransformers.backends.cuda.device import GRAPHS, Device, cuda
from ktransformers.backends.cuda.rates import ExpertRates
from ktransformers.backends.cuda.streaming import Streamer
from ktransformers.graph.builder import Builder
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.graph.ops import Projection, Routing
from ktransformers.runner.step import SequenceChunk, Step
from support.hybrid import (
    PAGES,
    TENSOR_CORES,
    agrees,
    cpu_runner,
    errors_by_row,
    hybrid,
    launches_of,
    logits_of,
    model,
    steps_of,
)
from support.invented import invent_tiny

PROMPT = steps_of({0: 90, 1: 20}, {0: 1})


def streaming(runner):
    for stage in runner.stages:
        stage.streams_from = 65
    return runner


@pytest.mark.parametrize(("resident", "mapped"), [(0, False), (3, False), (3, True)])
@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3"])
def test_a_long_step_streams_the_experts(family, resident, mapped, open_gpu):
    graph = invent_tiny(family, config={"num_hidden_layers": 4})
    runner = streaming(
        hybrid(graph, [gpu := open_gpu(TENSOR_CORES)], experts=resident, mapped=mapped, ring_bytes=10**6)
    )
    log = launches_of(gpu)
    assert agrees(logits_of(runner, PROMPT), logits_of(cpu_runner(graph), PROMPT))
    # Only the last layer, which has just the output rows, asks the CPU.
    assert [bool(arguments.host_x) for kernel, _, arguments in log if kernel == "route"][-2:] == [False, True]


@pytest.mark.parametrize("format", _core.formats())
def test_every_format_runs_resident_handed_off_and_streamed(format, open_gpu, random):
    graph, shape = Builder(), (3, 256, 256)
    x = graph.embed(table := MemoryWeight.of("x", random.normal(size=(66, 256))))
    router, *matrices = (
        MemoryWeight.of("router", np.zeros((3, 256))),
        *(MemoryWeight.random(name, format, shape, random, 1 / 16) for name in "gud"),
    )
    routing = graph.route(graph.linear("router", x, Projection(router)), Routing(3))
    graph = graph.finish(graph.select_rows(graph.experts(x, routing, *map(Projection, matrices))))
    gate, up = (table.floats() @ matrix.floats().astype(np.float64).transpose(0, 2, 1) for matrix in matrices[:2])
    expected = (gate / (1 + np.exp(-gate)) * up @ matrices[2].floats().transpose(0, 2, 1)).mean(0)

    graph = graph.with_ops(replace(op, layer=0) for op in graph.ops)
    runner = streaming(hybrid(graph, [open_gpu()], experts=1, ring_bytes=1))
    # Three matmuls round to float16. The CPU rounds its activations to one part in 127.
    for tokens, tolerance in ((66, 2**-9), (2, 4 / 127)):
        step = Step.of([SequenceChunk(range(tokens), 0, range(3), [None] * tokens)])
        assert errors_by_row(runner.run(step).logits, expected[:tokens]).max() < tolerance


def test_a_step_of_4096_tokens_fits_its_planned_memory(open_gpu):
    graph = invent_tiny("gpt_oss", config={"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2})
    runner = hybrid(graph, [open_gpu([GRAPHS])], experts=3, ring_bytes=1, step_tokens=4096)
    chunks = [SequenceChunk([token] * 64, 0, [0, 1], [None], token % 4) for token in range(64)]
    assert not runner.run(Step.of(chunks)).faults


def test_the_next_layers_experts_arrive_before_this_layer_has_computed(stand_in, monkeypatch):
    graph, gpu, found = invent_tiny("qwen3_moe", config={"num_hidden_layers": 3}), Device(0), []
    runner, groups = streaming(hybrid(graph, [gpu], ring_bytes=10**7)), Streamer.groups

    def watched(self, layer):
        gpu.stream.record(computed := cuda.Event(gpu.context))
        yield from groups(self, layer)
        gpu.copy_stream.synchronize()  # which would run the layer before too, if the copies had to wait for it
        found.append(computed.is_done())

    monkeypatch.setattr(Streamer, "groups", watched)
    runner.run(PROMPT[0])
    assert found == [False, False]


@pytest.mark.parametrize(
    ("link", "cpu", "gpu", "streams_from", "long_steps"),
    [
        (1.0, 1e-3, 1e-5, 1000, range(1000, 2049)),
        (0.2, 1e-3, 1e-5, 200, range(513, 2049)),
        (0.01, 1e-3, 1e-5, 65, range(513, 2049)),
        (0.01, 1e-3, 5e-4, 512, range(513, 2049)),
        (3.0, 1e-3, 1e-5, None, range(0)),
        (0.2, 1e-3, 2e-3, None, range(0)),
    ],
)
def test_measured_rates_choose_between_streaming_and_the_cpu(
    link, cpu, gpu, streams_from, long_steps, open_gpu, monkeypatch
):
    monkeypatch.setattr(runner_module, "measure_expert_rates", lambda _: ExpertRates(1, link, cpu, gpu, 1024 * gpu))
    runner = hybrid(model("qwen3_moe")[0], [open_gpu([GRAPHS])], ring_bytes=1)
    runner.choose_streaming()
    assert (runner.streams_from, runner.long_steps) == (streams_from, long_steps)
    assert runner.stages[0].streams_from == min(streams_from or 513, 513)


def test_measuring_the_rates_leaves_nothing_behind(open_gpu):
    graph = model("qwen3_moe")[0]
    runner = hybrid(graph, [open_gpu(TENSOR_CORES)], experts=2, ring_bytes=1)
    runner.choose_streaming()
    (rates,) = runner.expert_rates
    assert rates.size == 6 * 3 * 96 * 64 * 4
    assert min(rates) > 0
    assert agrees(logits_of(runner, PROMPT), logits_of(cpu_runner(graph), PROMPT))
    assert runner.stages[0].swapper._seen.sum() == 3 * (111 + 7)


def test_a_model_that_is_all_on_the_gpu_takes_long_steps(open_gpu):
    assert hybrid(model("qwen3_moe")[0], [open_gpu([GRAPHS])], experts=8).long_steps == range(513, 2049)
    # With the float32 attention, a long step deep in a context would outlast the health check.
    assert not hybrid(model("qwen3_moe")[0], [open_gpu([GRAPHS, parts.TENSOR_ATTENTION])], experts=8).long_steps


def repeating(token, count, first=0):
    return [
        Step.of([SequenceChunk([token], position, range(PAGES), [None])]) for position in range(first, first + count)
    ]


@pytest.mark.parametrize(
    ("mapped", "nodes"), [(False, 1), (False, 2), (True, 1)], ids=["loaded", "two nodes", "mapped"]
)
def test_the_gpu_follows_the_traffic_and_the_results_stay_the_same(mapped, nodes, open_gpu):
    graph, host = model("gpt_oss")[0], Host("portable", [Workers(0, 1)] * nodes)
    runner, reference = (
        hybrid(graph, [gpu := open_gpu(TENSOR_CORES)], experts=3, mapped=mapped, on=host),
        cpu_runner(graph),
    )
    offload, held = runner.stages[0].offload, []
    for token, length in ((7, 40), (90, 120)):
        start = Step.of([SequenceChunk([token] * length, 0, range(PAGES), [None])])
        for step in (start, *repeating(token, 8, length)):
            assert agrees(runner.run(step).logits, reference.run(step).logits)
            gpu.copy_stream.synchronize()
        held.append(set(np.flatnonzero(offload.place_of[0] < 3).tolist()))
        counts = runner.stages[0].swapper._traffic._scores[0]
        assert held[-1] == set(np.argsort(-counts)[:3].tolist())
    assert {0, 1, 2} != held[0] != held[1]


def test_no_step_waits_for_a_swap(stand_in):
    graph = model("gpt_oss")[0]
    runner = hybrid(graph, [gpu := Device(0)], experts=3)
    swapper = runner.stages[0].swapper
    runner.run(Step.of([SequenceChunk([7] * 40, 0, range(PAGES), [None])]))
    assert swapper._under_way
    # The stand-in runs a copy only once something waits for it or asks after it.
    gpu.copy_stream.record(copied := cuda.Event(gpu.context))
    swapper._copied = SimpleNamespace(is_done=lambda: False)
    logits_of(runner, repeating(7, 3, 40))
    assert (swapper.swaps, copied.is_done()) == (0, False)


def test_without_swapping_the_first_experts_stay(open_gpu):
    runner = hybrid(model("gpt_oss")[0], [open_gpu([parts.SWAPPING])], experts=3)
    logits_of(runner, [Step.of([SequenceChunk([7] * 40, 0, range(PAGES), [None])]), *repeating(7, 3, 40)])
    assert runner.stages[0].offload.place_of.tolist() == [[*range(8)]] * 2


def test_beside_a_display_no_kernel_waits_for_experts_on_disk(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_WATCHDOG", "1")
    graphs = [hybrid(model("mixtral")[0], [Device(0)], mapped=mapped).stages[0].graphs for mapped in (False, True)]
    assert list(map(bool, graphs)) == [True, False]
