from doctor.facts.cpu import Cpu
from doctor.facts.extension import Extension
from doctor.finding import Finding, format_bytes, plural


def check_nodes(cpu: Cpu, extension: Extension) -> Finding:
    id = "numa.nodes"
    if len(cpu.nodes) == 1:
        return Finding(id, "ok", "One node: all memory is equally near.")
    if empty := [node for node in cpu.usable_nodes if node.memory == 0]:
        return Finding(
            id,
            "warn",
            f"Node {empty[0].id} has cores but no memory, so all their reads are remote and decoding is slower.",
            "Spread the memory modules over all sockets and channels, or set one NUMA node per socket in the BIOS.",
        )
    if not extension.numa_allowed:
        return Finding(
            id,
            "warn",
            "Placing memory on NUMA nodes is denied, so the weights may crowd one node and decoding is slower.",
            "In a container, add this to `docker run`: --cap-add SYS_NICE",
        )
    layout = "; ".join(
        f"node {node.id} has {plural(node.cores, 'usable core')} and {format_bytes(node.memory or 0)}"
        for node in cpu.nodes
    )
    return Finding(id, "ok", f"{len(cpu.nodes)} nodes: {layout}.")
