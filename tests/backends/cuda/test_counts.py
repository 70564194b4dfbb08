"""What a decode step of a published model launches. The shapes are real, and no weight is made or read."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest

from ktransformers.backends.cpu import arena, chunks
from ktransformers.backends.cuda.device import Device, cuda
from ktransformers.backends.cuda.weights import WeightStore
from ktransformers.quant_types import Rows
from support.commands import kt
from support.hybrid import hybrid, launches_of
from support.invented import PUBLISHED, invent, q4_k_m


def layer_and_nodes(name, resident, monkeypatch):
    """The launches of one routed layer in the graph of a single token, and the nodes that such a layer adds to it."""

    def place(store, packings, advance):
        store.matrices |= {packing.weight.name: store.matrix_at(0, packing) for packing in packings}

    monkeypatch.setattr(WeightStore, "load", place)
    monkeypatch.setattr(chunks.Chunk, "read", lambda _: Rows(np.empty((0, 0), np.uint8)))
    monkeypatch.setattr(arena.core.Matrix, "fill", lambda *_: None)
    monkeypatch.setattr(chunks, "_THREAD_BYTES", math.inf)
    monkeypatch.setattr(arena.core.Region, "commit", lambda *_: None)
    found = []
    for layers in (2, 3):
        graph = invent(PUBLISHED[name] | {"num_hidden_layers": layers, "first_k_dense_replace": 0}, q4_k_m(layers))
        log = launches_of(gpu := Device(0))
        found.append(hybrid(graph, [gpu], experts=resident, step_tokens=512).stages[0].graphs[1].nodes)
    nodes = found[1] - found[0]
    return log[:nodes], nodes


@pytest.mark.parametrize("resident", [0, 9, 999], ids=["in RAM", "some in VRAM", "all in VRAM"])
@pytest.mark.parametrize(("name", "limit"), [("Qwen3-30B", 14), ("R1", 22)])
def test_a_layer_has_few_nodes_and_each_matmul_many_blocks(name, limit, resident, stand_in, monkeypatch):
    layer, nodes = layer_and_nodes(name, resident, monkeypatch)
    print(nodes, [(kernel, math.prod(grid)) for kernel, grid, _ in layer])
    # Every node is one of our kernels, so none is a host callback.
    assert (layer[0][0], layer[-1][0]) == ("rms_norm", "sum_experts")
    assert nodes <= limit
    assert min(math.prod(grid) for kernel, grid, _ in layer if kernel == "matvec") >= 128


def test_the_back_end_needs_neither_torch_nor_cudart():
    code = "import sys, ktransformers.backends.cuda.runner; print('torch' in sys.modules, *open('/proc/self/maps'))"
    printed = kt("-c", code, program=[sys.executable]).stdout
    assert printed.startswith("False")
    assert "libcuda" not in printed
    assert b"cudaGetErrorString" not in Path(cuda.__file__).read_bytes()
