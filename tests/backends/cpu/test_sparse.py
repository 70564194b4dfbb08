"""Compression, the indexer and sparse attention against float64, in any chunks."""

import numpy as np
import pytest

from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.runner.step import SequenceChunk, Step
from support.graphs import assert_within, compute, in_pieces, rows_of, runner_for, softmax

TOKENS = 700


def halves(x):
    return x.astype(np.float32).astype(np.float16).astype(np.float64)


def index_inputs(random, heads=5, dim=24):
    """Small integers, whose scores are exact and often tie."""
    return [random.integers(-2, 3, (TOKENS, n)).astype(np.float32) for n in (heads * dim, dim, heads)]


def scores_of(queries, keys, weights, token, ratio):
    seen = keys[ratio - 1 : token + 1 : ratio]
    return weights[token] @ np.maximum(queries[token].reshape(-1, keys.shape[1]) @ seen.T, 0)


def best(scores, count):
    return sorted(index for index in np.argsort(-scores, kind="stable")[:count] if scores[index] > -np.inf)


def best_blocks(scores, count, size):
    maxima = np.array([scores[first : first + size].max() for first in range(0, len(scores), size)])
    maxima[-1:] = np.inf
    return best(maxima, count)


def listed(row):
    return row[1 : 1 + int(row[0])].astype(int).tolist()


@pytest.mark.parametrize(("ratio", "overlaps"), [(4, True), (3, False), (128, False)])
def test_compression(ratio, overlaps, random):
    x, logits = random.normal(size=(2, TOKENS, 40 * (1 + overlaps))) * [[[1]], [[30]]]
    bias = random.normal(size=(ratio, x.shape[1]))
    runner = runner_for(
        lambda g, *two: g.compress(two[0], ratio, two[1], MemoryWeight.of("b", bias), overlaps), [x, logits], "portable"
    )
    y, biased = rows_of(runner, range(TOKENS)), logits + np.resize(bias, logits.shape)
    for end in range(ratio, TOKENS + 1, ratio):
        parts = [
            np.s_[end - ratio : end, -40:],
            *[np.s_[end - 2 * ratio : end - ratio, :40]] * (overlaps and end > ratio),
        ]
        values, scores = (np.concatenate([own[part] for part in parts]) for own in (x, biased))
        assert_within(y[end - 1], (softmax(scores.T).T * values).sum(0), 1e-4)
    np.testing.assert_array_equal(in_pieces(runner, TOKENS), y)


