"""Norms, activations and routing, against float64."""

import numpy as np
import pytest

from ktransformers.backends.native.selftest import MemoryWeight
from support.graphs import EPSILON, compute, silu, softmax


@pytest.mark.parametrize("width", [1, 15, 16, 577])
@pytest.mark.parametrize("size", [0, 1e-6, 1, 1e18, 1e36])
def test_rms_norm(kernels, width, size, random):
    x, weight = (random.normal(size=(40, width)) * size).astype(np.float32), random.normal(size=width)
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


@pytest.mark.parametrize(("experts", "chosen"), [(1, 1), (5, 5), (32, 8), (257, 17)])
@pytest.mark.parametrize("size", [1, 1000])
def test_route(kernels, experts, chosen, size, random):
    logits = (random.normal(size=(70, experts)) * size).astype(np.float32)
    y = compute(lambda graph, x: graph.route(x, chosen), [logits], kernels)
    best = np.argsort(-logits, axis=1)[:, :chosen]
    np.testing.assert_array_equal(y[:, :chosen], best)
    np.testing.assert_allclose(y[:, chosen:], softmax(np.take_along_axis(logits, best, 1).astype(float)), atol=1e-6)


def test_route_with_ties_or_nans_still_chooses_distinct_experts(kernels):
    tied, damaged = compute(lambda graph, x: graph.route(x, 2), [np.array([[1, 3, 3, 3], [1, 2, 0, np.nan]])], kernels)
    assert tied.tolist() == [1, 2, 0.5, 0.5]
    assert damaged[:2].tolist() == [1, 0]
    assert np.isnan(damaged[2:]).all()
