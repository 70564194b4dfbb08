"""How long decoding a token will take: the bytes that it reads from RAM, at this machine's rate for their formats."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from kt_machine.memory import Memory
from ktransformers.backends.cpu.speed import DecodeBenchmark
from ktransformers.backends.placement.place import Placement
from ktransformers.errors import MachineError
from ktransformers.graph import ops
from ktransformers.loading.loader import ModelLoader

_MIN_TIMED_SHARE = 0.025  # of the bytes that a token reads


def cpu_work(placement: Placement) -> ops.Graph:
    """In a step without drafts."""
    layout = replace(placement.layout, graph=placement.layout.graph.main)
    return layout.graph.with_ops((*layout.cpu_ops, *layout.routed_on_gpus))


def start_benchmark(loader: ModelLoader, memory: Memory) -> DecodeBenchmark:
    # Beyond the caches, which grow with the cores, and far from filling the memory.
    size = max(16 << 20, min(max(192 << 20, loader.threads << 25), memory.available // 4))
    try:
        return DecodeBenchmark(loader.start_threads(), size)
    except (MemoryError, RuntimeError) as error:
        raise MachineError(f"The speed could not be measured: {error!r}. Lift `ulimit -v` and `ulimit -u`.") from None


def token_cost(sizes: Counter[str], bytes_per_second: Callable[[str], float]) -> tuple[int, float]:
    """Bytes and seconds for a token. A rare quant type is not timed, and counts as the slowest that is."""
    least = _MIN_TIMED_SHARE * sizes.total()
    rates = {format: bytes_per_second(format) for format, size in sizes.items() if size > least}
    return sizes.total(), sum(size / rates.get(format, min(rates.values())) for format, size in sizes.items())
