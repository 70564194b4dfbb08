"""Adds LoRA adapters to any family's graph."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.gguf.conversion import USE_SAFETENSORS, has_rearranged_linear_attention, original_rows
from ktransformers.checkpoint.lora.adapter import MERGE_IT, Adapter, Factors
from ktransformers.checkpoint.name_table import gate_and_up, our_name
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import plus
from ktransformers.errors import ModelError
from ktransformers.graph import ops
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.models.adapter_checks import check_identity, for_another


def with_adapters(graph: ops.Graph, checkpoint: Checkpoint, model: str, adapters: Sequence[Adapter]) -> ops.Graph:
    """They get the numbers from 1, in this order. `model` is the checkpoint's name."""
    main = graph.main.ops  # an MTP layer only guesses, so it stays as it is
    shapes = {name: shape for op in main for name, shape in _adaptable(op).items()}
    by_weight: dict[str, list[tuple[int, Factors]]] = defaultdict(list)
    for number, adapter in enumerate(adapters, 1):
        for module, whole in adapter.modules.items():
            parts = gate_and_up(ours := our_name(f"{module}.weight")) or [ours]
            for part, up in zip(parts, np.array_split(whole.up, len(parts)), strict=True):
                name = _weight_of(module, part, Factors(whole.down, up), adapter, checkpoint, model, shapes)
                rows = original_rows(checkpoint, name, len(up))
                by_weight[name].append((number, Factors(whole.down, up if rows is None else up[rows])))
        check_identity(adapter, checkpoint, model)

    def loras(name: str) -> tuple[ops.Lora, ...]:
        return tuple(
            ops.Lora(n, MemoryWeight.of(f"{name} (down {n})", down), MemoryWeight.of(f"{name} (up {n})", up))
            for n, (down, up) in by_weight[name]
        )

    def adapted(op: ops.Op) -> ops.Op:
        if isinstance(op, ops.Linear):
            return replace(op, projections=tuple(replace(p, loras=loras(p.weight.name)) for p in op.projections))
        if isinstance(op, ops.Mla):
            return replace(op, adapted=tuple(_merged(op, *own) for name in _adaptable(op) for own in by_weight[name]))
        return op

    return graph.with_ops((*map(adapted, main), *graph.ops[len(main) :])) if adapters else graph


def _adaptable(op: ops.Op) -> dict[str, tuple[int, ...]]:
    if isinstance(op, ops.Mla):
        return {f"blk.{op.layer}.attn_kv_b.weight": (op.queries.dim + op.outputs[0].dim, op.latents.dim)}
    return {weight.name: weight.shape for weight in op.matrices} if isinstance(op, ops.Linear) else {}


def _weight_of(
    module: str,
    name: str,
    factors: Factors,
    adapter: Adapter,
    checkpoint: Checkpoint,
    model: str,
    shapes: dict[str, tuple[int, ...]],
) -> str:
    down, up = factors
    if name == "output.weight" and name not in shapes:
        name = "token_embd.weight"  # of a tied head
    is_fused = name not in shapes and re.sub(r"attn_[qkv]\.", "attn_qkv.", name) in shapes
    if is_fused or (".linear_attn." in module and has_rearranged_linear_attention(checkpoint)):
        raise ModelError(f"{adapter} changes {module}, which this GGUF has rearranged. {USE_SAFETENSORS}")
    if name == f"{module}.weight" or module == "model.embed_tokens":  # the first has no name of ours
        raise ModelError(
            f"{adapter} changes {module:.200}, which is no linear layer that transformers' text models have. If a "
            f"trainer has put a prefix before the names, rename the tensors. Otherwise: {MERGE_IT}"
        )
    if name not in shapes:
        raise for_another(adapter, model, f"this one has no {module:.200}")
    if (theirs := [len(up), down.shape[1]]) != (ours := list(shapes[name])):
        raise for_another(adapter, model, f"{module} has the shape {theirs} there and {ours} here")
    return name


def _merged(op: ops.Mla, number: int, factors: Factors) -> ops.MlaMatrices:
    """Both forms of MLA need whole matrices for each head."""
    heads, _, nope_dim = op.w_uk.shape
    up = factors.up.reshape(heads, -1, len(factors.down))
    w_uk, w_uv = (cast(Tensor, weight) for weight in op.matrices)
    return ops.MlaMatrices(
        number,
        plus(w_uk, f"{w_uk.name} (adapter {number})", lambda head: (up[head, :nope_dim] @ factors.down).T),
        plus(w_uv, f"{w_uv.name} (adapter {number})", lambda head: up[head, nope_dim:] @ factors.down),
    )