@pytest.mark.parametrize(("ratio", "selects"), [(1, "entries"), (2, "entries"), (4, "tokens"), (16, "tokens")])
def test_the_indexer_selects_the_best_and_ties_go_to_the_earlier(kernels, ratio, selects, random):
    inputs = index_inputs(random)
    rows = in_pieces(runner_for(lambda g, *three: g.indexer(*three, 20, ratio, selects), inputs, kernels), TOKENS)
    for token, row in enumerate(rows):
        expected = best(scores_of(*inputs, token, ratio), 20)
        if selects == "tokens":
            expected = [n for n in range(token + 1) if n // ratio in expected or n >= (token + 1) // ratio * ratio]
        assert listed(row) == expected


@pytest.mark.parametrize("top_k", [10, 30], ids=["fewer than the candidates", "more"])
def test_entries_are_selected_only_within_the_candidate_blocks(top_k, random):
    first, second = index_inputs(random), index_inputs(random)

    def body(graph, queries, keys, weights, own_queries):
        blocks = graph.indexer(queries, keys, weights, 4, 2, "blocks", 6)
        return graph.indexer(own_queries, keys, weights, top_k, 2, "entries", 6, blocks)

    for token, row in enumerate(compute(body, [*first, second[0]], "portable")):
        blocks, scores = best_blocks(scores_of(*first, token, 2), 4, 6), scores_of(second[0], *first[1:], token, 2)
        assert listed(row) == best(np.where(np.isin(np.arange(len(scores)) // 6, blocks), scores, -np.inf), top_k)


@pytest.mark.parametrize(("kv_dtype", "bound"), [("f16", 1e-5), ("int8", 0.03)])
def test_attention_to_selected_tokens(kernels, kv_dtype, bound, random):
    index, (queries, keys, values) = index_inputs(random), (random.normal(size=(TOKENS, n, 40)) for n in (36, 2, 2))

    def body(graph, q, k, v, *three):
        return graph.sparse_attention(q, k, v, 40, 0.2, graph.indexer(*three, 300))

    inputs = [*(own.reshape(TOKENS, -1) for own in (queries, keys, values)), *index]
    runner = runner_for(body, inputs, kernels, threads=3, kv_dtype=kv_dtype)
    y = rows_of(runner, range(TOKENS))
    for token in range(0, TOKENS, 23):
        k, v = (halves(own)[best(scores_of(*index, token, 1), 300)].repeat(18, 1) for own in (keys, values))
        expected = np.einsum("hk,khd->hd", softmax(0.2 * np.einsum("hd,khd->hk", queries[token], k)), v)
        assert_within(y[token], expected.ravel(), bound)
    np.testing.assert_array_equal(in_pieces(runner, TOKENS), y)


@pytest.mark.parametrize(("ratio", "top_k"), [(2, 280), (48, None)])
def test_attention_to_a_window_and_to_entries(kernels, ratio, top_k, random):
    index, sinks = index_inputs(random), random.normal(size=3)
    queries, keys, entries = (random.normal(size=(TOKENS, n * 64)) for n in (3, 1, 1))

    def body(graph, q, k, rows, *three):
        selection = top_k and graph.indexer(*three, top_k, ratio)
        return graph.sparse_attention(q, k, None, 64, 0.1, selection, 50, rows, ratio, MemoryWeight.of("sinks", sinks))

    runner = runner_for(body, [queries, keys, entries, *index], kernels)
    y = rows_of(runner, range(TOKENS))
    for token in range(0, TOKENS, 23):
        far = entries[ratio - 1 :: ratio][best(scores_of(*index, token, ratio), top_k)]
        seen = halves(np.concatenate([keys[max(0, token - 49) : token + 1], far]))
        weights = softmax(np.column_stack([0.1 * queries[token].reshape(3, 64) @ seen.T, sinks]))
        assert_within(y[token], (weights[:, :-1] @ seen).ravel(), 1e-5)
    np.testing.assert_array_equal(in_pieces(runner, TOKENS), y)


def test_attention_reads_no_token_that_is_not_selected(random):
    """Each value outside the selection is a NaN, which a mask would not hide. This is what makes the cost constant."""
    index, (queries, values) = index_inputs(random), random.normal(size=(2, TOKENS, 32))
    values[np.setdiff1d(range(TOKENS), best(scores_of(*index, TOKENS - 1, 1), 64))] = np.nan
    runner = runner_for(
        lambda g, q, v, *three: g.sparse_attention(q, q, v, 32, 0.2, g.indexer(*three, 64)),
        [queries, values, *index],
        "portable",
    )
    rows = rows_of(runner, range(TOKENS))
    assert np.isfinite(rows[-1]).all()
    assert np.isnan(rows[-2]).all()


@pytest.mark.parametrize("damaged", range(3), ids=["queries", "keys", "weights"])
def test_a_nan_in_an_indexer_fails_its_sequence_alone(damaged, random):
    index, x = index_inputs(random), random.normal(size=(TOKENS, 32))
    index[damaged][39, 0] = np.nan
    runner = runner_for(
        lambda g, q, *three: g.sparse_attention(q, q, q, 32, 0.2, g.indexer(*three, 8)), [x, *index], "portable"
    )
    chunks = SequenceChunk(range(40), 0, [0, 1], [None], 0), SequenceChunk(range(40, 80), 0, [2, 3], [None], 1)
    result = runner.run(Step.of(chunks))
    assert np.isfinite(result.logits).all(1).tolist() == [False, True]
    assert result.faults.keys() == {0}
