"""A checkpoint's config as a transformers config."""

from typing import Any

import transformers

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.files import read_json
from ktransformers.errors import ModelError
from ktransformers.graph import ops

# transformers loads these with their towers, so an adapter must name its modules as in the whole model.
_WITH_TOWERS = ("gemma4", "gemma4_unified", "glm5_next", "kimi_k25", "minimax_m3_vl", "mistral3")


def hf_config_of(checkpoint: Checkpoint, graph: ops.Graph) -> Any:
    """RoPE and the attention scale are set later, from the graph."""
    family = checkpoint.config.text("model_type")
    family = f"{family}_text" if f"{family}_text" in transformers.CONFIG_MAPPING else family
    if family not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"Training needs a family that transformers has, and its version {transformers.__version__} has no "
            f"{family} models. Upgrade it, or train another model."
        )
    kind, document = transformers.CONFIG_MAPPING[family], {}
    if checkpoint.metadata is None:
        document = read_json(checkpoint.path / "config.json")
        values = (document.get("text_config") or {}) | document
        unwanted = (
            "model_type",
            "quantization_config",
            "auto_map",
            "architectures",
            "text_config",
            "vision_config",
            "audio_config",
        )
        values = {key: value for key, value in values.items() if key not in unwanted}
        values |= _mimo(checkpoint.config) if family == "mimo_v2_flash" else {}
    else:
        known = {*kind.__dataclass_fields__, "head_dim"}  # some models read that though their config lacks it
        values = {key: value for key, value in _from_gguf(checkpoint, graph).items() if key in known}
    tied = {"tie_word_embeddings": graph.head.name != "output.weight"}
    try:
        text = kind(**values | tied | {"output_router_logits": False})
        if (whole := document.get("model_type")) not in _WITH_TOWERS:
            return text
        if whole == "gemma4_unified":
            text = transformers.AutoConfig.for_model(f"{whole}_text", **values | tied)
        return transformers.AutoConfig.for_model(whole, text_config=text, **tied)
    except Exception as error:  # its validators raise many kinds
        raise ModelError(f"transformers refuses {checkpoint.config.source}: {error}. Correct it.") from error


def _mimo(config: Config) -> dict[str, Any]:
    """transformers does not read the publisher's keys for these, and would assume V2-Flash's values."""
    thetas = {"full_attention": config.number("rope_theta"), "sliding_attention": config.number("swa_rope_theta", 1e4)}
    usual = {"rope_type": "default", "partial_rotary_factor": config.number("partial_rotary_factor")}
    if config.text("rope_type", "default") != "default":
        raise config.wrong("rope_type", "default for training")
    ropes = {kind: usual | {"rope_theta": theta} | dict(config.part(kind).values) for kind, theta in thetas.items()}
    given = {
        key: config.values[key] for key in ("layer_types", "mlp_layer_types", "rms_norm_eps") if key in config.values
    }
    return given | {"rope_parameters": ropes}


def _from_gguf(checkpoint: Checkpoint, graph: ops.Graph) -> dict[str, Any]:
    """Wherever a file is silent, transformers would assume some published model's value."""
    config, metadata = checkpoint.config, checkpoint.metadata or {}
    heads = config.count("num_attention_heads")
    values: dict[str, Any] = {"num_key_value_heads": heads, "first_k_dense_replace": 0, "n_shared_experts": 0}
    values |= {key: value for key, value in config.values.items() if value is not None}
    values |= {f"{kind}_token_id": metadata.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("bos", "eos")}
    values |= {
        "attention_bias": "blk.0.attn_q.bias" in checkpoint,
        "use_qk_norm": "blk.0.attn_q_norm.weight" in checkpoint,
    }
    for op in graph.ops:
        match op:
            case ops.Attention():
                values["head_dim"] = op.head_dim
            case ops.Mla():
                values |= {"num_key_value_heads": heads, "q_lora_rank": values.get("q_lora_rank") or None}
                values["head_dim"] = op.rope_dim
            case ops.Route(rule=rule):
                values |= {"n_group": rule.groups, "topk_group": rule.top_k_groups, "norm_topk_prob": rule.normalize}
            case ops.Experts():
                values |= {"num_experts": op.count, "n_routed_experts": op.count, "routed_scaling_factor": op.scale}
            case ops.Linear(name="shared_down"):
                values["shared_expert_intermediate_size"] = op.x.dim
    return values
