"""The CUDA back end and the hybrid executor give the CPU back end's results."""

import gc
import weakref

import numpy as np
import pytest

from kt_machine.selftest import EVERY_FAST_PART
from ktransformers import _core
from ktransformers.backends.cuda import device as parts
from ktransformers.backends.cuda.device import GRAPHS, Device
from ktransformers.backends.cuda.kernels import SelectRows, View
from ktransformers.engine.loop import Engine
from ktransformers.graph import ops
from ktransformers.runner.sampling import Draw, Sampling
from ktransformers.runner.step import NOT_FINITE, SequenceChunk, Step
from support.families import EVERY_FAMILY
from support.hashing import Client
from support.hybrid import (
    PAGES,
    STEPS,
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


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_two_gpus_beside_a_late_cpu_equal_the_cpu(family, open_gpu):
    graph, expected = model(family)
    runner = hybrid(graph, [open_gpu(TENSOR_CORES), open_gpu(TENSOR_CORES)], first_layers=[0, 1], experts=3)
    runner.handoff.delay(0.002)
    assert [all(stage.can_replay(step) for stage in runner.stages) for step in STEPS] == [False] * 3 + [True] * 3
    assert agrees(logits_of(runner, STEPS), expected)


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_tensor_cores_err_little_more_than_float16_weights(family, open_gpu):
    (graph, expected), rounded = model(family), invent_tiny(family)
    for weight in (weight for op in rounded.ops if not isinstance(op, ops.Lookup) for weight in op.matrices):
        while hasattr(weight, "source"):  # a view of another
            weight = weight.source
        values = weight.made.stored.view(np.float32)
        values[:] = values.astype(np.float16)
    inherent = np.median(errors_by_row(logits_of(cpu_runner(rounded), STEPS), expected))
    has_ngrams = any(isinstance(op, ops.NgramEmbed) for op in graph.ops)
    runner = hybrid(graph, [open_gpu()], first_layers=[0 if has_ngrams else None], experts=999)
    assert has_ngrams or not runner.weights.matrices
    # A matmul rounds its input as it does its weights.
    assert 0.1 * inherent < np.median(errors_by_row(logits_of(runner, STEPS), expected)) < 3 * inherent


@pytest.mark.parametrize(
    ("family", "first_layer", "experts"),
    [
        ("llama", 1, 0),
        ("qwen3_next", 2, 999),
        ("mixtral", 0, 0),
        ("gemma4", 2, 1),
        ("deepseek_v41", 4, 1),
        ("glm_moe_dsa", 1, 0),
    ],
)
def test_a_gpu_can_take_only_the_last_layers_or_no_experts(family, first_layer, experts, open_gpu):
    graph, expected = model(family)
    assert agrees(logits_of(hybrid(graph, [open_gpu(TENSOR_CORES)], [first_layer], experts), STEPS), expected)


@pytest.mark.parametrize("family", ["qwen3_next", "deepseek_v3", "gpt_oss", "deepseek_v4", "qwen4_exp"])
def test_a_graph_takes_drafts(family, open_gpu):
    graph, steps = model(family)[0], steps_of({0: 30, 1: 4}, {0: 3}, {1: 2, 0: 1, 2: 3})
    runner = hybrid(graph, [open_gpu(TENSOR_CORES)], experts=3)
    assert [runner.stages[0].can_replay(step) for step in steps] == [False, True, False]
    assert agrees(logits_of(runner, steps), logits_of(cpu_runner(graph), steps))


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3"])
def test_an_int8_cache_errs_as_it_does_on_the_cpu(family, open_gpu):
    graph, exact = model(family)
    graph = graph.with_kv_dtype("int8")
    on_cpu = np.median(errors_by_row(logits_of(cpu_runner(graph), STEPS), exact))
    on_gpu = np.median(errors_by_row(logits_of(hybrid(graph, [open_gpu()], experts=3), STEPS), exact))
    assert 0.5 * on_cpu < on_gpu < 1.5 * on_cpu


@pytest.mark.parametrize(
    ("part", "unused"),
    [
        (None, set()),
        (parts.TENSOR_MATMUL, {"matmul_tensor"}),
        (parts.TENSOR_ATTENTION, {"attention_128_64_128", "attention_512_64_0"}),
        (parts.EXPANDED_MLA, {"attention_128_64_128", "read_cache"}),
        (EVERY_FAST_PART, {"matmul_tensor", "attention_128_64_128", "attention_512_64_0", "read_cache"}),
    ],
)
def test_a_part_that_is_disabled_is_not_used(part, unused, open_gpu):
    graph, steps = invent_tiny("deepseek_v3", config={"first_k_dense_replace": 2}), steps_of({0: 150, 1: 3}, {0: 1})
    runner = hybrid(graph, [gpu := open_gpu([part])])
    log, fast = launches_of(gpu), {"matmul_tensor", "attention_128_64_128", "attention_512_64_0", "read_cache"}
    assert errors_by_row(logits_of(runner, steps), logits_of(cpu_runner(graph), steps)).max() < 2**-8
    assert fast - {kernel for kernel, *_ in log} == unused
    assert bool(runner.stages[0].graphs) == (part != EVERY_FAST_PART)


@pytest.mark.parametrize("family", ["deepseek_v3", "gpt_oss"])
def test_volta_runs_without_tensor_cores(family, stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_GPUS", "70:1000000000")  # on which their instructions fault
    graph, expected = model(family)
    assert agrees(logits_of(hybrid(graph, [Device(0)], experts=3), STEPS), expected)


def test_the_shared_and_resident_experts_run_while_the_cpu_does(open_gpu):
    log = launches_of(gpu := open_gpu())
    hybrid(model("deepseek_v3")[0], [gpu], experts=2)
    kernels = [kernel for kernel, *_ in log]
    assert kernels[kernels.index("route") + 1 : kernels.index("sum_experts")] == ["matvec", "glu", *["matvec"] * 3]


def test_draws_are_the_cpu_samplers(open_gpu):
    graph, sampling = model("llama")[0], Sampling(temperature=1.5, top_p=0.9, repetition_penalty=1.3)
    outputs = [
        Draw(sampling, 1, [4, 5], 1),
        None,
        Draw(Sampling(), 0, [], 0),
        Draw(sampling, 2, [4, 5], 2, keeps_logits=True),
    ]
    step = Step.of([SequenceChunk([4, 5, 6, 7], 0, [0], outputs)])
    actual, expected = hybrid(graph, [open_gpu(TENSOR_CORES)]).run(step), cpu_runner(graph).run(step)
    assert actual.tokens == expected.tokens
    assert agrees(actual.logits, expected.logits)


def test_more_logits_than_a_graphs_buffer_holds(open_gpu):
    graph, chunks = model("qwen3_moe")[0], [(range(100), 0, range(4), [None] * 100), ([5], 100, range(4), [None])]
    steps = [Step.of([SequenceChunk(*chunk)]) for chunk in chunks]
    assert agrees(logits_of(hybrid(graph, [open_gpu(TENSOR_CORES)]), steps), logits_of(cpu_runner(graph), steps))


def damaged(family, name, value=np.nan):
    graph = invent_tiny(family)
    weights = [
        weight
        for op in graph.ops
        for weight in (*op.matrices, *vars(op).values(), getattr(getattr(op, "rule", None), "bias", None))
    ]
    weight = next(weight for weight in weights if hasattr(weight, "made") and weight.name == name)
    weight.made.stored.view(np.float32)[..., 0] = value
    return graph


@pytest.mark.parametrize("tokens", [1, 5], ids=["replayed", "eager"])
@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("deepseek_v3", "blk.0.attn_output.weight", np.nan),  # among the CPU's layers
        ("deepseek_v3", "blk.1.attn_kv_a_norm.weight", np.nan),  # which another kernel applies
        ("deepseek_v3", "blk.1.ffn_up_shexp.weight", np.inf),
        ("deepseek_v3", "blk.1.ffn_down_exps.weight", np.nan),
        ("deepseek_v3", "blk.1.exp_probs_b.bias", np.nan),
        ("gpt_oss", "blk.1.attn_sinks.weight", -np.inf),
        ("gpt_oss", "blk.1.attn_k.weight", 1e9),
        ("gpt_oss", "blk.1.ffn_gate_exps.weight", np.inf),
        ("qwen3_next", "blk.1.ssm_beta.weight", np.inf),
    ],
)
def test_a_nan_is_traced_to_the_op_that_the_cpu_names(family, name, value, tokens, open_gpu):
    graph, step = damaged(family, name, value), steps_of({0: tokens})[0]
    expected = cpu_runner(graph).run(step).faults
    assert expected
    assert hybrid(graph, [open_gpu()], [1], experts=5).run(step).faults == expected


