"""The placement function, on published models' shapes."""

import functools

import numpy as np
import pytest

from kt_machine.memory import Memory
from ktransformers import KTransformersError
from ktransformers.backends.placement import costs
from ktransformers.backends.placement.place import Hardware, place
from ktransformers.backends.placement.report import describe, outline
from ktransformers.backends.placement.vram import Card
from ktransformers.config import EngineConfig
from ktransformers.graph import ops
from support.hybrid import host
from support.invented import PUBLISHED, invent, invent_tiny, q4_k_m

GIB, GB = 2**30, 10**9


@functools.cache
def graph_of(model):
    return invent(PUBLISHED[model], q4_k_m(PUBLISHED[model]["num_hidden_layers"]))


def hardware(*cards, ram=512):
    """The sizes are in GiB, and a CUDA context has taken half a GB."""
    memory = Memory(ram * GIB, int(0.95 * ram * GIB), None, None)
    return Hardware(memory, tuple(Card(n, "card", int(size * GIB) - GB // 2) for n, size in enumerate(cards)))


def plan(model, *cards, ram=512, **settings):
    context = PUBLISHED[model]["max_position_embeddings"]
    return place(graph_of(model), context, EngineConfig(**settings), hardware(*cards, ram=ram))


def total(share):
    return share.dense + share.cache + share.experts + share.working


def weight_bytes(placement):
    return sum(packing.packed_bytes for packing in placement.all_packings)


def test_r1_on_one_24_gb_card_with_512_gb_of_ram():
    placement = plan("R1", 24)
    (share,) = placement.shares
    assert weight_bytes(placement) == pytest.approx(404 * GB, rel=0.01)  # the published Q4_K_M
    assert share.layers == range(61)
    assert 10 * GB < share.dense < 11 * GB
    assert [type(op) for op in placement.layout.cpu_ops] == [ops.Embed]
    assert placement.capacity.context > 50_000
    assert set(placement.layout.resident.values()) == {1, 2}
    assert placement.mapped_bytes == 0
    assert placement.step_tokens == 8192
    assert 0.97 * share.card.free < total(share) < share.card.free


def test_qwen3_235b_on_two_cards():
    placement = plan("Qwen3-235B", 24, 24, ram=128)
    first, second = placement.shares
    assert weight_bytes(placement) == pytest.approx(142 * GB, rel=0.01)
    assert [*first.layers, *second.layers] == [*range(94)]
    assert len(first.layers) == 47
    assert 32768 <= placement.capacity.context < 33_000
    assert min(placement.layout.resident.values()) > 20
    assert all(0.97 * share.card.free < total(share) < share.card.free for share in placement.shares)
    # It would not fit this RAM without the experts that the cards hold.
    assert placement.mapped_bytes == 0 < plan("Qwen3-235B", ram=128).mapped_bytes


def test_qwen2_7b_on_a_v100():
    placement = plan("Qwen2-7B", 16, ram=32)
    assert weight_bytes(placement) == pytest.approx(4.68 * GB, rel=0.01)
    assert (placement.shares[0].layers, placement.capacity.context) == (range(28), 32768)
    assert describe(placement)["cpu"] == "the embedding, in 307 MB"
    assert not placement.ring_bytes


def test_qwen2_7b_on_a_6_gb_card_gives_up_context_before_layers():
    placement = plan("Qwen2-7B", 6, ram=32)
    assert placement.shares[0].layers == range(28)
    assert 16384 < placement.capacity.context < 24576


def test_qwen2_7b_on_a_6_gb_card_leaves_layers_to_the_cpu_for_a_context_that_is_asked_for():
    placement = plan("Qwen2-7B", 6, ram=32, context=32768)
    assert (placement.shares[0].layers, placement.capacity.context) == (range(4, 28), 32768)
    assert placement.footprint.per_token == 4 * 2048
    assert [(row["device"], row["layers"]) for row in outline(placement)] == [("cpu", 4), ("cuda:0", 24)]


@pytest.mark.parametrize("model", PUBLISHED)
def test_no_card_is_overfilled_and_every_weight_has_one_place(model):
    on_cpu, layers = weight_bytes(plan(model)), []
    for cards in ([0.7], [3], [4], [6], [11], [4, 11], [24, 1, 12], [80], [80] * 8):
        placement = plan(model, *cards)
        assert all(total(share) <= share.card.free for share in placement.shares)
        assert weight_bytes(placement) == on_cpu
        for share, packings in zip(placement.shares, placement.on_gpus, strict=True):
            norms_and_biases = share.dense + share.experts - sum(packing.packed_bytes for packing in packings)
            assert 0 < norms_and_biases < 5e6
        layers.append(sum(len(share.layers) for share in placement.shares))
    assert layers == sorted(layers)
    assert (layers[0], layers[-1]) == (0, PUBLISHED[model]["num_hidden_layers"])
    assert len(placement.packings) == 1  # the embedding


def test_an_old_drivers_graphs_get_their_memory():
    old = hardware(24)._replace(cards=(hardware(24).cards[0]._replace(driver=(12, 2)),))
    (before,), (after,) = (place(graph_of("R1"), 4096, EngineConfig(), cards).shares for cards in (old, hardware(24)))
    assert 0.1 * GB < after.experts - before.experts < 0.55 * GB


def test_a_model_that_fits_one_card_leaves_the_others_free():
    assert [share.card.number for share in plan("Qwen2-7B", 8, 24).shares] == [1]
    assert describe(plan("Qwen2-7B", 8, 24))["cuda:0"].startswith("nothing on card")
    assert [share.card.number for share in plan("Qwen2-7B", 6, 6).shares] == [0, 1]


@pytest.mark.parametrize(
    ("model", "cards"), [("Qwen3-30B", (16, 8)), ("Qwen3-30B", (8, 16)), ("Qwen3-30B", (12, 12)), ("R1", (80,) * 6)]
)
def test_cards_that_together_hold_every_expert_leave_none_in_ram(model, cards):
    assert [packing.weight.name for packing in plan(model, *cards).packings] == ["token_embd.weight"]


@pytest.mark.parametrize("cards", [(12, 6), (6, 6, 6), (4, 16)])
def test_no_card_has_room_to_spare_while_experts_are_in_ram(cards):
    shares = plan("Qwen3-30B", *cards).shares
    assert [total(share) > 0.9 * share.card.free for share in shares] == [True] * len(cards)


def test_a_long_context_does_not_displace_experts_that_nearly_all_fit():
    held = [min(plan("Qwen3-30B", size).layout.resident.values()) for size in (20, 21, 22, 23)]
    assert held == sorted(held)
    assert held[-1] == 128
    assert max(np.diff(held)) < 2.5 * GIB / (17.6 * GB / 128)  # no cliff where the last one stops fitting


@pytest.mark.parametrize("size", [12, 16, 24])
@pytest.mark.parametrize("model", ["R1", "Qwen3-235B", "Qwen3-30B"])
def test_every_usual_card_has_room_for_long_steps_and_for_the_experts_that_they_stream(model, size):
    placement = plan(model, size)
    in_ram = [op for op in placement.layout.in_ram.ops if op not in placement.layout.cpu_ops]
    sizes = {packing.weight.name: packing.packed_bytes for packing in placement.packings}
    largest = max((sum(sizes[weight.name] for weight in op.matrices) // op.count for op in in_ram), default=0)
    assert placement.step_tokens >= 4096
    assert placement.ring_bytes >= 4 * largest
    assert bool(placement.ring_bytes) == bool(in_ram) == ((model, size) != ("Qwen3-30B", 24))


def test_on_12_gb_experts_come_before_a_context_beyond_32k():
    placement = plan("Qwen3-30B", 12)
    assert placement.capacity.context < 33_000
    assert placement.shares[0].experts > 6.5 * GB


def test_where_ram_bounds_the_cache_the_plan_says_so():
    placement = plan("Qwen2-7B", 48, ram=7, gpu_layers=2)
    assert placement.capacity.context < 32768
    assert placement.shares[0].cache == placement.capacity.cache_tokens * 2 * 2048
    assert not placement.gpu_bounds_context
    assert plan("Qwen2-7B", 6).gpu_bounds_context
    with pytest.raises(KTransformersError, match="Or try --device cpu"):
        plan("Qwen2-7B", 1.3, ram=5.3)
    assert not plan("Qwen2-7B", ram=5.3).mapped_bytes


def test_the_flags_override_the_plan():
    placement = plan("R1", 24, gpu_layers=10, gpu_experts=7)
    assert placement.layout.resident == dict.fromkeys(range(51, 61), 7)
    assert plan("R1", 24, gpu_experts=0).shares[0].experts == 0
    assert plan("Qwen2-7B", 24, gpu_layers=999).shares[0].layers == range(28)
    assert not plan("Qwen2-7B", 24, gpu_layers=0).shares


@pytest.mark.parametrize(
    ("model", "card", "name", "words"),
    [
        ("R1", 24, "gpu_experts", "--gpu-experts asks for 99 in each layer, but 25.3 GB of free GPU memory holds"),
        ("Qwen2-7B", 4, "gpu_layers", "--gpu-layers asks for 28 layers, but 3.8 GB of free GPU memory holds"),
    ],
)
def test_too_much_is_refused_with_the_most_that_fits(model, card, name, words):
    with pytest.raises(KTransformersError, match=words) as refusal:
        plan(model, card, **{name: 99})
    most = int(str(refusal.value).partition("holds ")[2].split()[0].rstrip(","))
    assert plan(model, card, **{name: most}).shares
    with pytest.raises(KTransformersError):
        plan(model, card, **{name: most + 1})


def test_no_card_extends_the_models_context():
    with pytest.raises(KTransformersError, match="more than the model's 32,768"):
        plan("Qwen2-7B", 80, context=32769)


def test_a_tied_embedding_is_held_once():
    graph = invent_tiny("granitemoe")
    assert not place(graph, 1024, EngineConfig(), hardware(8)).packings
    assert place(graph, 1024, EngineConfig(gpu_layers=1), hardware(8)).packings[0].weight.name == "token_embd.weight"


def test_quantizing_is_decided_once_for_every_device():
    graph = invent_tiny("qwen3_moe")
    expected = {
        packing.weight.name: packing.format
        for packing in place(graph, 1024, EngineConfig(quantize="q8_0"), hardware()).packings
    }
    placement = place(graph, 1024, EngineConfig(quantize="q8_0", gpu_layers=1, gpu_experts=2), hardware(8))
    assert {(packing.weight.name, packing.format) for packing in placement.all_packings} == set(expected.items())


@pytest.mark.parametrize("kv_dtype", ["f16", "int8"])
@pytest.mark.parametrize("family", ["deepseek_v3", "gpt_oss", "qwen3_next"])
def test_the_back_end_takes_the_memory_that_is_planned(family, kv_dtype, open_gpu, stand_in, monkeypatch):
    """Without the plan's margin, which would hide any error in a model this small."""
    from ktransformers.backends.cuda.runner import HybridRunner
    from ktransformers.backends.cuda.stage import Sizes

    monkeypatch.setattr(costs, "_FIXED_BYTES", 0)
    monkeypatch.setattr(costs, "SWAP_BYTES", 0)
    graph = invent_tiny(family, config={"num_hidden_layers": 3, "full_attention_interval": 2}).with_kv_dtype(kv_dtype)
    machine = hardware(1)._replace(cards=(Card(0, "card", 100_000_000),))
    placement, gpu = place(graph, 8192, EngineConfig(gpu_experts=2), machine), open_gpu()
    sizes, free = (
        Sizes(
            placement.pages,
            placement.capacity.sequences,
            placement.step_tokens,
            placement.ring_bytes,
            placement.window_pages,
        ),
        gpu.card().free,
    )
    HybridRunner(placement.layout, [gpu], placement.on_gpus, placement.packings, host(), sizes)
    assert free - gpu.card().free == pytest.approx(total(placement.shares[0]), rel=0.03)
