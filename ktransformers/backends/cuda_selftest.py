"""Compares the CUDA kernels with float64, on a GPU."""

import importlib

import gguf
import numpy as np

# Rows that do not fill a thread block, and widths below, at and beyond one turn of a warp.
SHAPES = ((1, 32), (7, 96), (64, 256), (257, 1056), (5, 7168))
_Q8_0 = gguf.GGMLQuantizationType.Q8_0


def probe(device: int) -> str | None:
    """A shape whose results differ, or None."""
    cuda, random = importlib.import_module("ktransformers._cuda"), np.random.default_rng(0)
    for rows, columns in SHAPES:
        stored = gguf.quants.quantize(random.normal(size=(rows, columns)).astype(np.float32), _Q8_0)
        x, y = random.normal(size=columns).astype(np.float32), np.full(rows, np.nan, np.float32)
        cuda.multiply_q8_0(device, stored, x, y)
        terms = gguf.quants.dequantize(stored, _Q8_0).astype(np.float64) * x
        # A term is rounded at most 16 times within its block and the warp's sum, and once in each turn of the loop.
        bound = (16 + columns / 256) * np.finfo(np.float32).eps * np.abs(terms).sum(1)
        if not (np.abs(y - terms.sum(1)) <= bound).all():
            return f"{rows} x {columns} Q8_0"
    return None