def test_a_nan_in_a_part_of_a_prompt_without_outputs_is_found(open_gpu):
    graph, step = damaged("qwen3_moe", "blk.0.attn_output.weight"), steps_of({0: -40})[0]
    assert hybrid(graph, [open_gpu()]).run(step).faults == {0: "layer 0, in the op attention_output"}


@pytest.mark.parametrize("disabled", [(), TENSOR_CORES], ids=["tensor", "plain"])
@pytest.mark.parametrize("family", ["qwen3_next", "deepseek_v3"])
def test_a_nan_fails_its_sequence_alone_and_leaves_nothing_behind(family, disabled, open_gpu):
    graph = invent_tiny(family)
    graph.ops[0].table.made.stored.view(np.float32)[9] = np.nan
    runner, reference = hybrid(graph, [open_gpu(disabled)], [None], experts=4), cpu_runner(graph)
    draw = [Draw(Sampling(), 0, [], 0)]
    for bad, faults in (([9] * 40, {1}), ([8], set()), ([9], {1}), ([7, 8], set())):
        step = Step.of([SequenceChunk([1] * len(bad), 0, [0, 1], draw, 0), SequenceChunk(bad, 0, [2, 3], draw, 1)])
        result, expected = runner.run(step), reference.run(step)
        assert (result.tokens, result.faults.keys()) == (expected.tokens, faults)
        assert (result.tokens[1] == NOT_FINITE) == bool(faults)


