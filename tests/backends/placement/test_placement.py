"""What is decided before a weight is read."""

import pytest

from kt_machine.cpu import Cpu, Node, Workers, place_threads
from kt_machine.memory import Memory
from ktransformers import KTransformersError
from ktransformers.backends.cpu.packing import plan_packing
from ktransformers.backends.placement.ram import Footprint, check_context, fit_in_memory
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.models import build_graph
from support.tiny import save_tiny

GB = 10**9


def fit(available, context=None, mappable=0, per_sequence=0):
    check_context(context, 131_072)
    needs = Footprint(2 * GB, mappable, 0, 50_000, per_sequence)
    return fit_in_memory(Memory(64 * GB, available, None, None), needs, 131_072, context, 64)


def test_the_context_is_the_models_own_if_that_fits():
    assert fit(32 * GB).context == 131_072
    assert fit(3 * GB) == (14_400, 14_400, 64, 0)
    assert fit(3 * GB, context=4096) == (4096, 14_400, 64, 0)


def test_experts_are_mapped_only_if_they_do_not_fit():
    assert not fit(3 * GB, mappable=GB).maps_experts
    assert fit(2_200_000_000, 4000, mappable=GB) == (4000, 4000, 64, True)
    assert fit(2 * GB, mappable=GB) == (14_400, 14_400, 64, True)


@pytest.mark.parametrize("context", [None, 30_000])
def test_more_memory_never_refuses_what_less_allows(context):
    contexts = [
        fit(available, context, mappable=19 * GB // 10).context for available in range(2 * GB, 5 * GB, GB // 100)
    ]
    assert min(contexts) >= (context or 4096)


def test_recurrent_state_bounds_the_sequences_but_not_a_context_that_was_asked_for():
    assert fit(32 * GB, per_sequence=GB // 10).sequences == 64
    assert fit(3 * GB, per_sequence=GB // 10) == (10_600, 10_600, 2, 0)
    assert fit(3 * GB, 12_000, per_sequence=GB // 10) == (12_000, 12_600, 1, 0)


@pytest.mark.parametrize(("per_sequence", "sequences"), [(500_000, 64), (GB // 100, 6), (GB // 10, 3)])
def test_experts_on_disk_leave_room_for_snapshots(per_sequence, sequences):
    capacity = fit(2 * GB, 4000, mappable=19 * GB // 10, per_sequence=per_sequence)
    assert capacity.maps_experts
    assert capacity[:3] == (4000, 4000, sequences)


@pytest.mark.parametrize(
    ("available", "context", "message"),
    [
        (2 * GB, None, "needs 2.2 GB of memory, but 2.0 GB is available.*--quantize"),
        (3 * GB, 100_000, "needs 5.0 GB of KV cache.*14,400 tokens"),
        (32 * GB, 131_073, "more than the model's 131,072"),
    ],
)
def test_what_does_not_fit_is_refused(available, context, message):
    with pytest.raises(KTransformersError, match=message):
        fit(available, context)


def test_threads_follow_the_cores_of_each_node():
    nodes = Node(0, (0, 1, 2, 3), 4, GB), Node(1, (), 0, GB), Node(2, (4, 5), 2, GB)
    assert place_threads(Cpu("", "", nodes, None), 6) == [Workers(0, 4, (0, 1, 2, 3)), Workers(2, 2, (4, 5))]
    assert place_threads(Cpu("", "", nodes, None), 1) == [Workers(0, 1, (0, 1, 2, 3))]
    assert place_threads(Cpu("", "", nodes[1:], None), 2) == [Workers(2, 2)]


def test_a_node_without_memory_or_with_few_cores_lends_them():
    def placed(*nodes):
        cpu = Cpu("", "", nodes, None)
        return place_threads(cpu, cpu.cores)

    halves = Node(0, (0,), 1, 8), Node(1, (1,), 1, 0), Node(2, (2,), 1, 8), Node(3, (3,), 1, 8, memory_allowed=False)
    assert placed(*halves) == [Workers(0, 2, (0, 1)), Workers(2, 2, (2, 3))]
    assert placed(Node(0, (0,), 1, 8), Node(1, (1, 2, 3), 3, 8)) == [Workers(1, 4)]


def test_quantizing_spares_the_router_and_the_vocabulary(tmp_path):
    folder = save_tiny(tmp_path, "granitemoe", hidden_size=256, num_attention_heads=4, num_hidden_layers=1)
    graph = build_graph(Checkpoint.open(folder))
    formats = {packing.weight.name.split(".")[-2]: packing.format for packing in plan_packing(graph, "Q4_K")}
    assert formats == {
        **dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate_exps", "ffn_up_exps"], "Q4_K"),
        "ffn_down_exps": "Q8_0",  # 160 columns are not whole Q4_K blocks
        "token_embd": "Q8_0",
        "ffn_gate_inp": "F32",
    }


def test_quantizing_spares_what_selects_and_compresses_tokens(tmp_path):
    packings = plan_packing(build_graph(Checkpoint.open(save_tiny(tmp_path, "deepseek_v4"))), "Q8_0")
    formats = {packing.weight.name.split(".")[-2]: packing.format for packing in packings}
    spared = "proj", "attn_compressor_kv", "attn_compressor_gate", "indexer_compressor_kv", "indexer_compressor_gate"
    assert ({formats[name] for name in spared}, formats["attn_kv"]) == ({"F32"}, "Q8_0")
