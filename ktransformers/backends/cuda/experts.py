"""A layer's routing and routed experts: those in VRAM, and those in RAM, which the CPU runs or a prompt streams."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from itertools import chain

from ktransformers.backends.cuda import kernels
from ktransformers.backends.cuda.batch import Batch, Views, view_if_any
from ktransformers.backends.cuda.device import divide_up
from ktransformers.backends.cuda.kernels import View
from ktransformers.backends.cuda.matmul import Matmuls
from ktransformers.backends.cuda.offload import ExpertLayer, Offload
from ktransformers.backends.cuda.streaming import ExpertGroup, Streamer
from ktransformers.backends.cuda.weights import Matrix, WeightStore
from ktransformers.backends.cuda.workspace import MAX_GRAPH_TOKENS, padded
from ktransformers.graph import ops


class Experts:
    def __init__(
        self,
        route: ops.Route,
        layer: ExpertLayer,
        store: WeightStore,
        matmuls: Matmuls,
        offload: Offload,
        streamer: Streamer | None,
    ) -> None:
        self.route_op, self.layer, self._op = route, layer, layer.op
        self._device, self._matmuls, self._offload, self._streamer = store.device, matmuls, offload, streamer
        self._route_bias, self._route_scales = map(store.floats, (route.rule.bias, route.rule.scales))
        self._biases = [store.floats(projection.bias) for projection in (layer.op.gate, layer.op.up, layer.op.down)]

    def route(self, batch: Batch, views: Views) -> None:
        op, rule, layer, offload = self._op, self.route_op.rule, self.layer, self._offload
        arguments = kernels.Route(
            views[self.route_op.logits],
            views[op.x],
            view_if_any(views, self.route_op.chosen),
            bias=self._route_bias,
            scales=self._route_scales,
            scoring=kernels.SCORINGS.index(rule.scoring),
            routing=views[op.routing].address,
            place_of=layer.device_place_of,
            places=self._places(batch, views),
            counts=layer.counts,
            positions=batch.padding,
            **{name: getattr(rule, name) for name in ("top_k", "normalize", "groups", "top_k_groups", "group_top_k")},
            resident=layer.resident,
        )
        if hands_off := self._hands_off(batch):
            arguments.host_x, arguments.host_routing = offload.x.ctypes.data, offload.routing.ctypes.data
        if hands_off and not batch.step:
            arguments.ready, arguments.ticket = offload.ready.ctypes.data, layer.number + 1
        threads = min(512, padded(max(op.count, op.x.dim // 8 * hands_off), 32))
        self._device.launch("route", (batch.rows,), (threads,), arguments, 4 * (2 * op.count + rule.groups + op.top_k))
        if hands_off and batch.step:
            self._device.stream.record(offload.routed)

    def __call__(self, batch: Batch, views: Views) -> None:
        op, layer, offload, dim = self._op, self.layer, self._offload, self._op.outputs[0].dim
        residual = views[op.residual].address if op.residual else 0
        total = kernels.SumExperts(residual=residual, positions=batch.padding, y=views[op.outputs[0]].address)
        total.dim, total.resident, total.scale = dim, layer.resident, op.scale
        groups: Iterable[ExpertGroup] = [ExpertGroup(range(layer.resident), layer.in_vram)] if layer.resident else []
        if streams := bool(layer.in_ram) and not self._hands_off(batch):
            assert self._streamer, "the step is too long for the CPU, and no experts can be streamed"
            groups = chain(groups, self._streamer.groups(layer))
        if groups and (streams or batch.rows > MAX_GRAPH_TOKENS):
            total.terms, total.count = self.multiply_by_expert(batch, views, groups), 1
        elif groups:
            total.terms, total.count, total.places = (
                self._multiply_by_choice(batch, views),
                op.top_k,
                self._places(batch, views),
            )
        if self._hands_off(batch):
            total.host_y = offload.y.ctypes.data
            if batch.step:
                offload.routed.synchronize()
                offload.handoff.run(layer.number, batch.rows)
            else:
                total.done, total.ticket = offload.done.ctypes.data, layer.number + 1
        threads = min(512, padded(dim, 32))
        self._device.launch("sum_experts", (batch.rows, divide_up(dim, threads)), (threads,), total)

    def multiply_by_expert(self, batch: Batch, views: Views, groups: Iterable[ExpertGroup]) -> int:
        """For a prompt: a grouped matmul, which reads each expert once for 64 of its tokens. Returns each row's sum."""
        op, choices, floats = self._op, batch.rows * self._op.top_k, batch.rows * self._op.outputs[0].dim
        order, offsets, sums = (batch.temporary(4 * count) for count in (choices, op.count + 1, floats))
        sorting = kernels.SortChoices(self._places(batch, views), order, offsets, choices)
        self._device.launch("sort_choices", (op.count,), (256,), sorting)
        self._device.stream.fill(sums, 0, floats)
        multiply = self._multiplier(batch, views, sums, many=True)
        for places, matrices in groups:
            bounds = offsets + 4 * places.start, offsets + 4 * places.stop
            # With blocks for twice the mean, only the busiest experts take several turns.
            items = min(batch.rows, divide_up(2 * choices, op.count))
            multiply(matrices, len(places), items, bounds, order=order, offsets=bounds[0])
        return sums

    def _multiply_by_choice(self, batch: Batch, views: Views) -> int:
        """For decode. The launches do not depend on the routing, so a CUDA graph can hold them. Returns each term."""
        choices, layer = batch.rows * self._op.top_k, self.layer
        terms = batch.temporary(4 * choices * self._op.outputs[0].dim)
        multiply = self._multiplier(batch, views, terms, many=False)
        multiply(layer.in_vram, choices, 1, (0, 0), places=self._places(batch, views), matrices=layer.resident)
        return terms

    def _multiplier(self, batch: Batch, views: Views, y: int, many: bool) -> Callable[..., None]:
        op, matmuls, (gate_bias, up_bias, down_bias) = self._op, self._matmuls, self._biases
        choices, (_, dim, hidden_dim) = batch.rows * op.top_k, op.down.weight.shape
        hidden = View.of(batch.temporary(4 * choices * hidden_dim), hidden_dim)
        x = matmuls.prepare(batch, views[op.x], batch.rows, op.x.dim, many)
        common = {"routing": views[op.routing].address, "top_k": op.top_k, "activation": astuple(op.activation)}

        def multiply(stacks: Sequence[Matrix], jobs: int, items: int, bounds: tuple[int, int], **fields: int) -> None:
            gate, up, down = stacks
            parts = gate.part(hidden.data, hidden_dim, gate_bias), up.part(bias=up_bias)
            matmuls.launch(kernels.Matmul(parts, mode=kernels.GATE_UP, **common, **fields), x, op.x.dim, jobs, items)
            with batch.temporaries():
                activated = matmuls.prepare(batch, hidden, choices, hidden_dim, many, bounds)
                arguments = kernels.Matmul((down.part(y, dim, down_bias),), mode=kernels.DOWN, **common, **fields)
                matmuls.launch(arguments, activated, hidden_dim, jobs, items)

        return multiply

    def _hands_off(self, batch: Batch) -> bool:
        return bool(self.layer.in_ram) and batch.rows < batch.streams_from

    def _places(self, batch: Batch, views: Views) -> int:
        return views[self._op.routing].from_row(batch.rows).address
