"""Sparse attention: pooling tokens into entries, selecting the best entries, and attending to those.

An entry stands for `ratio` consecutive tokens. Its row is that of the last of them, and a token sees the entries
that end at or before it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ktransformers.graph.ops.attention import kv_bytes
from ktransformers.graph.ops.base import BaseOp, Value
from ktransformers.graph.weight import Weight

Selects = Literal["entries", "tokens", "blocks"]


@dataclass(frozen=True, eq=False)
class Compress(BaseOp):
    """Each column's mean over an entry's tokens, weighted by softmax(logits + bias[the token's place in the entry]).

    If it `overlaps`, x is twice as wide as the result. The first half of a row then counts toward the next entry.
    """

    x: Value
    logits: Value | None
    bias: Weight | None
    ratio: int
    overlaps: bool

    @property
    def state_bytes_per_sequence(self) -> int:
        return 24 * self.outputs[0].dim  # two online softmaxes


@dataclass(frozen=True, eq=False)
class Indexer(BaseOp):
    """Scores each entry by sum(weights[h] * relu(queries[h] @ key)) over the heads, and selects the top_k.

    The result is a count, and then that many numbers in ascending order. They name the best entries, or their tokens
    together with those that are in no entry yet, or the best blocks of entries. A block has its best entry's score, and
    the newest is always selected.
    """

    queries: Value
    keys: Value
    weights: Value | None
    ratio: int
    top_k: int
    selects: Selects
    block_size: int
    candidates: Value | None  # a selection of blocks, outside which no entry is selected

    @property
    def heads(self) -> int:
        return self.queries.dim // self.keys.dim

    @property
    def caches(self) -> Mapping[object, int]:
        return {("index", self.keys): -(-2 * self.keys.dim // self.ratio)}


@dataclass(frozen=True, eq=False)
class SparseAttention(BaseOp):
    """softmax(scale * q @ k.T) @ v over the selected tokens. With no values, the keys are the values too.

    With `compressed`, a token instead sees a window of tokens, and also the selected entries or else all of them.
    """

    queries: Value
    keys: Value
    values: Value | None
    head_dim: int
    scale: float
    selection: Value | None
    window: int | None
    compressed: Value | None
    ratio: int
    sinks: Weight | None
    kv_dtype: str = "f16"  # compressed entries are always float16

    @property
    def caches(self) -> Mapping[object, int]:
        heads = self.keys.dim // self.head_dim * (2 if self.values else 1)
        caches: dict[object, int] = {
            (self.keys, self.values, self.window): heads * kv_bytes(self.head_dim, self.kv_dtype)
        }
        if self.compressed:  # a page has room for at least one entry
            caches["compressed", self.compressed] = -(-2 * self.compressed.dim * -(-32 // self.ratio) // 32)
        return caches

    @property
    def window_cache(self) -> object:
        return next(iter(self.caches)) if self.window and (self.compressed or not self.selection) else None
