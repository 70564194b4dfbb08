"""The fused experts, against float64 and against the same work done by separate ops."""

import numpy as np
import pytest

from doctor.facts.cpu import Workers
from ktransformers import _core
from ktransformers.backends.native.selftest import MemoryWeight
from ktransformers.graph.ops import Projection
from support.graphs import compute, rows_of, runner_for, silu

EXPERTS, CHOSEN = 7, 3


def make_weights(random, formats, hidden, width):
    shapes = [(EXPERTS, width, hidden), (EXPERTS, width, hidden), (EXPERTS, hidden, width)]
    return [MemoryWeight.random(f"w{i}", formats[i], shape, random) for i, shape in enumerate(shapes)]


def make_inputs(random, tokens, hidden, size=1.0):
    """Expert 0 gets every token and the last expert gets none."""
    others = [1 + random.permutation(EXPERTS - 2)[: CHOSEN - 1] for _ in range(tokens)]
    routing = np.hstack([others, np.zeros((tokens, 1)), random.uniform(0.1, 1, (tokens, CHOSEN))])
    x = random.normal(size=(tokens, hidden)) * size / np.sqrt(hidden)
    return [array.astype(np.float32) for array in (x, routing, random.normal(size=(tokens, hidden)))]


def fused(weights):
    return lambda graph, x, routing, residual: graph.experts(x, routing, *weights, 0.5, residual)


def weighted_sum(outputs_by_expert, routing, residual):
    chosen = np.stack(outputs_by_expert)[routing[:, :CHOSEN].astype(int), np.arange(len(routing))[:, None]]
    return 0.5 * (routing[:, CHOSEN:, None] * chosen.astype(np.float64)).sum(1) + residual


def in_float64(weights, x, routing, residual):
    experts = zip(*(weight.floats().astype(np.float64) for weight in weights), strict=True)
    return weighted_sum([silu(x @ gate.T) * (x @ up.T) @ down.T for gate, up, down in experts], routing, residual)


def relative_error(actual, expected):
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("format", ["F32", "F16"])
@pytest.mark.parametrize(("tokens", "hidden", "width"), [(1, 37, 21), (5, 130, 145), (300, 50, 33)])
def test_float_experts_at_odd_sizes(kernels, format, tokens, hidden, width, random):
    weights, inputs = make_weights(random, [format] * 3, hidden, width), make_inputs(random, tokens, hidden)
    assert relative_error(compute(fused(weights), inputs, kernels), in_float64(weights, *inputs)) < 2e-6


@pytest.mark.parametrize("formats", [[format] * 3 for format in _core.formats()] + [["Q4_K", "Q8_0", "Q6_K"]], ids=str)
def test_fusing_changes_only_the_order_of_the_last_sum(kernels, formats, random):
    weights, (x, routing, residual) = make_weights(random, formats, 256, 512), make_inputs(random, 150, 256)

    def separate(expert):
        gate, up, down = (Projection(MemoryWeight(w.name, w.type, w.shape[1:], w.stored[expert])) for w in weights)
        return lambda graph, x: graph.linear("down", graph.glu(*graph.linears("gate_up", x, gate, up)), down)

    expected = weighted_sum([compute(separate(e), [x], kernels) for e in range(EXPERTS)], routing, residual)
    assert relative_error(compute(fused(weights), [x, routing, residual], kernels), expected) < 1e-6


@pytest.mark.parametrize("format", _core.formats())
def test_gates_down_to_minus_a_thousand(kernels, format, random):
    weights, inputs = make_weights(random, [format] * 3, 256, 256), make_inputs(random, 9, 256, size=400)
    assert (inputs[0] @ weights[0].floats()[0].T).min() < -1000
    # Three int8 roundings in a row, each about 1% of a vector's length, and more of the heavy-tailed hidden values.
    assert relative_error(compute(fused(weights), inputs, kernels), in_float64(weights, *inputs)) < 0.04


def test_a_token_gets_the_same_bits_in_any_company_and_on_any_threads(kernels, random):
    weights, inputs = make_weights(random, ["Q4_K", "Q4_K", "Q6_K"], 256, 256), make_inputs(random, 200, 256)
    together = compute(fused(weights), inputs, kernels, threads=1)
    runner = runner_for(fused(weights), inputs, kernels, workers=[Workers(0, 3), Workers(1, 2)])
    for tokens in ([7], [199, 3], range(20, 31), range(200)):
        np.testing.assert_array_equal(rows_of(runner, tokens), together[list(tokens)])
