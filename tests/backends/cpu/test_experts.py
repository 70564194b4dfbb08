"""The fused experts, against float64 and against the same work done by separate ops."""

import numpy as np
import pytest

from kt_machine.cpu import Workers
from ktransformers import _core
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.graph.ops import Activation, Projection
from support.graphs import compute, rows_of, runner_for, silu

EXPERTS, TOP_K = 7, 3


def make_weights(random, formats, hidden, intermediate):
    shapes = [(EXPERTS, intermediate, hidden), (EXPERTS, intermediate, hidden), (EXPERTS, hidden, intermediate)]
    return [MemoryWeight.random(f"w{i}", formats[i], shape, random) for i, shape in enumerate(shapes)]


def make_inputs(random, tokens, hidden, size=1.0):
    """Expert 0 gets every token and the last expert gets none."""
    others = [1 + random.permutation(EXPERTS - 2)[: TOP_K - 1] for _ in range(tokens)]
    routing = np.hstack([others, np.zeros((tokens, 1)), random.uniform(0.1, 1, (tokens, TOP_K))])
    x = random.normal(size=(tokens, hidden)) * size / np.sqrt(hidden)
    return [array.astype(np.float32) for array in (x, routing, random.normal(size=(tokens, hidden)))]


def fused(weights):
    return lambda graph, x, routing, residual: graph.experts(x, routing, *map(Projection, weights), 0.5, residual)


def weighted_sum(outputs_by_expert, routing, residual):
    selected = np.stack(outputs_by_expert)[routing[:, :TOP_K].astype(int), np.arange(len(routing))[:, None]]
    return 0.5 * (routing[:, TOP_K:, None] * selected.astype(np.float64)).sum(1) + residual


def in_float64(weights, x, routing, residual):
    experts = zip(*(weight.floats().astype(np.float64) for weight in weights), strict=True)
    x = rounded(x, weights[0])
    outputs = [rounded(silu(x @ gate.T) * (x @ up.T), weights[2]) @ down.T for gate, up, down in experts]
    return weighted_sum(outputs, routing, residual)


def rounded(x, weight):
    """Quantized weights meet int8 activations."""
    if (columns := _core.formats()[weight.type]) == 1:
        return x
    blocks = x.astype(np.float64).reshape(len(x), -1, columns)
    steps = np.abs(blocks).max(-1, keepdims=True) / 127 + 1e-300
    return (np.round(blocks / steps) * steps).reshape(x.shape)


def relative_error(actual, expected):
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("format", ["F32", "F16"])
@pytest.mark.parametrize(("tokens", "hidden", "intermediate"), [(1, 37, 21), (5, 130, 145), (300, 50, 33)])
def test_float_experts_at_odd_sizes(kernels, format, tokens, hidden, intermediate, random):
    weights, inputs = make_weights(random, [format] * 3, hidden, intermediate), make_inputs(random, tokens, hidden)
    assert relative_error(compute(fused(weights), inputs, kernels), in_float64(weights, *inputs)) < 2e-6


@pytest.mark.parametrize("formats", [[format] * 3 for format in _core.formats()] + [["Q4_K", "Q8_0", "Q6_K"]], ids=str)
def test_fusing_changes_only_the_order_of_the_last_sum(kernels, formats, random):
    weights, (x, routing, residual) = make_weights(random, formats, 256, 512), make_inputs(random, 150, 256)

    def separate(expert):
        gate, up, down = (
            Projection(
                MemoryWeight(
                    w.name, w.type, w.shape[1:], w.stored[expert], None if w.scales is None else w.scales[expert]
                )
            )
            for w in weights
        )
        return lambda graph, x: graph.linear("down", graph.glu(*graph.linears("gate_up", x, gate, up)), down)

    expected = weighted_sum([compute(separate(e), [x], kernels) for e in range(EXPERTS)], routing, residual)
    assert relative_error(compute(fused(weights), [x, routing, residual], kernels), expected) < 1e-6


@pytest.mark.parametrize("format", _core.formats())
def test_gates_down_to_minus_a_thousand(kernels, format, random):
    weights, inputs = make_weights(random, [format] * 3, 256, 256), make_inputs(random, 9, 256, size=400)
    assert (inputs[0] @ weights[0].floats()[0].T).min() < -1000
    # An activation near a tie may round the other way, and BF16 instructions round them all.
    assert relative_error(compute(fused(weights), inputs, kernels), in_float64(weights, *inputs)) < 0.01


@pytest.mark.parametrize("format", _core.formats())
def test_mapped_experts_give_the_bits_of_packed_ones(kernels, format, random):
    hidden, intermediate = (256, 256) if _core.formats()[format] > 1 else (131, 141)
    weights, inputs = make_weights(random, [format] * 3, hidden, intermediate), make_inputs(random, 9, hidden)
    mapped = compute(fused(weights), inputs, kernels, mapped=True)
    np.testing.assert_array_equal(mapped, compute(fused(weights), inputs, kernels))


def test_biases_and_a_clamped_activation(kernels, random):
    weights, (x, routing, residual) = make_weights(random, ["F32"] * 3, 130, 145), make_inputs(random, 40, 130, size=5)
    biases = [random.normal(size=weight.shape[:2]).astype(np.float32) for weight in weights]
    projections = [Projection(weight, MemoryWeight.of("b", bias)) for weight, bias in zip(weights, biases, strict=True)]

    def expert(e):
        gate, up = (x.astype(np.float64) @ weights[i].floats()[e].T + biases[i][e] for i in (0, 1))
        hidden = silu(1.702 * np.minimum(gate, 7)) / 1.702 * (np.clip(up, -7, 7) + 1)
        return hidden @ weights[2].floats()[e].T + biases[2][e]

    y = compute(
        lambda graph, x, r, base: graph.experts(x, r, *projections, 0.5, base, Activation(1.702, limit=7, offset=1)),
        [x, routing, residual],
        kernels,
    )
    assert relative_error(y, weighted_sum([expert(e) for e in range(EXPERTS)], routing, residual)) < 2e-6


def test_a_token_gets_the_same_bits_in_any_company_and_on_any_threads(kernels, random):
    weights, inputs = make_weights(random, ["Q4_K", "Q4_K", "Q6_K"], 256, 256), make_inputs(random, 200, 256)
    together = compute(fused(weights), inputs, kernels, threads=1)
    runner = runner_for(fused(weights), inputs, kernels, workers=[Workers(0, 3), Workers(1, 2)])
    for tokens in ([7], [199, 3], range(20, 31), range(200)):
        np.testing.assert_array_equal(rows_of(runner, tokens), together[list(tokens)])
