"""Divides the VRAM: dense weights first, then the KV cache, and then routed experts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kt_machine.formatting import format_bytes, plural
from ktransformers.backends.cpu.extension import core
from ktransformers.backends.placement.costs import OLD_GRAPH_BYTES_PER_OP, LayerCost, usable
from ktransformers.backends.placement.ram import USEFUL_CONTEXT
from ktransformers.config import EngineConfig
from ktransformers.errors import MachineError
from ktransformers.runner.step import MAX_BATCHED_TOKENS, MAX_NUM_SEQS

_USUAL_CONTEXT = 32768  # the KV cache comes before experts up to here
_STATE_SHARE = 0.1  # of what the dense parts leave, at most, for the recurrent state of more than one sequence
_FEW_EXPERTS = 0.05  # if a smaller share of them fits, a longer context is worth more than they are
_LONG_STEP, _LONGEST_STEP = 4096, 8192
_MIN_RING_EXPERTS = 4
_PAGE_TABLE_BYTES = 4 * MAX_NUM_SEQS // core.PAGE_TOKENS  # for each token of the KV cache
_LEAN_GRAPHS_FROM = (12, 4)


class Card(NamedTuple):
    number: int  # CUDA's
    name: str
    free: int  # bytes, with a CUDA context already made
    driver: tuple[int, ...] = _LEAN_GRAPHS_FROM  # the newest CUDA that it runs


class GpuShare(NamedTuple):
    """What one GPU holds, in bytes."""

    card: Card
    layers: range
    dense: int
    cache: int
    experts: int
    working: int


class VramPlan(NamedTuple):
    shares: tuple[GpuShare, ...]
    starts: tuple[int, ...]
    resident: Mapping[int, int]
    cache_tokens: int
    sequences: int
    step_tokens: int
    ring_bytes: int  # on each GPU, for streamed experts


@dataclass
class _Load:
    """One GPU's layers, as their memory is handed out."""

    card: Card
    costs: Sequence[LayerCost]
    working: int
    spare: int = 0

    @cached_property
    def per_token(self) -> int:
        """The window pages and an MTP layer each have a page table of their own."""
        tables = 1 + any(cost.reserved for cost in self.costs) + any(cost.has_mtp for cost in self.costs)
        return tables * _PAGE_TABLE_BYTES + self.cache_per_token

    @cached_property
    def cache_per_token(self) -> int:
        return sum({key: size for cost in self.costs for key, size in cost.caches.items()}.values())

    @cached_property
    def reserved(self) -> int:
        return sum({key: size for cost in self.costs for key, size in cost.reserved.items()}.values())

    @property
    def per_sequence(self) -> int:
        return sum(cost.per_sequence for cost in self.costs)

    @property
    def all_experts(self) -> int:
        return sum(cost.experts * cost.per_expert for cost in self.costs)

    def needs(self, tokens: int, experts: int) -> int:
        """For one sequence."""
        weights = sum(cost.dense + min(experts, cost.experts) * cost.per_expert for cost in self.costs)
        graphs = (
            sum(len(cost.ops) for cost in self.costs) * OLD_GRAPH_BYTES_PER_OP * (self.card.driver < _LEAN_GRAPHS_FROM)
        )
        caches = (tokens + core.PAGE_TOKENS) * self.per_token + self.reserved + self.per_sequence
        return self.working + graphs + weights + caches

    def fits(self, tokens: int, experts: int) -> bool:
        return self.needs(tokens, experts) <= usable(self.card.free)


