"""Renames transformers' tensors to GGUF's names, which are the ones that the families use."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ktransformers.checkpoint.tensor import Tensor

_GLOBAL = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_IN_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "block_sparse_moe.router.layer": "ffn_gate_inp",
    "block_sparse_moe.output_linear": "ffn_down_exps",
}
_FUSED_GATE_AND_UP = "block_sparse_moe.input_linear"
_LAYER = re.compile(r"model\.layers\.(\d+)\.(.+)")


def with_gguf_names(tensor: Tensor) -> Iterator[Tensor]:
    """None, one or two tensors. A name that is not known stays, and is reported when no family takes it."""
    module, _, kind = tensor.name.rpartition(".")
    layer = _LAYER.fullmatch(module)
    if kind == "inv_freq":  # old checkpoints saved this table, which follows from the config
        return
    if module in _GLOBAL:
        yield replace(tensor, name=f"{_GLOBAL[module]}.{kind}")
    elif layer and layer[2] in _IN_LAYER:
        yield replace(tensor, name=f"blk.{layer[1]}.{_IN_LAYER[layer[2]]}.{kind}")
    elif layer and layer[2] == _FUSED_GATE_AND_UP and len(tensor.shape) == 3 and all(tensor.shape):
        yield _half(tensor, f"blk.{layer[1]}.ffn_gate_exps.{kind}", 0)
        yield _half(tensor, f"blk.{layer[1]}.ffn_up_exps.{kind}", 1)
    else:
        yield tensor


def _half(tensor: Tensor, name: str, which: int) -> Tensor:
    experts, rows, columns = tensor.shape
    extents = tuple(tensor.extent_of(expert, which * rows // 2) for expert in range(experts))
    return Tensor(name, tensor.type, (experts, rows // 2, columns), extents)
