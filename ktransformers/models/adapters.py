"""Adds LoRA adapters to any family's graph."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from ktransformers.checkpoint.adapter import CONFIG_FILE, MARK_FILE, MERGE_IT, Adapter, Factors
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.conversion import USE_SAFETENSORS, has_rearranged_linear_attention, original_rows
from ktransformers.checkpoint.mark import bears
from ktransformers.checkpoint.names import our_name
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import plus
from ktransformers.errors import ModelError
from ktransformers.graph import ops
from ktransformers.graph.memory_weight import MemoryWeight

_HUB_ID = re.compile(r"\w[\w.-]*/(\w[\w.-]*)(:.+)?")
# What the names of one model's copies differ by.
_PACKAGING = re.compile(r"gguf|bnb|unsloth|meta|hf|awq|gptq|(mx|nv)?fp\d+|bf16|int\d|\dbit|dynamic|w\da\d+")


def with_adapters(graph: ops.Graph, checkpoint: Checkpoint, model: str, adapters: Sequence[Adapter]) -> ops.Graph:
    """They get the numbers from 1, in this order. `model` is the checkpoint's name."""
    shapes = {name: shape for op in graph.ops for name, shape in _adaptable(op).items()}
    by_weight: dict[str, list[tuple[int, Factors]]] = defaultdict(list)
    for number, adapter in enumerate(adapters, 1):
        for module, (down, up) in adapter.modules.items():
            name = _weight_of(module, adapter, checkpoint, model, shapes)
            rows = original_rows(checkpoint, name, len(up))
            by_weight[name].append((number, Factors(down, up if rows is None else up[rows])))
        _check_identity(adapter, checkpoint, model)

    def updates(name: str) -> tuple[ops.Update, ...]:
        return tuple(
            ops.Update(n, MemoryWeight.of(f"{name} (down {n})", down), MemoryWeight.of(f"{name} (up {n})", up))
            for n, (down, up) in by_weight[name]
        )

    def adapted(op: ops.Op) -> ops.Op:
        if isinstance(op, ops.Linear):
            return replace(op, projections=tuple(replace(p, updates=updates(p.weight.name)) for p in op.projections))
        if isinstance(op, ops.LatentAttention):
            return replace(op, adapted=tuple(_merged(op, *own) for name in _adaptable(op) for own in by_weight[name]))
        return op

    return ops.Graph(tuple(map(adapted, graph.ops)), graph.logits) if adapters else graph


def _adaptable(op: ops.Op) -> dict[str, tuple[int, ...]]:
    if isinstance(op, ops.LatentAttention):
        return {f"blk.{op.layer}.attn_kv_b.weight": (op.queries.width + op.outputs[0].width, op.latents.width)}
    return {weight.name: weight.shape for weight in op.matrices} if isinstance(op, ops.Linear) else {}


def _weight_of(
    module: str, adapter: Adapter, checkpoint: Checkpoint, model: str, shapes: dict[str, tuple[int, ...]]
) -> str:
    name, (down, up) = our_name(f"{module}.weight"), adapter.modules[module]
    if name == "output.weight" and name not in shapes:
        name = "token_embd.weight"  # of a tied head
    is_fused = name not in shapes and re.sub(r"attn_[qkv]\.", "attn_qkv.", name) in shapes
    if is_fused or (".linear_attn." in module and has_rearranged_linear_attention(checkpoint)):
        raise ModelError(f"{adapter} changes {module}, which this GGUF has rearranged. {USE_SAFETENSORS}")
    if not re.search(r"layers\.\d+\.|lm_head", module):
        raise ModelError(f"{adapter} changes {module:.200}, which is no linear layer of the text model. {MERGE_IT}")
    if name not in shapes:
        raise _for_another(adapter, model, f"this one has no {module:.200}")
    if (theirs := [len(up), down.shape[1]]) != (ours := list(shapes[name])):
        raise _for_another(adapter, model, f"{module} has the shape {theirs} there and {ours} here")
    return name


def _check_identity(adapter: Adapter, checkpoint: Checkpoint, model: str) -> None:
    if adapter.mark:
        if not bears(checkpoint, adapter.mark):
            anyway = f"To use it here all the same, delete its {MARK_FILE}."
            raise _for_another(adapter, model, "their weights differ", anyway)
        return
    # A file's name says too little.
    names = [_HUB_ID.fullmatch(name) for name in (adapter.base or "", model)]
    words = [{w for w in re.split(r"[-_]", name[1].lower()) if not _PACKAGING.fullmatch(w)} for name in names if name]
    if len(words) == 2 and words[0] != words[1]:
        anyway = f"If they are one model, correct base_model_name_or_path in its {CONFIG_FILE}."
        raise _for_another(adapter, model, "their names differ", anyway)


def _for_another(adapter: Adapter, model: str, evidence: str, anyway: str = "") -> ModelError:
    base = f"{adapter.base:.200}" if adapter.base else "another model"
    return ModelError(
        f"{adapter} was made for {base}, and not for {model}: {evidence}. Serve it with its own model. {anyway}".strip()
    )


def _merged(op: ops.LatentAttention, number: int, factors: Factors) -> ops.LatentMatrices:
    """Both forms of latent attention need whole matrices for each head."""
    heads, _, plain = op.to_latent.shape
    up = factors.up.reshape(heads, -1, len(factors.down))
    to_latent, to_values = (cast(Tensor, weight) for weight in op.matrices)
    return ops.LatentMatrices(
        number,
        plus(to_latent, f"{to_latent.name} (adapter {number})", lambda head: (up[head, :plain] @ factors.down).T),
        plus(to_values, f"{to_values.name} (adapter {number})", lambda head: up[head, plain:] @ factors.down),
    )
