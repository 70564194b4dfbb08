"""What `kt doctor MODEL` learns of a model, in a child process. doctor/facts/model.py describes each fact."""

import gc
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from doctor.facts.cpu import collect_cpu, place_threads
from doctor.facts.memory import Memory, collect_memory
from doctor.facts.system import staged_root
from ktransformers.backends.native.kernel_set import choose_kernels
from ktransformers.backends.native.packing import bytes_by_format, bytes_read_per_token, plan_packing
from ktransformers.backends.native.speed import Gauge
from ktransformers.blueprint import Blueprint
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.combine import open_model
from ktransformers.checkpoint.scan import scan
from ktransformers.errors import KTransformersError, MachineError
from ktransformers.graph import ops
from ktransformers.models import build_graph, family_of
from ktransformers.settings import Settings
from ktransformers.text.tokenizer import TokenizerFacts

_RARE = 0.025  # of the bytes that a token reads


def probe(model: str, experts: str | None, reads_weights: bool) -> dict[str, Any]:
    gc.disable()  # the process is about to end
    if reads_weights:
        damage, size = scan(open_model(model, experts, download=False).tensors.values())
        return {"damage": damage, "size": size}
    facts: dict[str, Any] = {"faults": {}}
    memory = collect_memory(staged_root())
    gauge = ThreadPoolExecutor(1).submit(_gauge, memory)  # its memory is cleared while the headers are read

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        """A fault ends its stage, and those within it."""
        try:
            yield
        except KTransformersError as error:
            facts["faults"][name] = str(error)

    with stage("files"):
        checkpoint = open_model(model, experts, download=False)
        parts = (part for tensor in checkpoint.tensors.values() for part in tensor.parts)
        paths = {id(entry.path): entry.path for part in parts for entry in part.entries}.values()  # hashing is slow
        facts |= {"files": len(paths), "file_bytes": sum(path.stat().st_size for path in paths)}
        facts["experts_source"] = checkpoint.experts_source
        with stage("family"):
            facts["family"] = family_of(checkpoint.config)
            with stage("config"):
                graph, context = build_graph(checkpoint), checkpoint.config.context
                facts |= _shape(checkpoint, graph)
                with stage("types"):
                    packings = plan_packing(graph)
                    facts["types"] = bytes_by_format(packings)
                    with stage("memory"):
                        facts["needs"] = _needs(Blueprint.of(graph, context, Settings(), memory), context)
                    with stage("speed"):
                        facts["speed"] = _speed(bytes_read_per_token(graph, packings), gauge.result())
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
    return blueprint.footprint.loaded, blueprint.mapped_bytes, blueprint.capacity.context, trained_context


def _gauge(memory: Memory) -> Gauge:
    cpu = collect_cpu(staged_root())
    # Beyond the caches, which grow with the cores, and far from filling the memory.
    size = max(16 << 20, min(max(192 << 20, cpu.default_threads << 25), memory.available // 4))
    try:
        return Gauge(choose_kernels(cpu, self_test=False).name, place_threads(cpu, cpu.default_threads), size)
    except (MemoryError, RuntimeError) as error:
        raise MachineError(f"The speed could not be measured: {error!r}. Lift `ulimit -v` and `ulimit -u`.") from None


def _speed(sizes: Counter[str], gauge: Gauge) -> tuple[int, float]:
    """The rare formats count as the slowest of the others."""
    rates = {format: gauge.bytes_per_second(format) for format, size in sizes.items() if size > _RARE * sizes.total()}
    return sizes.total(), sum(size / rates.get(format, min(rates.values())) for format, size in sizes.items())
