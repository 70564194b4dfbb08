"""Norms, activations and routing, against float64."""

import numpy as np
import pytest

from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.graph.ops import Routing
from support.graphs import EPSILON, compute, silu, softmax


@pytest.mark.parametrize("dim", [1, 15, 16, 577])
@pytest.mark.parametrize("size", [0, 1e-6, 1, 1e18, 1e36])
def test_rms_norm(kernels, dim, size, random):
    x, weight = (random.normal(size=(40, dim)) * size).astype(np.float32), random.normal(size=dim)
    y = compute(lambda graph, x: graph.rms_norm(x, MemoryWeight.of("w", weight), 1e-5), [x], kernels)
    x = x.astype(np.float64)
    np.testing.assert_allclose(y, weight * x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5), rtol=8 * EPSILON)


def test_glu_is_right_from_far_below_overflow_to_far_above(kernels, random):
    edges = [-3e38, -1e10, -1000, -104, -89, -88.7, -87, -0.0, 0, 1e-30, 88.7, 89, 1000, 1e30]
    gate = np.concatenate([np.linspace(-1000, 1000, 4001), np.linspace(-20, 20, 4002), edges]).astype(np.float32)[None]
    up = random.uniform(-2, 2, gate.shape).astype(np.float32)
    y = compute(lambda graph, gate, up: graph.glu(gate, up), [gate, up], kernels)
    # Below -87 the true value is under 1e-35, and the kernel gives zero.
    np.testing.assert_allclose(y, silu(gate.astype(np.float64)) * up, rtol=8 * EPSILON, atol=1e-35)


def test_glu_does_not_hide_a_nan(kernels):
    y = compute(lambda graph, gate, up: graph.glu(gate, up), [np.array([[np.nan, 1]]), np.ones((1, 2))], kernels)
    assert np.isnan(y).tolist() == [[True, False]]


@pytest.mark.parametrize(("experts", "top_k"), [(1, 1), (5, 5), (32, 8), (257, 17)])
@pytest.mark.parametrize("size", [1, 1000])
def test_route(kernels, experts, top_k, size, random):
    logits = (random.normal(size=(70, experts)) * size).astype(np.float32)
    y = compute(lambda graph, x: graph.route(x, Routing(top_k)), [logits], kernels)
    best = np.argsort(-logits, axis=1)[:, :top_k]
    np.testing.assert_array_equal(y[:, :top_k], best)
    np.testing.assert_allclose(y[:, top_k:], softmax(np.take_along_axis(logits, best, 1).astype(float)), atol=1e-6)


def test_route_with_ties_or_nans_still_chooses_distinct_experts(kernels):
    tied, damaged = compute(
        lambda graph, x: graph.route(x, Routing(2)), [np.array([[1, 3, 3, 3], [1, 2, 0, np.nan]])], kernels
    )
    assert tied.tolist() == [1, 2, 0.5, 0.5]
    assert damaged[:2].tolist() == [1, 0]
    assert np.isnan(damaged[2:]).all()


@pytest.mark.parametrize(("sigmoid", "votes", "normalize"), [(True, 2, True), (True, 2, False), (False, 1, False)])
def test_routing_by_groups(kernels, sigmoid, votes, normalize, random):
    logits, bias = random.normal(size=(70, 32)).astype(np.float32), (random.normal(size=32) - 2).astype(np.float32)
    rule = Routing(
        5,
        "sigmoid" if sigmoid else "softmax",
        normalize,
        MemoryWeight.of("bias", bias) if sigmoid else None,
        8,
        3,
        votes,
    )
    y = compute(lambda graph, x: graph.route(x, rule), [logits], kernels)
    scores = 1 / (1 + np.exp(-logits.astype(float))) if sigmoid else softmax(logits.astype(float))
    groups = (scores + bias * sigmoid).reshape(70, 8, 4)
    quality = np.sort(groups)[..., -votes:].sum(-1)
    groups[quality < np.sort(quality)[:, -3:-2]] = -np.inf
    best = np.argsort(-groups.reshape(70, 32))[:, :5]
    weights = np.take_along_axis(scores, best, 1)
    np.testing.assert_array_equal(y[:, :5], best)
    np.testing.assert_allclose(y[:, 5:], weights / weights.sum(1, keepdims=True) if normalize else weights, atol=1e-6)


def test_a_damaged_routing_bias_shows_although_its_expert_is_not_chosen(kernels):
    rule = Routing(1, "sigmoid", bias=MemoryWeight.of("bias", np.array([0, np.nan])))
    assert np.isnan(compute(lambda graph, x: graph.route(x, rule), [np.ones((1, 2))], kernels)[0, 1])


@pytest.mark.parametrize("logits", [1, 37])
def test_gate(kernels, logits, random):
    x, gates, residual = (random.normal(size=(5, dim)) for dim in (37, logits, 37))
    gates[0], gates[1] = -1000, 1000
    y = compute(lambda graph, *values: graph.gate(*values), [x, gates, residual], kernels)
    np.testing.assert_allclose(y, x * np.exp(-np.logaddexp(0, -gates)) + residual, atol=1e-6)


def test_split_deals_out_runs_of_columns():
    parts = [compute(lambda graph, x, i=i: graph.split(x, 1, 2)[i], [np.arange(6.0)[None]], "portable") for i in (0, 1)]
    assert [part[0].tolist() for part in parts] == [[0, 3], [1, 2, 4, 5]]
