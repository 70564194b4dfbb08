"""One MoE layer of DeepSeek-V3 at its true size: 256 experts of 7168 x 2048, in a file of over 4 GiB."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import torch
import transformers

from ktransformers.graph.memory_weight import MemoryWeight
from support.convert import Type, write_gguf
from support.tiny import errors_by_token, save_tiny
from support.weights import staged_memory

EXPERTS, HIDDEN, WIDTH, TOKENS = 256, 7168, 2048, list(range(2, 14))
SHAPES = {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
LAYER = {"num_hidden_layers": 1, "first_k_dense_replace": 0, "hidden_size": HIDDEN}
ROUTING = {"n_routed_experts": EXPERTS, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8}
RUN = """
import json, re, sys
from ktransformers import LLM
with LLM(sys.argv[1]) as llm:
    peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
    print(json.dumps([1024 * int(peak), llm.logits(json.loads(sys.argv[2])).tolist()]))
"""


def first_expert(shape, random):
    blocks = MemoryWeight.random("w", "Q4_K", shape, random).stored.reshape(shape[0], -1, 144)
    blocks[..., :4].view(np.float16)[:] *= shape[1] ** -0.5
    return blocks.reshape(shape[0], -1)


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    # Expert e is the first with its rows moved by e: quick to make, and an offset that wraps around shows.
    first = {part: first_expert(shape, random) for part, shape in SHAPES.items()}
    # transformers holds the shared expert at full size, and the routed ones only as narrow placeholders.
    folder = save_tiny(
        root / "model", "deepseek_v3", **LAYER, **ROUTING, moe_intermediate_size=1, n_shared_experts=WIDTH
    )

    def add_experts(writer):
        writer.add_expert_feed_forward_length(WIDTH)
        writer.add_expert_shared_count(1)
        for part, rows in first.items():
            stack = np.stack([np.roll(rows, number, axis=0) for number in range(EXPERTS)])
            writer.add_tensor(f"blk.0.ffn_{part}_exps.weight", stack, raw_dtype=Type.Q4_K)

    def without_experts(tensors):
        return {name: tensor for name, tensor in tensors.items() if "_exps" not in name}

    path = write_gguf(folder, root / "layer.gguf", change=without_experts, edit=add_experts)
    gate, up, down = (torch.from_numpy(gguf.quants.dequantize(rows, Type.Q4_K)) for rows in first.values())
    used = set()

    def routed(x, chosen, weights):
        used.update(chosen.flatten().tolist())
        total = torch.zeros_like(x)
        for token, slot in np.ndindex(*chosen.shape):
            number = int(chosen[token, slot])
            hidden = (torch.nn.functional.silu(gate @ x[token]) * (up @ x[token])).roll(number)
            total[token] += weights[token, slot] * (down @ hidden).roll(number)
        return total

    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.model.layers[0].mlp.experts.forward = routed
    with torch.no_grad():
        expected = model(torch.tensor([TOKENS])).logits[0].numpy()
    assert path.stat().st_size > 2**32
    assert max(used) > 200  # the last of the three tensors passes 4 GiB in its first experts
    yield SimpleNamespace(path=path, expected=expected)
    path.unlink()


@pytest.mark.parametrize("available", [None, 2 * 10**9], ids=["loaded", "mapped"])
def test_the_logits_and_the_peak_of_loading(layer, available, tmp_path):
    environment = os.environ | ({"KT_TEST_ROOT": str(staged_memory(tmp_path, available))} if available else {})
    command = [sys.executable, "-c", RUN, layer.path, json.dumps(TOKENS)]
    peak, logits = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, env=environment, cwd=tmp_path, check=True).stdout
    )
    size, errors = layer.path.stat().st_size, errors_by_token(np.array(logits), layer.expected)
    print(f"\n{size / 1e9:.2f} GB of weights, a peak of {peak / size:.3f} times that, errors up to {errors.max():.4f}")
    assert peak < (available or 1.1 * size)
    # The experts meet int8 activations twice, and each rounding is about 1% of a vector's length.
    assert errors.max() < 0.03
