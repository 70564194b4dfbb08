"""Layers of a published model's shape with random weights, as a GGUF."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, cast

import gguf
import numpy as np
from numpy.typing import NDArray

from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.quant_types import GGML_TYPES, block_of

HIDDEN, VOCABULARY = 2048, 4096
_LATENT, _ROPE = 512, 64  # MLA's dims
_TYPE_NUMBERS = {name: number for number, name in GGML_TYPES.items()}

_Tensors = Mapping[str, tuple[int, ...] | NDArray[np.float64]]  # a random matrix's shape, or a tensor's values


class DeepSeekShape(NamedTuple):
    hidden_size: int
    heads: int
    query_rank: int
    intermediate_size: int
    experts: int
    top_k: int
    shared: int


class QwenShape(NamedTuple):
    hidden_size: int
    intermediate_size: int
    linear_value_heads: int
    heads: int
    kv_heads: int


QWEN3_5_SMALL, QWEN3_5_27B = QwenShape(1024, 3584, 16, 8, 2), QwenShape(5120, 17408, 48, 24, 4)
# ik_llama.cpp takes one matrix for the queries only from a model of 27 layers. Two of this rank are as large.
DEEPSEEK_V2_LITE = DeepSeekShape(HIDDEN, 16, 1280, 1408, 64, 6, 2)
DEEPSEEK_V3 = DeepSeekShape(7168, 128, 1536, 2048, 256, 8, 1)
GLM_5 = DeepSeekShape(6144, 64, 2048, 2048, 256, 8, 1)


def write_qwen3(path: Path, type: str, layers: int) -> None:
    """Qwen3-30B-A3B."""
    model = _Model(path, "qwen3moe", type, layers)
    model.write(range(layers), _gqa(model, heads=32, kv_heads=4, head=128), _experts(model, 128, 8, 768))


def write_qwen3_5(path: Path, type: str, layers: int, shape: QwenShape = QWEN3_5_SMALL) -> None:
    """Three layers in four have linear attention."""
    (hidden, intermediate_size, heads, query_heads, kv_heads), key_heads, head = shape, 16, 128
    model, inner = _Model(path, "qwen35", type, layers, hidden, ffn_norm="post_attention_norm"), heads * head
    model.add_keys({"feed_forward_length": intermediate_size, "full_attention_interval": 4, "rope.dimension_count": 64})
    model.add_keys({"ssm.conv_kernel": 4, "ssm.state_size": head, "ssm.inner_size": inner})
    model.add_keys({"ssm.group_count": key_heads, "ssm.time_step_rank": heads})
    model.writer.add_rope_dimension_sections([11, 11, 10, 0])
    mlp, channels = _mlp("", intermediate_size, hidden), inner + 2 * key_heads * head
    linear: _Tensors = {
        "attn_qkv": (channels, hidden),
        "attn_gate": (inner, hidden),
        "ssm_beta": (heads, hidden),
        "ssm_alpha": (heads, hidden),
        "ssm_out": (hidden, inner),
        "ssm_norm.weight": np.ones(head),
        "ssm_conv1d.weight": np.full((channels, 4), 0.5),
        "ssm_a": np.full(heads, -0.1),
        "ssm_dt.bias": np.zeros(heads),
    }
    model.add_layers((layer for layer in range(layers) if layer % 4 < 3), linear, mlp)
    model.write(range(3, layers, 4), _gqa(model, query_heads, kv_heads, head=256, gated=True), mlp)


def write_deepseek(path: Path, type: str, layers: int, shape: DeepSeekShape = DEEPSEEK_V2_LITE) -> None:
    """Without the first layers, which are dense."""
    model, heads = _Model(path, "deepseek2", type, layers, shape.hidden_size), shape.heads
    model.add_keys({"attention.head_count_kv": heads, "attention.key_length": 192, "attention.value_length": 128})
    model.write(range(layers), *_mla_and_experts(model, shape, 128, 128), {"attn_kv_b": (256 * heads, _LATENT)})


def write_glm5(path: Path, type: str, layers: int, shape: DeepSeekShape = GLM_5) -> None:
    """Without the first layers, which are dense. Each layer has an indexer."""
    (hidden, heads, query_rank, *_), key, value, index_heads, index_head = shape, 192, 256, 32, 128
    model = _Model(path, "glm-dsa", type, layers, hidden)
    lengths = {"key_length": _LATENT + _ROPE, "value_length": _LATENT, "key_length_mla": key + _ROPE}
    indexer = {"indexer.head_count": index_heads, "indexer.key_length": index_head, "indexer.top_k": 2048}
    attention = lengths | indexer | {"value_length_mla": value, "head_count_kv": 1}
    model.add_keys({f"attention.{name}": size for name, size in attention.items()} | {"expert_gating_func": 2})
    own: _Tensors = {
        "attn_k_b": (heads, _LATENT, key),
        "attn_v_b": (heads, value, _LATENT),
        "indexer.attn_q_b": (index_heads * index_head, query_rank),
        "indexer.attn_k": (index_head, hidden),
        "indexer.proj": (index_heads, hidden),
        "indexer.k_norm.weight": np.ones(index_head),
        "indexer.k_norm.bias": np.zeros(index_head),
        "exp_probs_b.bias": np.zeros(shape.experts),
    }
    model.write(range(layers), *_mla_and_experts(model, shape, key, value), own)


def _gqa(model: "_Model", heads: int, kv_heads: int, head: int, gated: bool = False) -> _Tensors:
    sizes = {"head_count": heads, "head_count_kv": kv_heads, "key_length": head, "value_length": head}
    model.add_keys({f"attention.{name}": size for name, size in sizes.items()})
    return {
        **{f"attn_{part}_norm.weight": np.ones(head) for part in "qk"},
        **{f"attn_{part}": (kv_heads * head, model.hidden) for part in "kv"},
        "attn_q": ((1 + gated) * heads * head, model.hidden),
        "attn_output": (model.hidden, heads * head),
    }


def _mla_and_experts(model: "_Model", shape: DeepSeekShape, key: int, value: int) -> list[_Tensors]:
    hidden, heads, query_rank, intermediate_size, experts, top_k, shared = shape
    model.add_keys({"attention.head_count": heads, "attention.kv_lora_rank": _LATENT, "rope.dimension_count": _ROPE})
    model.add_keys({"attention.q_lora_rank": query_rank, "leading_dense_block_count": 0, "expert_shared_count": shared})
    model.writer.add_expert_weights_scale(1.0)
    mla: _Tensors = {
        "attn_kv_a_norm.weight": np.ones(_LATENT),
        "attn_q_a_norm.weight": np.ones(query_rank),
        "attn_q_a": (query_rank, hidden),
        "attn_q_b": (heads * (key + _ROPE), query_rank),
        "attn_kv_a_mqa": (_LATENT + _ROPE, hidden),
        "attn_output": (hidden, heads * value),
    }
    return [mla, _mlp("_shexp", shared * intermediate_size, hidden), _experts(model, experts, top_k, intermediate_size)]


def _experts(model: "_Model", experts: int, top_k: int, intermediate_size: int) -> _Tensors:
    model.add_keys({"expert_count": experts, "expert_used_count": top_k})
    model.add_keys({"expert_feed_forward_length": intermediate_size, "feed_forward_length": top_k * intermediate_size})
    router = model.random.normal(0, 20, (experts, model.hidden))
    return {"ffn_gate_inp.weight": router, **_mlp("_exps", intermediate_size, model.hidden, experts)}


def _mlp(suffix: str, intermediate_size: int, hidden: int, *stack: int) -> _Tensors:
    inward, outward = (*stack, intermediate_size, hidden), (*stack, hidden, intermediate_size)
    return {f"ffn_gate{suffix}": inward, f"ffn_up{suffix}": inward, f"ffn_down{suffix}": outward}


class _Model:
    def __init__(
        self, path: Path, architecture: str, type: str, layers: int, hidden: int = HIDDEN, ffn_norm: str = "ffn_norm"
    ) -> None:
        self.writer = writer = gguf.GGUFWriter(path, architecture)
        self._type, self.hidden, self.random = type, hidden, np.random.default_rng(0)
        self._norms = {"attn_norm.weight": np.full(hidden, 1e-4), f"{ffn_norm}.weight": np.full(hidden, 1e-3)}
        self.add_keys({"block_count": layers, "context_length": 131072, "embedding_length": hidden})
        writer.add_layer_norm_rms_eps(1e-6)
        letters = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]  # GPT-2's for bytes
        pairs = list(itertools.islice(itertools.product(letters, letters), VOCABULARY - len(letters)))
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(letters + ["".join(pair) for pair in pairs])
        writer.add_token_merges([" ".join(pair) for pair in pairs])
        # The embedding outweighs what the layers add, so each token picks other experts, and none stays in cache.
        writer.add_tensor("token_embd.weight", self.random.normal(size=(VOCABULARY, hidden)).astype(np.float16))
        writer.add_tensor("output_norm.weight", np.ones(hidden, np.float32))
        self._add_matrix("output", VOCABULARY, hidden)

    def add_keys(self, counts: dict[str, int]) -> None:
        for key, count in counts.items():
            self.writer.add_uint32(f"{self.writer.arch}.{key}", count)

    def add_layers(self, layers: Iterable[int], *parts: _Tensors) -> None:
        tensors = {name: tensor for part in (self._norms, *parts) for name, tensor in part.items()}
        for layer, (name, tensor) in itertools.product(layers, tensors.items()):
            if isinstance(tensor, tuple):
                self._add_matrix(f"blk.{layer}.{name}", *tensor)
            else:
                self.writer.add_tensor(f"blk.{layer}.{name}", tensor.astype(np.float32))

    def write(self, layers: Iterable[int], *parts: _Tensors) -> None:
        """Adds the remaining layers, and writes the file."""
        self.add_layers(layers, *parts)
        self.writer.write_header_to_file()
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()

    def _add_matrix(self, name: str, *shape: int) -> None:
        type = "Q5_0" if shape[-1] % block_of(self._type)[0] else self._type  # as llama.cpp falls back from Q4_K
        rms = 1e-3 if name.endswith("_b") else 1  # its input has been normed again
        rows = MemoryWeight.random(name, type, (64, shape[-1]), self.random, rms).stored
        stored = rows[self.random.integers(len(rows), size=shape[:-1])]
        # The writer takes signed bytes as they are, so it needs to know nothing of the type.
        number = cast(gguf.GGMLQuantizationType, _TYPE_NUMBERS[type])
        self.writer.add_tensor(f"{name}.weight", stored.view(np.int8), raw_shape=shape, raw_dtype=number)
