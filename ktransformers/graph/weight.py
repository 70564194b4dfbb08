"""What a graph knows of a weight: enough to plan without reading it."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Weight(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str:
        """GGML's name for the element type, such as BF16 or Q4_K."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(length,), (rows, columns) or (experts, rows, columns)."""

    @property
    def row_bytes(self) -> int: ...

    def read_rows(self, expert: int, first_row: int, out: NDArray[np.uint8]) -> None:
        """Fill `out` with consecutive rows, as they are stored."""

    def floats(self) -> NDArray[np.float32]:
        """All of a small weight, such as a norm or a bias."""
