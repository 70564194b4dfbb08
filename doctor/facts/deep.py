"""Running the kernels, and timing the memory."""

from dataclasses import dataclass

from doctor.facts.child import ProbeError, run_probe
from doctor.facts.cpu import Cpu, place_threads
from doctor.facts.memory import Memory

_TIMEOUT = 120


@dataclass(frozen=True)
class Bandwidth:
    bytes_per_second: float = 0
    error: str | None = None


def kernel_fault(kernels: str) -> str | None:
    """How a kernel set fails its self-test, or None."""
    return _self_test("ktransformers.backends.native.selftest", kernels)


def gpu_fault(device: int) -> str | None:
    return _self_test("ktransformers.backends.cuda_selftest", device)


def _self_test(module: str, subject: object) -> str | None:
    try:
        format = run_probe(module, subject, timeout=_TIMEOUT)
    except ProbeError as error:
        return str(error)
    return f"wrong results with {format} weights" if format else None


def measure_bandwidth(cpu: Cpu, memory: Memory) -> Bandwidth:
    # Far beyond any cache, which grows with the cores, and far from filling the memory.
    size = min(max(1 << 30, cpu.default_threads << 26), memory.available // 4)
    try:
        return Bandwidth(
            run_probe("doctor.probes.bandwidth", place_threads(cpu, cpu.default_threads), size, timeout=_TIMEOUT)
        )
    except ProbeError as error:
        return Bandwidth(error=str(error))
