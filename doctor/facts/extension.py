"""Our compiled extension: whether it loads, and what it says of this processor."""

import os
from dataclasses import dataclass, field

from doctor.facts.child import ProbeError, run_probe
from doctor.facts.cpu import Cpu


@dataclass(frozen=True)
class Extension:
    error: str | None = None
    compiler: str = ""
    features: list[str] = field(default_factory=list)
    kernel_sets: dict[str, list[str]] = field(default_factory=dict)  # slowest first, each with its missing features
    numa_allowed: bool = True
    forced_set: str | None = None

    @property
    def runnable_sets(self) -> list[str]:
        return [name for name, missing in self.kernel_sets.items() if not missing]


def forced_kernel_set() -> str | None:
    return os.environ.get("KT_ISA", "").strip().lower() or None


def collect_extension(cpu: Cpu) -> Extension:
    try:
        found = run_probe("doctor.probes.extension", [node.id for node in cpu.usable_nodes])
    except ProbeError as error:
        return Extension(error=str(error))
    return Extension(**found, forced_set=forced_kernel_set())