def plan_vram(
    cards: Sequence[Card],
    costs: Sequence[LayerCost],
    working: Mapping[int, int],
    trained_context: int,
    config: EngineConfig,
) -> VramPlan | None:
    """None if no layer fits. `working` is by the tokens in a step."""
    min_kv = config.context or min(trained_context, USEFUL_CONTEXT)
    usual_kv = config.context or min(trained_context, _USUAL_CONTEXT)
    if not (loads := _assign_layers(cards, costs, working[MAX_BATCHED_TOKENS], min_kv, usual_kv, config)):
        return None
    asked, every = config.gpu_experts, max(cost.experts for cost in costs)
    if asked is None and all(load.fits(usual_kv, every) for load in loads):
        asked = every
    split = [cost for load in loads for cost in load.costs if cost.experts > (asked or 0)]
    step, ring = MAX_BATCHED_TOKENS, 0
    if split:
        # Streaming comes before a few more layers, unless the flags ask for those.
        least_ring = _MIN_RING_EXPERTS * max(cost.per_expert for cost in split)
        with suppress(MachineError):
            if streaming := _assign_layers(cards, costs, working[_LONG_STEP] + least_ring, min_kv, usual_kv, config):
                loads, step, ring = streaming, _LONG_STEP, least_ring
    for load in loads:
        load.spare = usable(load.card.free) - load.needs(min_kv, asked or 0)

    def take(most: int, price: Callable[[_Load], int], share: float = 1) -> int:
        """Reserves up to `most` units of `price` bytes on every GPU, from `share` of its spare VRAM."""
        count = max(0, min([most, *(int(load.spare * share) // price(load) for load in loads if price(load))]))
        for load in loads:
            load.spare -= count * price(load)
        return count

    def take_tokens(most: int, share: float = 1) -> int:
        return take(most, lambda load: load.per_token, share)

    sequences = 1 + take(MAX_NUM_SEQS - 1, lambda load: load.per_sequence, _STATE_SHARE)
    tokens = min_kv + take_tokens(usual_kv - min_kv)
    context = config.context or trained_context
    resident = {cost.layer: min(asked or 0, cost.experts) for load in loads for cost in load.costs if cost.experts}
    # A step streams each expert once, however long it is.
    longest, share = (_LONGEST_STEP, 0.25) if ring else (step if split else _LONG_STEP, 0.5)
    room = share * min(load.spare for load in loads)
    longer = max(
        size for size in working if size == step or (size <= longest and working[size] - working[step] <= room)
    )
    take(working[max(step, longer)] - working[step], lambda _: 1)
    if ring:  # with a whole layer in it, the copies never pause for attention
        ring += take(max(cost.experts * cost.per_expert for cost in split) - ring, lambda _: 1, share=0.5)
    if split:
        fitting = sum(load.spare for load in loads) / sum(load.all_experts for load in loads)
        tokens += take_tokens(context - tokens, share=(1 - fitting / _FEW_EXPERTS) / 2)
    if asked is None:
        for load in loads:
            resident |= _take_experts(load)
    tokens += take_tokens(context - tokens)
    tokens += take_tokens(sequences * context - tokens, share=0.5)  # a small model should not take the whole card

    def share_of(load: _Load) -> GpuShare:
        own = load.costs
        cache = load.reserved + tokens * load.cache_per_token + sequences * load.per_sequence
        experts = sum(resident.get(cost.layer, 0) * cost.per_expert for cost in own)
        dense = sum(cost.dense for cost in own)
        rest = usable(load.card.free) - load.spare - dense - cache - experts
        return GpuShare(load.card, range(own[0].layer, own[-1].layer + 1), dense, cache, experts, rest)

    starts = tuple(load.costs[0].ops.start for load in loads)
    return VramPlan(tuple(map(share_of, loads)), starts, resident, tokens, sequences, max(step, longer), ring)


def _take_experts(load: _Load) -> dict[int, int]:
    """Adds experts round-robin over the layers, so that every layer has GPU work to overlap with the CPU's."""
    routed = [cost for cost in load.costs if cost.experts]
    counts = dict.fromkeys((cost.layer for cost in routed), 0)
    for expert in range(max((cost.experts for cost in routed), default=0)):
        for cost in routed:
            if expert < cost.experts and cost.per_expert <= load.spare:
                counts[cost.layer] += 1
                load.spare -= cost.per_expert
    return counts


def _assign_layers(
    cards: Sequence[Card],
    costs: Sequence[LayerCost],
    working: int,
    min_kv: int,
    usual_kv: int,
    config: EngineConfig,
) -> list[_Load]:
    """Assigns the model's last layers to the GPUs: as many as fit, or as --gpu-layers asks for."""

    def deal(layers: int, experts: int = 0, content: Callable[[_Load], bool] = lambda _: True) -> list[_Load] | None:
        loads, left = [], list(costs[len(costs) - layers :])
        for card in reversed(cards):
            own: list[LayerCost] = []
            while left and (load := _Load(card, [left[-1], *own], working)).fits(min_kv, experts) and content(load):
                own.insert(0, left.pop())
            loads += [_Load(card, own, working)] if own else []
        return None if left else loads[::-1]

    def largest(most: int, fits: Callable[[int], object]) -> int:
        return next((count for count in range(most, 0, -1) if fits(count)), 0)

    wanted = len(costs) if config.gpu_layers is None else min(config.gpu_layers, len(costs))
    layers, max_experts = largest(wanted, deal), max(cost.experts for cost in costs)
    room = f"{format_bytes(sum(card.free for card in cards))} of free GPU memory"
    if layers < wanted and config.gpu_layers is not None:
        raise MachineError(
            f"--gpu-layers asks for {plural(wanted, 'layer')}, but {room} holds {layers}, with a KV cache of "
            f"{min_kv:,} tokens. Ask for that or fewer{', or for a smaller --context' if config.context else ''}."
        )
    experts = min(config.gpu_experts or 0, max_experts)
    if not layers:
        return []
    if not deal(layers, experts):
        raise MachineError(
            f"--gpu-experts asks for {experts} in each layer, but {room} holds "
            f"{largest(experts, lambda count: deal(layers, count))} beside the dense parts and a KV cache of "
            f"{min_kv:,} tokens. Ask for that or fewer, or for fewer --gpu-layers."
        )
    wished = max_experts if config.gpu_experts is None else experts
    if (alone := _Load(max(cards, key=lambda card: card.free), costs[-layers:], working)).fits(usual_kv, wished):
        return [alone]

    def deal_within(times: float) -> list[_Load] | None:
        """An assignment in which no GPU would need more than `times` its VRAM to hold all that is wanted."""
        return deal(layers, experts, lambda load: load.needs(usual_kv, wished) <= times * usable(load.card.free))

    # The least such factor shares the layers out in proportion to the memory.
    low, high = 1 / 256, 65536.0
    for _ in range(16):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if deal_within(middle) else (middle, high)
    return deal_within(high) or deal(layers, experts) or []
