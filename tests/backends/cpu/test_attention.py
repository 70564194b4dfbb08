"""Paged attention, against float64."""

from itertools import pairwise

import numpy as np
import pytest

from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.runner.step import SequenceChunk, Step
from support.attention import apply_rope, make_rope
from support.graphs import PAGE, assert_within, compute, in_pieces, rows_of, runner_for, softmax


def make_inputs(random, tokens, heads, kv_heads, head_dim):
    return [random.normal(size=(tokens, count * head_dim)).astype(np.float32) for count in (heads, kv_heads, kv_heads)]


def attention(head_dim, scale, rope):
    return lambda graph, q, k, v: graph.attention(q, k, v, head_dim, scale, rope)


def in_float64(inputs, head_dim, scale, rope):
    """The result, and a bound on what float32 arithmetic can change."""
    q, k, v = (x.astype(np.float64).reshape(len(x), -1, head_dim).swapaxes(0, 1) for x in inputs)
    q, k, v = apply_rope(q, rope), *(np.repeat(x, len(q) // len(k), axis=0) for x in (apply_rope(k, rope), v))
    stored_k, stored_v = (x.astype(np.float16).astype(np.float64) for x in (k, v))
    # A RoPE key that lies within float32's error of a float16 tie may round either way.
    slack = np.abs((k + 1e-6).astype(np.float16) - (k - 1e-6).astype(np.float16)) * (len(rope.frequencies) > 0)
    score_error = scale * np.abs(q) @ (slack + 2e-7 * np.abs(k)).swapaxes(1, 2)
    weights = softmax(np.where(np.tri(q.shape[1], dtype=bool), scale * q @ stored_k.swapaxes(1, 2), -np.inf))
    bound = 2 * (weights * score_error).sum(-1, keepdims=True) * np.abs(v).max() + 2e-6
    return (x.swapaxes(0, 1).reshape(len(inputs[0]), -1) for x in (weights @ stored_v, np.broadcast_to(bound, q.shape)))


@pytest.mark.parametrize(
    ("tokens", "heads", "kv_heads", "head_dim", "rope"),
    [
        (1, 1, 1, 2, make_rope(2)),
        (33, 9, 3, 64, make_rope(64)),
        (70, 7, 1, 80, make_rope(20, interleaved=True)),
        (9, 64, 1, 16, make_rope(16)),
        (257, 2, 2, 7, make_rope(6)),
        (600, 4, 2, 128, make_rope(128, interleaved=True)),
    ],
)
def test_attention(kernels, tokens, heads, kv_heads, head_dim, rope, random):
    inputs, scale = make_inputs(random, tokens, heads, kv_heads, head_dim), 2 / np.sqrt(head_dim)
    assert_within(
        compute(attention(head_dim, scale, rope), inputs, kernels), *in_float64(inputs, head_dim, scale, rope)
    )


def test_scores_far_beyond_the_range_of_exp_and_of_float16(kernels, random):
    inputs, rope = make_inputs(random, 530, 2, 1, 16), make_rope(0)
    expected, _ = in_float64(inputs, 16, 1e7, rope)
    assert_within(compute(attention(16, 1e7, rope), inputs, kernels), expected, 1e-6)


def test_the_cache_rounds_to_float16_as_numpy_does(kernels):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), -np.nextafter(ties, 1e9), [65519, 65520, 1e9]])
    values = np.resize(values.astype(np.float32), (1, 127_008))
    zeros = np.zeros_like(values)
    y = compute(attention(32, 1, make_rope(0)), [zeros, zeros, values], kernels, pages=1)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y, values.astype(np.float16))


@pytest.mark.parametrize("threads", [1, 5, 12])  # the last are enough to cut segments into pieces
def test_chunking_pages_and_threads_do_not_change_a_bit(kernels, threads, random):
    inputs, body = make_inputs(random, 800, 6, 2, 48), attention(48, 0.3, make_rope(48))
    whole = compute(body, inputs, kernels)
    runner, pages = runner_for(body, inputs, kernels, threads), random.permutation(64).tolist()
    cuts = [0, 1, 2, 31, 32, 33, 250, *range(254, 260), 511, 512, 513, 790, *range(791, 801)]
    pieces = [rows_of(runner, range(begin, end), begin, pages) for begin, end in pairwise(cuts)]
    np.testing.assert_array_equal(np.concatenate(pieces), whole)


