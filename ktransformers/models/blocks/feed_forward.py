"""A dense MLP, and a mixture of experts (MoE)."""

from dataclasses import dataclass

from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.views import as_floats
from ktransformers.graph.ops import SWIGLU, Activation, Routing, Scoring, Value
from ktransformers.graph.weight import Weight
from ktransformers.models.blocks.decoder import Decoder, Layer


def mlp(layer: Layer, x: Value) -> Value:
    return mlp_branch(layer, layer.norm("ffn_norm", x), x)


def mlp_branch(
    layer: Layer, x: Value, stream: Value | None = None, activation: Activation = SWIGLU, times: int = 1
) -> Value:
    size = times * layer.model.config.count("intermediate_size")
    gate, up = layer.project("mlp_gate_up", x, ffn_gate=size, ffn_up=size)
    return layer.add("mlp_down", "ffn_down", layer.graph.glu(gate, up, activation), stream)


@dataclass
class Experts:
    model: Decoder
    scoring: Scoring = "softmax"  # the others have a bias for choosing
    normalize: bool = True
    group_top_k: int = 0  # how many of a group's experts count toward choosing it; zero for no groups
    scale: float = 1.0
    shared_size: int = 0
    shared_gated: bool = False
    activation: Activation = SWIGLU

    def __post_init__(self) -> None:
        if self.model.config.text("scoring_func", self.scoring) != self.scoring:
            raise self.model.config.wrong("scoring_func", f"{self.scoring} in this family")

    def __call__(self, layer: Layer, x: Value) -> Value:
        return self.branch(layer, layer.norm("ffn_norm", x), x)

    def branch(self, layer: Layer, x: Value, stream: Value | None = None) -> Value:
        if self.shared_size:
            stream = self._add_shared(layer, x, stream)
        return self.routed(layer, x, self.route(layer, x), stream)

    def route(self, layer: Layer, x: Value, scales: Weight | None = None) -> Value:
        graph, config = layer.graph, self.model.config
        count, chosen = config.count("num_local_experts"), None
        (logits,) = layer.project("router", x, ffn_gate_inp=count)
        if _routes_by_token(layer):
            layer.ignore("exp_probs_b.")
            table = layer.take(
                "ffn_gate_tid2eid.weight", config.count("vocab_size"), config.count("num_experts_per_tok")
            )
            chosen = layer.for_output(graph.embed(as_floats(table)))
        bias = None if chosen or self.scoring == "softmax" else layer.take("exp_probs_b.bias", count)
        return graph.route(logits, self._routing(count, bias, scales), chosen)

    def routed(self, layer: Layer, x: Value, routing: Value, stream: Value | None = None) -> Value:
        count, size = self.model.config.count("num_local_experts"), self.model.config.expert_width
        gate, up = (layer.projection(f"ffn_{part}_exps", count, size, x.dim) for part in ("gate", "up"))
        down = layer.projection("ffn_down_exps", count, x.dim, size)
        return layer.graph.experts(x, routing, gate, up, down, self.scale, stream, self.activation)

    def _add_shared(self, layer: Layer, x: Value, stream: Value | None) -> Value:
        graph, rows = layer.graph, {"ffn_gate_shexp": self.shared_size, "ffn_up_shexp": self.shared_size}
        gate, up, *logit = layer.project(
            "shared_gate_up", x, **rows | ({"ffn_gate_inp_shexp": 1} if self.shared_gated else {})
        )
        shared = layer.add(
            "shared_down", "ffn_down_shexp", graph.glu(gate, up, self.activation), None if logit else stream
        )
        return graph.gate(shared, logit[0], residual=stream) if logit else shared

    def _routing(self, count: int, bias: Weight | None, scales: Weight | None) -> Routing:
        config = self.model.config
        groups = config.count("n_group", 1, least=0) if self.group_top_k else 1
        groups, top_k_groups = (groups, config.count("topk_group")) if groups > 1 else (1, 1)
        if count % groups:
            raise config.wrong("n_group", f"a divisor of the {count} experts")
        if top_k_groups > groups:
            raise config.wrong("topk_group", f"at most the {groups} groups")
        if (top_k := config.count("num_experts_per_tok")) > (most := count // groups * top_k_groups):
            raise config.wrong("num_experts_per_tok", f"at most the {most} experts that there are to choose from")
        return Routing(top_k, self.scoring, self.normalize, bias, groups, top_k_groups, self.group_top_k or 1, scales)


def _routes_by_token(layer: Layer) -> bool:
    """DeepSeek-V4's first layers have a table of each token's experts."""
    config = layer.model.config
    if config.values.get("mlp_layer_types") is None or layer.is_mtp:  # which that list omits
        return layer.number < config.count("num_hash_layers", 0, least=0)
    return config.for_layer("mlp_layer_types", layer.number, "dense", "sparse", "moe", "hash_moe") == "hash_moe"


def clamped_swiglu(config: Config) -> Activation:
    return Activation(limit=config.number("swiglu_limit")) if config.values.get("swiglu_limit") else SWIGLU


def deepseek_experts(model: Decoder, scoring: Scoring, group_top_k: int, activation: Activation = SWIGLU) -> Experts:
    """With shared experts, groups and a scale, under the names that DeepSeek gave them."""
    config = model.config
    return Experts(
        model,
        scoring,
        normalize=config.flag("norm_topk_prob", scoring != "softmax"),
        group_top_k=group_top_k,
        scale=config.number("routed_scaling_factor", 1.0),
        shared_size=config.count("n_shared_experts", 0, least=0) * config.expert_width,
        activation=activation,
    )


def qwen_experts(model: Decoder, normalize: bool, shared: bool) -> Experts:
    """`normalize` is the family's default."""
    config = model.config
    # Old GGUF files of Qwen1.5-MoE give the shared expert's size as intermediate_size.
    key = (
        "shared_expert_intermediate_size"
        if config.values.get("shared_expert_intermediate_size")
        else "intermediate_size"
    )
    return Experts(
        model,
        normalize=config.flag("norm_topk_prob", normalize),
        shared_size=config.count(key) if shared else 0,
        shared_gated=True,
    )


def is_dense(layer: Layer) -> bool:
    config = layer.model.config
    if config.values.get("mlp_layer_types") is None:
        return layer.number < config.count("first_k_dense_replace", 0, least=0)
    return config.for_layer("mlp_layer_types", layer.number, "dense", "sparse") == "dense"


def is_qwen_dense(layer: Layer) -> bool:
    config = layer.model.config
    listed = config.values.get("mlp_only_layers") or []
    if not isinstance(listed, list):
        raise config.wrong("mlp_only_layers", "a list")
    return layer.number in listed or (layer.number + 1) % config.count("decoder_sparse_step", 1) != 0
