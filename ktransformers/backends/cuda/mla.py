"""MLA. A few tokens attend to the latents themselves. A prompt expands them, which is under a third of the work."""

from collections.abc import Iterator
from typing import Any

from ktransformers.backends.cpu.extension import core
from ktransformers.backends.cuda import kernels
from ktransformers.backends.cuda.attention import NormedHeads, attend, queries_of, write_heads
from ktransformers.backends.cuda.batch import Batch, Span, Views, view_if_any
from ktransformers.backends.cuda.caches import Caches
from ktransformers.backends.cuda.device import EXPANDED_MLA
from ktransformers.backends.cuda.kernels import View
from ktransformers.backends.cuda.matmul import Matmuls
from ktransformers.backends.cuda.schedule import Schedule
from ktransformers.backends.cuda.weights import Matrix, WeightStore
from ktransformers.backends.cuda.workspace import ABSORBED_TOKENS, EXPANDED_KEYS
from ktransformers.graph import ops
from ktransformers.quant_types import PANEL_ROWS


class Mla:
    def __init__(self, op: ops.Mla, schedule: Schedule, store: WeightStore, matmuls: Matmuls, caches: Caches) -> None:
        self._op, self._matmuls, self._normed = op, matmuls, NormedHeads(op, schedule, store)
        (self._heads, self._rank, self._nope_dim), self._value_dim = op.w_uk.shape, op.w_uv.shape[1]
        self._latents, self._rope_keys = caches.paged(op.outputs, op.kv_dtype, 1, self._rank, op.rope_dim)
        owners = {0: (op.w_uk, op.w_uv), **{own.adapter: (own.w_uk, own.w_uv) for own in op.adapted}}
        # By adapter: w_uk and w_uv.
        self._matrices = {number: [store.matrices[weight.name] for weight in pair] for number, pair in owners.items()}
        self._may_expand = store.device.is_enabled(EXPANDED_MLA) and self._nope_dim % 8 == self._value_dim % 8 == 0

    def __call__(self, batch: Batch, views: Views) -> None:
        op, normed, rope_dim = self._op, self._normed, self._heads * self._op.rope_dim
        rope_queries = View.of(batch.temporary(4 * batch.tokens * rope_dim), rope_dim)
        parts = [normed(views, op.latents, self._rank, cache=self._latents)]
        if op.rope_queries and op.rope_keys:
            parts.append(normed(views, op.rope_queries, op.rope_dim, rotates=True, y=rope_queries.data))
            parts.append(normed(views, op.rope_keys, op.rope_dim, rotates=True, cache=self._rope_keys))
        write_heads(batch, *parts, rope=op.rope)
        for span in batch.spans:
            selection = View() if self._is_dense(batch, span) else view_if_any(views, op.selection)
            expands = self._may_expand and span.tokens >= core.MIN_EXPANDED_TOKENS and not selection.dim
            for part in _parts_of(span, span.tokens if expands else ABSORBED_TOKENS):
                own = [
                    view.from_row(part.first_token) for view in (views[op.queries], rope_queries, views[op.outputs[0]])
                ]
                with batch.temporaries():
                    if expands:
                        self._expanded(batch, part, *own)
                    else:
                        self._absorbed(batch, part, selection.from_row(part.first_token), *own)

    def _is_dense(self, batch: Batch, span: Span) -> bool:
        """Whether a selection is known to hold every token."""
        end, selection = span.first_token + span.tokens * span.sequences, self._op.selection
        return bool(batch.step and selection and batch.step.positions[span.first_token : end].max() + 1 < selection.dim)

    def _absorbed(self, batch: Batch, span: Span, selection: View, queries: View, rope_queries: View, y: View) -> None:
        rows, dim = span.tokens * span.sequences, self._op.absorbed_dim
        absorbed, mixed = (View.of(batch.temporary(4 * rows * dim), dim) for _ in range(2))

        def by_head(which: int, x: View, y: View) -> None:
            # An adapter's matrices overwrite the rows of its own tokens.
            for adapter, pair in self._matrices.items():
                if adapter == 0 or batch.may_have(adapter):
                    matrix, adapters = pair[which], adapter and batch.at["adapters"] + 4 * span.first_token
                    parts = [matrix.part(y.address, y.dim)]
                    self._matmuls.dense(
                        batch, x, rows, matrix.columns, parts, self._heads, adapters=adapters, adapter=adapter
                    )

        by_head(0, queries, absorbed)
        arguments = self._arguments(queries_of(absorbed, self._rank), rope_queries, self._latents, self._latents, mixed)
        arguments.group, arguments.selection, arguments.is_sparse = self._heads, selection, selection.dim > 0
        attend(batch, arguments, span)
        by_head(1, mixed, y)

    def _expanded(self, batch: Batch, span: Span, queries: View, rope_queries: View, y: View) -> None:
        """For one sequence. Its keys and values are made a run at a time, and the softmax goes on from run to run."""
        assert batch.step
        step, device, heads, rank = batch.step, batch.device, self._heads, self._rank
        sequence = int(step.offsets.searchsorted(span.first_token))
        w_uk, w_uv = self._matrices.get(int(step.adapters[sequence]), self._matrices[0])
        w_k, log_sums = self._transposed(batch, w_uk), batch.temporary(4 * span.tokens * heads)
        latents = View.of(batch.temporary(4 * EXPANDED_KEYS * rank), rank)
        keys, values = (batch.temporary(2 * EXPANDED_KEYS * heads * matrix.rows) for matrix in (w_k, w_uv))
        parts = w_k.part(keys, heads * w_k.rows), w_uv.part(values, heads * w_uv.rows)
        pages = batch.at["pages"] + 4 * int(step.page_offsets[sequence])
        end = int(step.positions[span.first_token]) + span.tokens
        for first in range(0, end, EXPANDED_KEYS):
            count = min(EXPANDED_KEYS, end - first)
            device.launch(
                "read_cache", (count,), (64,), kernels.ReadCache(self._latents, pages, latents.data, first, rank)
            )
            self._matmuls.dense(batch, latents, count, rank, parts, heads, half_output=True)
            caches = (kernels.Cache(part.y, 0, heads, part.rows, first, 1) for part in parts)
            arguments = self._arguments(
                queries_of(queries, self._nope_dim), rope_queries, next(caches), next(caches), y
            )
            arguments.log_sums, arguments.first_key, arguments.end_key = log_sums, first, first + count
            attend(batch, arguments, span)

    def _transposed(self, batch: Batch, w_uk: Matrix) -> Matrix:
        """w_uk takes a query to the latent, and this takes a latent to a key. Keeping it would cost 1 GB in R1."""
        w_k = Matrix(0, "F16", w_uk.columns, w_uk.rows)
        w_k = w_k._replace(address=batch.temporary(self._heads * w_k.size))
        floats = batch.temporary(4 * self._heads * w_uk.rows * w_uk.columns)
        self._matmuls.unpack_rows(w_uk, floats, (w_uk.panels, self._heads))
        arguments = kernels.TransposeToPanels(floats, w_k.address, w_k.rows, w_k.columns)
        batch.device.launch("transpose_to_panels", (w_k.panels, self._heads), (PANEL_ROWS, 16), arguments)
        return w_k

    def _arguments(self, queries: Any, rope_queries: View, keys: Any, values: Any, y: View) -> Any:
        inputs = queries, queries_of(rope_queries, self._op.rope_dim), keys, self._rope_keys, values
        shape = {"heads": self._heads, "group": 1, "value_dim": y.dim // self._heads}
        return kernels.Attention(*inputs, y=y.address, scale=self._op.scale, **shape)


def _parts_of(span: Span, limit: int) -> Iterator[Span]:
    """Of at most `limit` tokens each."""
    together = max(1, limit // span.tokens)
    for sequence in range(0, span.sequences, together):
        for token in range(0, span.tokens, limit):
            first = span.first_token + sequence * span.tokens + token
            yield Span(first, min(limit, span.tokens - token), min(together, span.sequences - sequence))
