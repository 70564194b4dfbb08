"""The experts' backward pass, against float64."""

from dataclasses import astuple

import numpy as np
import pytest

from kt_machine.cpu import Workers
from ktransformers import _core
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.packing import Packing
from ktransformers.backends.cpu.training_experts import TrainingExperts
from ktransformers.graph.builder import Builder
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.graph.ops import GEGLU, Activation, Projection
from support.graphs import compute, silu
from support.hybrid import errors_by_row

EXPERTS, TOP_K = 5, 3


class Case:
    """Expert 0 gets every token and the last expert gets none."""

    def __init__(self, random, format, tokens, hidden, intermediate, clamp=None):
        shapes = [(EXPERTS, intermediate, hidden), (EXPERTS, intermediate, hidden), (EXPERTS, hidden, intermediate)]
        self.weights = [MemoryWeight.random(f"w{i}", format, s, random, s[2] ** -0.5) for i, s in enumerate(shapes)]
        biases = [clamp and MemoryWeight.of("bias", random.normal(size=shape[:2])) for shape in shapes]
        self.projections, self.clamp = list(map(Projection, self.weights, biases)), clamp
        selected = [random.permutation([0, *1 + random.permutation(EXPERTS - 2)[: TOP_K - 1]]) for _ in range(tokens)]
        self.routing = np.hstack([selected, random.uniform(0.1, 1, (tokens, TOP_K))]).astype(np.float32)
        self.x, self.dy = random.normal(size=(2, tokens, hidden)).astype(np.float32)

    def body(self, graph, x, routing):
        return graph.experts(x, routing, *self.projections, activation=self.clamp or Activation())

    def layer(self, kernels, workers=None, may_round=False):
        graph = Builder()
        inputs = (graph.embed(MemoryWeight.of("input", rows)) for rows in (self.x, self.routing))
        op = graph.finish(self.body(graph, *inputs)).ops[-1]
        packings = [Packing(weight, weight.type) for weight in self.weights]
        return TrainingExperts(Host(kernels, workers or [Workers(0, 2)]), packings, may_round).layer(op)

    def gradients(self, kernels, workers=None, may_round=False):
        layer = self.layer(kernels, workers, may_round)
        _, saved = layer.forward(self.x, self.routing, saves=True)
        return saved, *layer.backward(self.routing, saved, self.dy)

    def hidden(self, gate, up):
        if self.clamp is None:
            return silu(gate) * up
        low, (alpha, cubic, limit, offset) = np.minimum(gate, self.clamp.limit), astuple(self.clamp)
        return low / (1 + np.exp(-alpha * low - cubic * low**3)) * (np.clip(up, -limit, limit) + offset)

    def in_float64(self, saved):
        """From the gates and ups that the forward pass has kept, by central differences of the activation."""
        gates, ups, downs = (weight.floats().astype(np.float64) for weight in self.weights)
        dx, dweights, rows, step = np.zeros(self.x.shape), np.zeros((len(self.x), TOP_K)), 0, 1e-7
        for expert in range(EXPERTS):
            tokens, ranks = np.nonzero(self.routing[:, :TOP_K] == expert)
            gate, up = np.split(saved[rows : (rows := rows + len(tokens))].astype(np.float64), 2, axis=1)
            dhidden = self.dy[tokens] @ downs[expert]
            dweights[tokens, ranks] = (dhidden * self.hidden(gate, up)).sum(1)
            if bias := self.projections[2].bias:
                dweights[tokens, ranks] += self.dy[tokens] @ bias.floats()[expert].astype(np.float64)
            dhidden *= self.routing[tokens, TOP_K + ranks, None] / (2 * step)
            dx[tokens] += dhidden * (self.hidden(gate + step, up) - self.hidden(gate - step, up)) @ gates[expert]
            dx[tokens] += dhidden * (self.hidden(gate, up + step) - self.hidden(gate, up - step)) @ ups[expert]
        return dx, dweights


def assert_right(case, kernels):
    saved, dx, dweights = case.gradients(kernels)
    expected_dx, expected_dweights = case.in_float64(saved)
    # Float32 sums of at most 1,000 terms wander by 6e-8 * sqrt(1000).
    assert errors_by_row(dx, expected_dx).max() < 2e-6
    assert np.linalg.norm(dweights - expected_dweights) < 2e-6 * np.linalg.norm(expected_dweights)


@pytest.mark.parametrize("format", _core.formats())
def test_every_format(kernels, format, random):
    assert_right(Case(random, format, 9, 256, 512), kernels)


@pytest.mark.parametrize("format", ["F32", "BF16"])
@pytest.mark.parametrize(("tokens", "hidden", "intermediate"), [(1, 37, 21), (5, 290, 145), (600, 50, 33)])
def test_odd_sizes(kernels, format, tokens, hidden, intermediate, random):
    assert_right(Case(random, format, tokens, hidden, intermediate), kernels)


@pytest.mark.parametrize(
    ("format", "tokens", "hidden", "intermediate"), [("Q4_K", 140, 256, 512), ("BF16", 5, 290, 145)]
)
def test_in_bfloat_where_there_are_instructions_for_it(kernels, format, tokens, hidden, intermediate, random):
    case = Case(random, format, tokens, hidden, intermediate)
    saved, dx, _ = case.gradients(kernels, may_round=True)
    expected, _ = case.in_float64(saved)
    error = np.linalg.norm(dx - expected) / np.linalg.norm(expected)  # a single row's terms may nearly cancel
    # Two matmuls in a row round both of their sides, each by up to 2^-8, and those errors add as a random walk.
    assert error < 2 * 2**-8
    assert (error > 1e-4) == (kernels in ("avx512", "amx") and "avx512_bf16" in _core.cpu_features())


def test_biases_and_a_clamped_activation(kernels, random):
    assert_right(Case(random, "F32", 40, 130, 145, Activation(1.702, limit=1.5, offset=1)), kernels)
    assert_right(Case(random, "F32", 9, 32, 40, GEGLU), kernels)


@pytest.mark.parametrize("saves", [False, True])
def test_the_forward_pass_has_the_bits_of_serving(kernels, saves, random):
    case = Case(random, "Q4_K", 150, 256, 256)
    y, _ = case.layer(kernels).forward(case.x, case.routing, saves)
    np.testing.assert_array_equal(y, compute(case.body, [case.x, case.routing], kernels))


def test_no_bit_depends_on_the_threads_or_the_nodes(kernels, random):
    case = Case(random, "Q4_K", 150, 512, 256)
    alone, shared = (case.gradients(kernels, w) for w in ([Workers(0, 1)], [Workers(0, 3), Workers(1, 2)]))
    for first, second in zip(alone, shared, strict=True):
        np.testing.assert_array_equal(first, second)


def test_a_nan_stays_in_its_own_row(kernels, random):
    case = Case(random, "Q8_0", 9, 64, 64)
    case.dy[4, 7] = np.nan
    for gradient in case.gradients(kernels)[1:]:
        assert np.isnan(gradient).any(1).tolist() == [row == 4 for row in range(9)]


def test_wrong_shapes_and_missing_experts_are_refused(random):
    case = Case(random, "F32", 4, 32, 32)
    layer = case.layer("portable")
    _, saved = layer.forward(case.x, case.routing, saves=True)
    with pytest.raises(ValueError, match="wrong shape"):
        layer.backward(case.routing, saved[1:], case.dy)
    case.routing[0, 0] = EXPERTS
    with pytest.raises(ValueError, match="missing expert"):
        layer.forward(case.x, case.routing, saves=False)
