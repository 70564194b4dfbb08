"""The list of checks, and running them."""

from collections.abc import Callable, Iterable

from doctor.checks import compiler, cpu, gpu, libraries, memory, numa
from doctor.facts.machine import Machine
from doctor.finding import Finding

CHECKS: dict[str, Callable[[Machine], Finding]] = {
    "library.extension": lambda m: libraries.check_extension(m.extension),
    "library.cudart": lambda m: libraries.check_cudart(m.runtime_needs, m.driver),
    "cpu.features": lambda m: cpu.check_features(m.cpu, m.extension),
    "cpu.threads": lambda m: cpu.check_threads(m.cpu),
    "numa.nodes": lambda m: numa.check_nodes(m.cpu, m.extension),
    "memory.available": lambda m: memory.check_available(m.memory),
    "memory.huge_pages": lambda m: memory.check_huge_pages(m.memory),
    "gpu.use": lambda m: gpu.check_use(m.driver),
    "gpu.architecture": lambda m: gpu.check_architecture(m.driver, m.torch),
    "build.compiler": lambda m: compiler.check_compiler(m.compiler),
}
FOR_SERVING = ("library.extension", "cpu.features", "numa.nodes", "memory.available", "memory.huge_pages")


def examine(machine: Machine, ids: Iterable[str] = CHECKS) -> list[Finding]:
    return [_run(id, machine) for id in ids]


def _run(id: str, machine: Machine) -> Finding:
    try:
        return CHECKS[id](machine)
    except Exception as error:  # an odd machine must not cost the other findings
        return Finding(id, "warn", f"The check itself failed: {error!r}", "Please report this line as a bug.")
