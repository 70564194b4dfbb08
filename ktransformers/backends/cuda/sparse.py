"""Sparse attention, its indexer, and the compression of tokens into entries."""

from ktransformers.backends.cuda import kernels
from ktransformers.backends.cuda.attention import attend, queries_of, write_heads
from ktransformers.backends.cuda.batch import PAGE_TOKENS, Batch, Span, Views, view_if_any
from ktransformers.backends.cuda.caches import Caches
from ktransformers.backends.cuda.device import divide_up
from ktransformers.backends.cuda.weights import WeightStore
from ktransformers.backends.cuda.workspace import INDEX_SCORES, padded
from ktransformers.errors import MachineError
from ktransformers.graph import ops

_SCORING_THREADS, _HEADS_AT_ONCE, _MAX_QUERY_BYTES = 128, 4, 48 << 10
_BLOCKS_PER_MULTIPROCESSOR = 4
_ENTRIES_PER_THREAD = 16  # of the selection, until a block is full


class Compress:
    def __init__(self, op: ops.Compress, store: WeightStore, caches: Caches) -> None:
        self._op, self._bias, self._state = op, store.floats(op.bias), caches.state(op.state_bytes_per_sequence)

    def __call__(self, batch: Batch, views: Views) -> None:
        op, y = self._op, views[self._op.outputs[0]]
        inputs = views[op.x], view_if_any(views, op.logits), batch.of_sequences
        arguments = kernels.Compress(*inputs, self._bias, self._state, y.address, y.dim, op.ratio)
        batch.device.launch("compress", (divide_up(y.dim, 32), 1, batch.sequences), (32,), arguments)


class Indexer:
    def __init__(self, op: ops.Indexer, caches: Caches) -> None:
        (key,), self._op = op.caches, op
        self._writes = key not in caches
        (self._keys,) = caches.paged(key, "f16", 1, op.keys.dim, ratio=op.ratio)
        self._query_bytes = 4 * padded(op.heads, _HEADS_AT_ONCE) * self._keys.dim
        if self._query_bytes > _MAX_QUERY_BYTES:
            raise MachineError(f"A GPU takes no indexer with {op.heads} heads of {op.keys.dim}. Use --device cpu.")

    def __call__(self, batch: Batch, views: Views) -> None:
        """As many tokens at a time as there is room for the scores of."""
        op, device = self._op, batch.device
        if self._writes:
            write_heads(batch, kernels.Heads(views[op.keys], cache=self._keys, dim=op.keys.dim))
        entries = min(INDEX_SCORES, batch.max_pages * PAGE_TOKENS // op.ratio)
        scores, together = batch.temporary(4 * INDEX_SCORES), INDEX_SCORES // entries
        for first in range(0, batch.tokens, together):
            tokens, values = min(together, batch.tokens - first), (op.queries, op.weights, op.candidates, op.outputs[0])
            arguments = kernels.Indexer(
                *(view_if_any(views, value).from_row(first) for value in values),
                self._keys,
                *(batch.at[name] + 4 * first for name in ("positions", "page_offsets")),
                *(
                    batch.at["pages"],
                    scores,
                    entries,
                    op.heads,
                    op.top_k,
                    kernels.SELECTS.index(op.selects),
                    op.block_size,
                ),
            )
            to_fill = divide_up(_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors, tokens)
            grid = min(to_fill, divide_up(entries, _SCORING_THREADS)), tokens
            device.launch("index_scores", grid, (_SCORING_THREADS,), arguments, self._query_bytes)
            threads = min(1024, padded(divide_up(entries, _ENTRIES_PER_THREAD), 32))
            device.launch("index_select", (1, tokens), (threads,), arguments)


class SparseAttention:
    def __init__(self, op: ops.SparseAttention, store: WeightStore, caches: Caches) -> None:
        self._op, self._sinks = op, store.floats(op.sinks)
        (key, *compressed_key), dim, heads = op.caches, op.head_dim, op.keys.dim // op.head_dim
        self._slides = key == op.window_cache
        self._tokens = caches.paged(key, op.kv_dtype, heads, *[dim] * (2 if op.values else 1), slides=self._slides)
        self._written = list(zip(filter(None, (op.keys, op.values)), self._tokens, strict=True))
        self._compressed, self._writes_entries = kernels.Cache(), False
        if op.compressed:
            self._writes_entries = compressed_key[0] not in caches
            (self._compressed,) = caches.paged(compressed_key[0], "f16", heads, dim, ratio=op.ratio)

    def __call__(self, batch: Batch, views: Views) -> None:
        op, dim = self._op, self._op.head_dim
        tokens = (kernels.Heads(views[value], cache=cache, dim=dim) for value, cache in self._written)
        write_heads(batch, *tokens, slides=self._slides)
        if op.compressed and self._writes_entries:
            write_heads(batch, kernels.Heads(views[op.compressed], cache=self._compressed, dim=dim))
        arguments = kernels.Attention(
            queries_of(views[op.queries], dim),
            keys=self._tokens[0],
            values=self._tokens[-1],
            compressed=self._compressed,
            selection=view_if_any(views, op.selection),
            sinks=self._sinks,
            y=views[op.outputs[0]].address,
            heads=op.queries.dim // dim,
            group=op.queries.dim // op.keys.dim,
            value_dim=dim,
            window=op.window or 0,
            is_sparse=True,
            scale=op.scale,
        )
        attend(batch, arguments, Span(0, 1, batch.tokens), self._slides)
