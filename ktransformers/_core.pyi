from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

COMPILER: str
PAGE_TOKENS: int

def cpu_features() -> list[str]: ...
def kernel_sets() -> dict[str, list[str]]:
    """Each kernel set in this build, slowest first, with the features that this processor lacks for it."""

def kernel_needs() -> dict[str, list[str]]:
    """The same sets, with every feature that each needs."""

def seconds_to_read(pool: Pool, region: Region, /) -> float: ...
def formats() -> dict[str, int]:
    """Each weight format, with the number of columns in one of its blocks."""

def packed_bytes(format: str, experts: int, rows: int, columns: int, /) -> int: ...

class Node:
    def __init__(self, id: int, threads: int, cpus: Sequence[int], /) -> None: ...

class Pool:
    def __init__(self, nodes: Sequence[Node], /) -> None: ...

class Region:
    def __init__(self, size: int, /) -> None: ...
    def interleave(self, pool: Pool, /) -> bool: ...
    def commit(self, pool: Pool, offset: int, size: int, /) -> None: ...

class Matrix:
    def __init__(self, region: Region, offset: int, format: str, experts: int, rows: int, columns: int, /) -> None: ...
    def fill(self, pool: Pool, source: str, expert: int, first_row: int, stored: NDArray[np.uint8], /) -> None: ...

class Rotary:
    def __init__(self, frequencies: Sequence[float], interleaved: bool, /) -> None: ...

class Draw:
    def __init__(
        self,
        temperature: float,
        top_k: int,
        top_p: float,
        min_p: float,
        repetition_penalty: float,
        presence_penalty: float,
        frequency_penalty: float,
        seed: int,
        number: int,
        prompt: Sequence[int],
        generated: Sequence[int],
        /,
    ) -> None: ...

class Plan:
    def __init__(self, pool: Pool, kernels: str, slots: int, /) -> None: ...
    def embed(self, table: Matrix, scale: float, out: int, /) -> None: ...
    def rms_norm(self, x: int, weight: NDArray[np.float32], epsilon: float, out: int, /) -> None: ...
    def linear(
        self,
        x: int,
        projections: Sequence[tuple[Matrix, NDArray[np.float32] | None, int]],
        scale: float,
        residual: int | None,
        /,
    ) -> None: ...
    def glu(self, gate: int, up: int, out: int, /) -> None: ...
    def route(self, logits: int, chosen: int, out: int, /) -> None: ...
    def experts(
        self,
        x: int,
        routing: int,
        gate: Matrix,
        up: Matrix,
        down: Matrix,
        scale: float,
        residual: int | None,
        out: int,
        /,
    ) -> None: ...
    def attention(
        self,
        queries: int,
        keys: int,
        values: int,
        heads: int,
        kv_heads: int,
        head_width: int,
        scale: float,
        rotary: Rotary,
        out: int,
        /,
    ) -> None: ...
    def select_rows(self, x: int, out: int, /) -> None: ...
    def finish(self, result: int, pages: int, /) -> None: ...
    def seconds(self) -> list[float]: ...
    def run(
        self,
        tokens: NDArray[np.int32],
        positions: NDArray[np.int32],
        offsets: NDArray[np.int32],
        pages: NDArray[np.int32],
        page_offsets: NDArray[np.int32],
        output_rows: NDArray[np.int32],
        draws: Sequence[Draw | None],
        logits: NDArray[np.float32],
        /,
    ) -> list[int]: ...
