"""The processors that this process may use, and their NUMA nodes."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from doctor.facts.system import ROOT, cgroup_folders, counter, parse_list, read


@dataclass(frozen=True)
class Node:
    id: int
    cpus: tuple[int, ...]  # only those in the affinity mask
    cores: int
    memory: int | None


@dataclass(frozen=True)
class Cpu:
    model: str
    architecture: str
    nodes: tuple[Node, ...]
    quota: float | None  # a cgroup's limit, in processors

    @property
    def cores(self) -> int:
        return sum(node.cores for node in self.nodes)

    @property
    def usable_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.cpus]

    @property
    def default_threads(self) -> int:
        """A core's second thread adds no memory bandwidth, and threads beyond a quota are throttled together."""
        return max(1, min(self.cores, int(self.quota))) if self.quota else self.cores


def collect_cpu(root: Path = ROOT, allowed: set[int] | None = None) -> Cpu:
    if allowed is None:
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    system = root / "sys/devices/system"

    def node(id: int, cpus: set[int], memory: int | None) -> Node:
        cores = {read(system / f"cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus}
        return Node(id, tuple(sorted(cpus)), len(cores), memory)

    nodes = [
        node(
            id,
            parse_list(read(system / f"node/node{id}/cpulist")) & allowed,
            counter(read(system / f"node/node{id}/meminfo"), "MemTotal"),
        )
        for id in sorted(parse_list(read(system / "node/online")))
    ]
    if not any(node.cpus for node in nodes):
        nodes = [node(0, allowed, None)]
    model = re.search(r"^model name\s*:\s*(.+)$", read(root / "proc/cpuinfo"), re.MULTILINE)
    return Cpu(model[1] if model else platform.machine(), platform.machine(), tuple(nodes), _quota(root))


def _quota(root: Path) -> float | None:
    quotas = []
    for folder in cgroup_folders(root, "cpu"):
        limit = read(folder / "cpu.max").split() or [read(folder / f"cpu.cfs_{n}_us") for n in ("quota", "period")]
        if len(limit) == 2 and all(part.isdigit() for part in limit):  # "max" and -1 mean no limit
            quotas.append(int(limit[0]) / int(limit[1]))
    return min(quotas, default=None)
