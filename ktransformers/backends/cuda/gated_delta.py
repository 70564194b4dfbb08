"""Causal convolutions, and linear attention by the gated delta rule."""

from collections.abc import Sequence

from ktransformers.backends.cuda import kernels
from ktransformers.backends.cuda.batch import Batch, Views
from ktransformers.backends.cuda.caches import Caches
from ktransformers.backends.cuda.device import divide_up
from ktransformers.backends.cuda.kernels import View
from ktransformers.backends.cuda.weights import WeightStore
from ktransformers.errors import MachineError
from ktransformers.graph import ops
from ktransformers.graph.weight import Weight

_MAX_KEY_DIM, _TOKENS_PER_BLOCK = 256, 32


class Convolution:
    def __init__(self, weight: Weight, dilation: int, store: WeightStore, caches: Caches) -> None:
        (self.channels, self._taps), self._dilation, self._weights = weight.shape, dilation, store.floats(weight)
        self._history = caches.state(4 * self.channels * (self._taps - 1) * dilation)

    def __call__(self, batch: Batch, inputs: Sequence[View], y: int, residual: int = 0) -> None:
        per_block = max(self._taps * self._dilation, _TOKENS_PER_BLOCK)
        longest = max(span.tokens for span in batch.spans) if batch.step else batch.tokens
        addresses, three = (self._weights, residual, self._history, y), (*inputs, View(), View())[:3]
        arguments = kernels.Convolution(*three, batch.of_sequences, *addresses, self._taps, self._dilation, per_block)
        grid = divide_up(self.channels, 128), divide_up(longest, per_block), batch.sequences
        batch.device.launch("convolution", grid, (128,), arguments)


class GatedDelta:
    def __init__(self, op: ops.GatedDelta, store: WeightStore, caches: Caches) -> None:
        rule, self._op, self._device = op.rule, op, store.device
        self._key_dim, self._value_dim = op.keys.dim // rule.key_heads, op.values.dim // op.betas.dim
        if self._key_dim > _MAX_KEY_DIM:
            raise MachineError(f"A GPU takes linear attention with heads of up to {_MAX_KEY_DIM}. Use --device cpu.")
        self._rates, self._dt_bias = map(store.floats, (rule.rates, rule.dt_bias))
        self._convolve = Convolution(rule.convolution, 1, store, caches)
        self._state = caches.state(4 * self._key_dim * op.values.dim)

    def __call__(self, batch: Batch, views: Views) -> None:
        op, mixed = self._op, batch.temporary(4 * batch.tokens * self._convolve.channels)
        self._convolve(batch, [views[value] for value in (op.queries, op.keys, op.values)], mixed)
        addresses = mixed, self._rates, self._dt_bias, self._state, views[op.outputs[0]].address
        shape = op.rule.key_heads, self._key_dim, self._value_dim, op.rule.tiled, op.rule.lower_bound
        rule = kernels.DeltaRule(views[op.betas], views[op.dts], batch.of_sequences, *addresses, *shape)
        grid = divide_up(self._value_dim, 4), op.betas.dim, batch.sequences
        self._device.launch("delta_rule_128" if self._key_dim <= 128 else "delta_rule_256", grid, (32, 4), rule)
