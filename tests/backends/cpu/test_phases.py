"""How a decode step divides its work among many threads."""

import numpy as np
import pytest

from kt_machine.cpu import Workers
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.packing import plan_packing
from ktransformers.backends.cpu.runner import CpuRunner
from ktransformers.backends.cpu.weights import Weights
from support.attention import make_rope
from support.graphs import rows_of, runner_for
from support.invented import invent_tiny

# DeepSeek-V3's heads and experts, whose sizes decide which work is worth a phase, on a narrow residual stream.
V3 = {
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "kv_lora_rank": 512,
    "q_lora_rank": 32,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "hidden_size": 32,
    "n_routed_experts": 32,
    "n_group": 1,
    "topk_group": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "num_hidden_layers": 1,
    "first_k_dense_replace": 0,
    "max_position_embeddings": 1024,
}


@pytest.fixture(scope="module")
def deepseek():
    return invent_tiny("deepseek_v3", config=V3, type_of=lambda name, shape: "Q8_0")


def runner_on(graph, *workers):
    return CpuRunner(graph, Weights(plan_packing(graph), Host("portable", workers)), 32)


def test_a_deepseek_layer_has_eight_synchronisations(deepseek):
    runner = runner_on(deepseek, Workers(0, 16))
    rows_of(runner, [5], position=600)
    *layer, _head = runner.weights.host.pool.phases()
    assert len(layer) == 8


@pytest.mark.parametrize("workers", [[Workers(0, 1)], [Workers(0, 2)] * 3], ids=["one thread", "three nodes"])
def test_merging_phases_changes_no_bit(deepseek, workers):
    tokens, runner = range(3, 15), runner_on(deepseek, *workers)
    together = rows_of(runner, tokens)
    apart = [rows_of(runner, tokens[begin:end], begin) for begin, end in ((0, 1), (1, 4), (4, 12))]
    np.testing.assert_array_equal(np.concatenate(apart), together)


@pytest.mark.parametrize("kv_dtype", ["f16", "int8"])
def test_many_threads_share_a_short_context(kernels, kv_dtype, random):
    inputs = [random.normal(size=(256, heads * 128)).astype(np.float32) for heads in (32, 4, 4)]

    def body(graph, *values):
        return graph.attention(*values, 128, 0.1, make_rope(128))

    runner = runner_for(body, inputs, kernels, threads=16, kv_dtype=kv_dtype)
    whole = rows_of(runner, range(256))
    rows_of(runner, [0], 255)  # overwrites the last key
    np.testing.assert_array_equal(rows_of(runner, [255], 255), whole[-1:])
    assert runner.weights.host.pool.phases() == [4 * 8, 4 * 4, 32]  # pages, strips of values, and heads
