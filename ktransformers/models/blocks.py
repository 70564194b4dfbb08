"""The blocks that families are made of. Each takes its weights from the checkpoint, at the shapes that it needs."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.errors import ModelError
from ktransformers.graph.builder import Builder
from ktransformers.graph.ops import Graph, Projection, Value
from ktransformers.models.rope import rope


class Blocks:
    """A block takes the residual stream, normalises it, and returns the stream with `scale` times its result added."""

    def __init__(self, checkpoint: Checkpoint, interleaved_rope: bool) -> None:
        self._checkpoint = checkpoint
        self._config = config = checkpoint.config
        self._graph = Builder()
        if (activation := config.text("hidden_act", "silu")) != "silu":
            raise ModelError(f"{config.source} asks for the activation {activation}. Use a model with silu.")
        self.layers = range(config.count("num_hidden_layers"))
        self._hidden = config.count("hidden_size")
        self._table = checkpoint.take("token_embd.weight", config.count("vocab_size"), self._hidden)
        self._heads = config.count("num_attention_heads")
        self._kv_heads = config.count("num_key_value_heads", self._heads)
        if self._heads % self._kv_heads:
            raise config.wrong("num_key_value_heads", f"a divisor of the {self._heads} attention heads")
        self.head_width = config.count("head_dim", self._hidden // self._heads)
        checkpoint.take("blk.0.attn_q.weight", self._heads * self.head_width, self._hidden)  # bounds the rope table
        self._rope = rope(checkpoint, self.head_width, interleaved_rope)

    def embed(self, scale: float = 1.0) -> Value:
        return self._graph.embed(self._table, scale)

    def attention(self, layer: int, x: Value, softmax_scale: float, scale: float = 1.0) -> Value:
        width, kv_width = self._heads * self.head_width, self._kv_heads * self.head_width
        queries, keys, values = self._graph.linears(
            "attention_qkv",
            self._norm(f"blk.{layer}.attn_norm", x),
            self._projection(f"blk.{layer}.attn_q", width, x.width),
            self._projection(f"blk.{layer}.attn_k", kv_width, x.width),
            self._projection(f"blk.{layer}.attn_v", kv_width, x.width),
        )
        mixed = self._graph.attention(queries, keys, values, self.head_width, softmax_scale, self._rope)
        if layer == self.layers[-1]:  # from here on, no token affects another
            mixed, x = self._graph.select_rows(mixed), self._graph.select_rows(x)
        output = self._projection(f"blk.{layer}.attn_output", x.width, width)
        return self._graph.linear("attention_output", mixed, output, scale, residual=x)

    def mlp(self, layer: int, x: Value) -> Value:
        width = self._config.count("intermediate_size")
        gate, up = self._graph.linears(
            "mlp_gate_up",
            self._norm(f"blk.{layer}.ffn_norm", x),
            self._projection(f"blk.{layer}.ffn_gate", width, x.width),
            self._projection(f"blk.{layer}.ffn_up", width, x.width),
        )
        down = self._projection(f"blk.{layer}.ffn_down", x.width, width)
        return self._graph.linear("mlp_down", self._graph.glu(gate, up), down, residual=x)

    def experts(self, layer: int, x: Value, scale: float = 1.0) -> Value:
        experts, chosen = self._config.count("num_local_experts"), self._config.count("num_experts_per_tok")
        if chosen > experts:
            raise self._config.wrong("num_experts_per_tok", f"at most the {experts} experts")
        width = self._config.count("intermediate_size")
        normed = self._norm(f"blk.{layer}.ffn_norm", x)
        logits = self._graph.linear("router", normed, self._projection(f"blk.{layer}.ffn_gate_inp", experts, x.width))
        return self._graph.experts(
            normed,
            self._graph.route(logits, chosen),
            self._checkpoint.take(f"blk.{layer}.ffn_gate_exps.weight", experts, width, x.width),
            self._checkpoint.take(f"blk.{layer}.ffn_up_exps.weight", experts, width, x.width),
            self._checkpoint.take(f"blk.{layer}.ffn_down_exps.weight", experts, x.width, width),
            scale,
            residual=x,
        )

    def head(self, x: Value, scale: float = 1.0) -> Graph:
        tied = self._config.values.get("tie_word_embeddings") and "output.weight" not in self._checkpoint
        output = Projection(self._table) if tied else self._projection("output", *self._table.shape)
        return self._graph.finish(self._graph.linear("head", self._norm("output_norm", x), output, scale))

    def _norm(self, name: str, x: Value) -> Value:
        weight = self._checkpoint.take(f"{name}.weight", x.width)
        return self._graph.rms_norm(x, weight, self._config.number("rms_norm_eps", 1e-6))

    def _projection(self, name: str, rows: int, columns: int) -> Projection:
        weight = self._checkpoint.take(f"{name}.weight", rows, columns)
        return Projection(weight, self._checkpoint.take_if_present(f"{name}.bias", rows))
