"""Sparse attention on a GPU gives the CPU's results."""

from dataclasses import replace

import numpy as np
import pytest

from ktransformers.backends.selftest.tiny_model import VOCABULARY, sparse_model
from ktransformers.graph.builder import Builder
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.runner.step import SequenceChunk, Step
from support.hybrid import TENSOR_CORES, cpu_runner, errors_by_row, hybrid, launches_of, logits_of, steps_of


def on_gpu(graph, gpu):
    return hybrid(graph.with_ops(replace(op, layer=0) for op in graph.ops), [gpu])


def indexed(body, damaged=None):
    """`body` gets queries, keys and weights of small integers, whose scores are exact and often tie."""
    graph, random = Builder(), np.random.default_rng(0)
    tables = [random.integers(-2, 3, (275, n)).astype(np.float32) for n in (5 * 12, 12, 5)]
    if damaged is not None:
        tables[damaged][39, 0] = np.nan
    inputs = (graph.embed(MemoryWeight.of(str(n), table)) for n, table in enumerate(tables))
    return graph.finish(graph.select_rows(body(graph, *inputs)))


@pytest.mark.parametrize(
    "body",
    [
        lambda g, *three: g.indexer(*three, 40),
        lambda g, q, k, _: g.indexer(q, k, None, 9, 4, "tokens"),
        lambda g, *three: g.indexer(*three, 30, 2, "entries", 6, g.indexer(*three, 4, 2, "blocks", 6)),
    ],
    ids=["entries", "tokens", "candidates"],
)
def test_an_indexer_selects_what_the_cpus_does(body, open_gpu):
    graph, steps = indexed(body), steps_of({0: 2, 1: 70}, {0: 540}, {0: 1, 1: 1, 2: 1}, {0: 2}, {0: 1})
    np.testing.assert_array_equal(logits_of(on_gpu(graph, open_gpu()), steps), logits_of(cpu_runner(graph), steps))


@pytest.mark.parametrize("disabled", [(), TENSOR_CORES], ids=["tensor", "plain"])
@pytest.mark.parametrize(
    ("dim", "with_mla", "kv_dtype", "bound"), [(40, False, "f16", 2**-9), (40, True, "int8", 2**-7)]
)
def test_sparse_attention_equals_the_cpus(dim, with_mla, kv_dtype, bound, disabled, open_gpu):
    graph = sparse_model(dim, with_mla).with_kv_dtype(kv_dtype)
    steps = steps_of({0: 70, 1: 3}, {0: 1, 1: 1, 2: 1}, {0: 3}, vocabulary=VOCABULARY)
    runner = on_gpu(graph, gpu := open_gpu(disabled))
    log = launches_of(gpu)
    assert errors_by_row(logits_of(runner, steps), logits_of(cpu_runner(graph), steps)).max() < bound
    assert any(kernel.startswith("sparse_attention") for kernel, *_ in log) == (not disabled)


def test_entries_that_span_pages(open_gpu):
    graph = indexed(lambda g, q, k, _: g.sparse_attention(q, k, None, 12, 0.1, None, 5, g.compress(k, 48, k), 48))
    steps = steps_of({0: 95}, {0: 1}, {0: 50, 1: 49}, {0: 1, 1: 1})
    actual = logits_of(on_gpu(graph, open_gpu(TENSOR_CORES)), steps)
    assert errors_by_row(actual, logits_of(cpu_runner(graph), steps)).max() < 2**-10


@pytest.mark.parametrize("disabled", [(), TENSOR_CORES], ids=["tensor", "plain"])
@pytest.mark.parametrize("damaged", range(3), ids=["queries", "keys", "weights"])
def test_a_nan_in_an_indexer_fails_its_sequence_alone(damaged, disabled, open_gpu):
    def body(graph, *three):
        x = graph.embed(MemoryWeight.of("x", np.random.default_rng(0).normal(size=(275, 8))))
        return graph.sparse_attention(x, x, x, 8, 0.2, graph.indexer(*three, 4))

    chunks = SequenceChunk(range(30, 40), 0, [0], [None], 0), SequenceChunk(range(10), 0, [2], [None], 1)
    result = on_gpu(indexed(body, damaged), open_gpu(disabled)).run(Step.of(chunks))
    assert np.isfinite(result.logits).all(1).tolist() == [False, True]
    assert result.faults.keys() == {0}