def test_sequences_in_one_step_do_not_see_each_other(kernels, random):
    runner = runner_for(attention(32, 0.3, make_rope(32)), make_inputs(random, 400, 4, 2, 32), kernels, threads=4)
    long, short = list(range(300)), list(range(300, 340))
    alone = np.concatenate([rows_of(runner, long)[-1:], rows_of(runner, short)])
    rows_of(runner, long[:-1], pages=range(10, 20))
    step = Step.of(
        [SequenceChunk(long[-1:], 299, range(10, 20), [None]), SequenceChunk(short, 0, [31, 30], [None] * 40)]
    )
    np.testing.assert_array_equal(runner.run(step).logits, alone)


def test_a_reused_page_leaks_nothing_from_a_damaged_sequence(kernels, random):
    inputs = make_inputs(random, 2 * PAGE, 2, 2, 20)
    for x in inputs:
        x[PAGE:] = np.nan
    runner = runner_for(attention(20, 0.3, make_rope(20)), inputs, kernels)
    clean = rows_of(runner, range(5))
    assert np.isnan(rows_of(runner, range(PAGE, 2 * PAGE))).all()
    assert np.isfinite(clean).all()
    np.testing.assert_array_equal(rows_of(runner, range(5)), clean)


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        (SequenceChunk([0], PAGE, [0], [None]), "no page"),
        (SequenceChunk([0], -1, [0], [None]), "no page"),
        (SequenceChunk([0], 0, [64], [None]), "out of range"),
        (SequenceChunk([0], 0, [0], [None, None]), "out of range"),
        (SequenceChunk([], 0, [0], []), "offsets"),
        (SequenceChunk([3], 0, [0], [None]), "no such row"),
    ],
)
def test_a_bad_step_is_refused_and_touches_no_memory(piece, message, random):
    runner = runner_for(attention(2, 1, make_rope(2)), make_inputs(random, 3, 1, 1, 2), "portable")
    with pytest.raises(ValueError, match=message):
        runner.run(Step.of([piece]))
    assert np.isfinite(rows_of(runner, range(3))).all()


@pytest.mark.parametrize("window", [1, 31, 128, 256, 300])
def test_a_window_and_sinks(kernels, window, random):
    inputs, sinks = make_inputs(random, 600, 4, 2, 16), np.array([-1e4, 0, 3, 1e4], np.float32)

    def body(graph, q, k, v):
        return graph.attention(q, k, v, 16, 0.5, make_rope(0), window, MemoryWeight.of("sinks", sinks))

    q, k, v = (x.reshape(600, -1, 16).swapaxes(0, 1) for x in inputs)
    k, v = (np.repeat(x.astype(np.float16).astype(np.float64), 2, axis=0) for x in (k, v))
    scores = np.where(
        np.tri(600, dtype=bool) & ~np.tri(600, k=-window, dtype=bool), 0.5 * q @ k.swapaxes(1, 2), -np.inf
    )
    weights = softmax(np.concatenate([scores, np.broadcast_to(sinks[:, None, None], (4, 600, 1))], axis=-1))
    whole = compute(body, inputs, kernels)
    assert_within(whole, (weights[..., :-1] @ v).swapaxes(0, 1).reshape(600, -1), 1e-5)
    for threads in (5, 12):
        np.testing.assert_array_equal(in_pieces(runner_for(body, inputs, kernels, threads), 600), whole)


def test_a_key_past_float16_does_not_vanish(kernels):
    ones, keys = np.ones((2, 2), np.float32), np.array([[1, 1], [-1e5, 1]], np.float32)
    assert np.isnan(compute(attention(2, 1, make_rope(0)), [ones, keys, ones], kernels)[1]).all()