@pytest.mark.parametrize(
    "chunk",
    [
        SequenceChunk([275], 0, [0], []),
        SequenceChunk([1], 0, [PAGES], []),
        SequenceChunk([1], 32, [0], []),
        SequenceChunk([1], 0, [0], [], 9),
        SequenceChunk([1] * 600, 0, range(20), []),
    ],
)
@pytest.mark.parametrize("first_layer", [None, 0])
def test_a_bad_step_never_reaches_the_gpu(chunk, first_layer, open_gpu):
    with pytest.raises(ValueError, match=r"bad step|no such row"):
        hybrid(model("llama")[0], [open_gpu([GRAPHS])], [first_layer], step_tokens=512).run(Step.of([chunk]))


@pytest.mark.parametrize("step", [STEPS[1], steps_of({0: 1})[0]], ids=["eager", "replayed"])
def test_a_failure_of_the_cpus_experts_is_raised_by_its_step_which_still_ends(step, open_gpu, monkeypatch):
    add = _core.Handoff.add
    monkeypatch.setattr(_core.Handoff, "add", lambda *given: add(*given[:-1], given[-1][:1]))  # no room for a result
    runner = hybrid(model("qwen3_moe")[0], [open_gpu()])
    for _ in range(2):
        with pytest.raises(ValueError, match="larger than the hand-off's buffers"):
            runner.run(step)


def test_after_a_kernels_fault_the_engine_stops_and_says_why(stand_in):
    runner = hybrid(model("qwen3_moe")[0], [gpu := Device(0)])
    engine = Engine(runner)
    assert Client(engine, [1, 2, 3], 2).read()[1] == "length"
    gpu.launch("select_rows", (1,), (32,), SelectRows(View.of(64, 8), 64, 64))
    assert Client(engine, [4], 2).read()[1].startswith("The GPU failed (CUDA error 700: an illegal memory access")
    assert not engine.alive
    engine.close()


@pytest.mark.parametrize("family", ["deepseek_v3", "qwen3_next", "gpt_oss"])
def test_a_runner_frees_all_its_memory_without_the_collector(family, stand_in):
    Device(0)  # the kernels' own variables stay
    gc.collect()
    before = stand_in.stand_in_bytes_allocated()
    gc.disable()
    try:
        runner = hybrid(model(family)[0], [Device(0)], experts=2, ring_bytes=1)
        runner.choose_streaming()
        logits_of(runner, STEPS)
        weights = weakref.ref(runner.weights)
        assert stand_in.stand_in_bytes_allocated() > before
        del runner
        assert (stand_in.stand_in_bytes_allocated(), weights()) == (before, None)
    finally:
        gc.enable()
