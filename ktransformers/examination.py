"""What `kt doctor MODEL` learns of a model, in a child process. doctor/facts/model.py describes each fact."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from doctor.facts.cpu import collect_cpu, place_threads
from doctor.facts.memory import Memory, collect_memory
from doctor.facts.system import staged_root
from ktransformers.backends.native.kernel_set import choose_kernels
from ktransformers.backends.native.packing import Packing, bytes_by_format, bytes_read_per_token, plan_packing
from ktransformers.backends.native.speed import bytes_per_second
from ktransformers.blueprint import Blueprint
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.combine import open_model
from ktransformers.checkpoint.scan import scan
from ktransformers.errors import KTransformersError
from ktransformers.graph import ops
from ktransformers.models import build_graph, family_of
from ktransformers.settings import Settings
from ktransformers.text.tokenizer import TokenizerFacts

_TIMED_FORMATS = 4  # the rest count as the slowest of these


def probe(model: str, experts: str | None, reads_weights: bool) -> dict[str, Any]:
    gc.disable()  # the process is about to end
    if reads_weights:
        damage, size = scan(open_model(model, experts, download=False).tensors.values())
        return {"damage": damage, "size": size}
    facts: dict[str, Any] = {"faults": {}}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        """A fault ends its stage, and those within it."""
        try:
            yield
        except KTransformersError as error:
            facts["faults"][name] = str(error)

    with stage("files"):
        checkpoint = open_model(model, experts, download=False)
        paths = {
            entry.path for tensor in checkpoint.tensors.values() for part in tensor.parts for entry in part.entries
        }
        facts |= {"files": len(paths), "file_bytes": sum(path.stat().st_size for path in paths)}
        with stage("family"):
            facts["family"] = family_of(checkpoint)
            with stage("config"):
                graph, context = build_graph(checkpoint), checkpoint.config.context
                facts |= _shape(checkpoint, graph)
                with stage("types"):
                    packings, memory = plan_packing(graph), collect_memory(staged_root())
                    facts["types"] = bytes_by_format(packings)
                    with stage("memory"):
                        facts["needs"] = _needs(Blueprint.of(graph, context, Settings(), memory), context)
                    with stage("speed"):
                        facts["speed"] = _speed(graph, packings, memory)
        with stage("tokenizer"):
            tokenizer = TokenizerFacts.of(checkpoint)
            facts |= {"tokens": tokenizer.size, "stops": len(tokenizer.stop_ids)}
            facts |= {
                "template_fault": tokenizer.chat_template.fault(),
                "unconfigured_stops": tokenizer.unconfigured_stops,
            }
    return facts


def _shape(checkpoint: Checkpoint, graph: ops.Graph) -> dict[str, Any]:
    routed = next((op for op in graph.ops if isinstance(op, ops.Experts)), None)
    latent = any(isinstance(op, ops.LatentAttention) for op in graph.ops)
    return {
        "layers": checkpoint.config.count("num_hidden_layers"),
        "vocabulary": graph.logits.width,
        "experts": routed and (routed.routing.width // 2, routed.gate.weight.shape[0]),
        "parted_kv_b": "blk.0.attn_k_b.weight" in checkpoint if latent else None,
        "cache_bytes_per_token": graph.state_bytes_per_token,
    }


def _needs(blueprint: Blueprint, trained_context: int) -> tuple[int, int, int, int]:
    return blueprint.footprint.least(False), blueprint.mapped_bytes, blueprint.capacity.context, trained_context


def _speed(graph: ops.Graph, packings: list[Packing], memory: Memory) -> tuple[int, float]:
    cpu, sizes = collect_cpu(staged_root()), bytes_read_per_token(graph, packings)
    # Beyond the caches, which grow with the cores, and far from filling the memory.
    size = max(16 << 20, min(max(192 << 20, cpu.default_threads << 25), memory.available // 4))
    formats = [format for format, _ in sizes.most_common(_TIMED_FORMATS)]
    rates = bytes_per_second(
        formats, choose_kernels(cpu, self_test=False).name, place_threads(cpu, cpu.default_threads), size
    )
    return sizes.total(), sum(size / rates.get(format, min(rates.values())) for format, size in sizes.items())
