"""Our compiled extension: whether it loads, and which kernel sets it holds."""

from dataclasses import dataclass, field

from doctor.facts.child import ProbeError, run_probe


@dataclass(frozen=True)
class Extension:
    error: str | None = None
    compiler: str = ""
    kernel_sets: dict[str, list[str]] = field(default_factory=dict)  # slowest first, each with the features it needs

    def runnable_sets(self, features: frozenset[str]) -> list[str]:
        return [name for name, needs in self.kernel_sets.items() if features.issuperset(needs)]


def collect_extension() -> Extension:
    try:
        return Extension(**run_probe("doctor.probes.extension"))
    except ProbeError as error:
        return Extension(error=str(error))
