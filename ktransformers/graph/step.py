"""One forward pass. Decode, chunked prefill and a mix of both are the same call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ktransformers.graph.sampling import Draw

NOT_FINITE = -1


class Piece(NamedTuple):
    """Consecutive tokens of one sequence."""

    tokens: Sequence[int]
    first_position: int
    pages: Sequence[int]  # for every position up to the last
    outputs: Sequence[Draw | None]  # for its last tokens: a draw, or None for the logits themselves


@dataclass(slots=True)
class Step:
    """Flat ragged arrays: sequence s has tokens[offsets[s]:offsets[s + 1]], and likewise pages."""

    tokens: NDArray[np.int32]
    positions: NDArray[np.int32]
    offsets: NDArray[np.int32]
    pages: NDArray[np.int32]
    page_offsets: NDArray[np.int32]
    output_rows: NDArray[np.int32]
    draws: list[Draw | None]  # one for each output row

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> "Step":
        tokens: list[int] = []
        positions: list[int] = []
        pages: list[int] = []
        output_rows: list[int] = []
        draws: list[Draw | None] = []
        offsets, page_offsets = [0], [0]
        for piece in pieces:
            tokens += piece.tokens
            positions += range(piece.first_position, piece.first_position + len(piece.tokens))
            pages += piece.pages
            output_rows += range(len(tokens) - len(piece.outputs), len(tokens))
            draws += piece.outputs
            offsets.append(len(tokens))
            page_offsets.append(len(pages))
        return cls(
            np.array(tokens, np.int32),
            np.array(positions, np.int32),
            np.array(offsets, np.int32),
            np.array(pages, np.int32),
            np.array(page_offsets, np.int32),
            np.array(output_rows, np.int32),
            draws,
        )


class StepResult(NamedTuple):
    tokens: list[int]  # one for each draw: NOT_FINITE where the logits held a NaN or an infinity
    logits: NDArray[np.float32]  # a row for each output without a draw


class Runner(Protocol):
    """All that the engine sees of a back end."""

    @property
    def page_tokens(self) -> int: ...

    @property
    def page_count(self) -> int: ...

    def run(self, step: Step) -> StepResult: ...
