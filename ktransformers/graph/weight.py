"""What a graph knows of a weight: enough to plan without reading it."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ktransformers.stored import Rows


class Weight(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str:
        """GGML's name for the element type, such as BF16 or Q4_K, or one of SCALED_TYPES."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(length,), (rows, columns) or (experts, rows, columns)."""

    @property
    def in_file(self) -> bool:
        """Whether its rows lie in a file as they are. Otherwise they are computed, a whole expert at a time."""

    def rows(self, expert: int, first: int, count: int, mapped: bool = False) -> Rows:
        """Consecutive rows, as a copy or as a view of the mapped file."""

    def floats(self) -> NDArray[np.float32]:
        """All of a small weight, such as a norm or a bias."""
