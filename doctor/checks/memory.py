from doctor.facts.memory import Memory
from doctor.finding import Finding, format_bytes

_SMALLEST_USEFUL = 1e9


def check_available(memory: Memory) -> Finding:
    whole = f"a cgroup's limit of {format_bytes(memory.limit)}" if memory.limit else format_bytes(memory.total)
    summary = f"{format_bytes(memory.available)} available, of {whole}"
    if memory.available < _SMALLEST_USEFUL:
        return Finding("memory.available", "warn", f"Only {summary}: few models fit.", more_memory(memory))
    return Finding("memory.available", "ok", f"{summary}.")


def more_memory(memory: Memory) -> str:
    return "Raise the container's or the service's memory limit." if memory.limit else "Close other programs."


def check_huge_pages(memory: Memory) -> Finding:
    id = "memory.huge_pages"
    if memory.huge_pages is None:
        return Finding(id, "skip", "This system has no transparent huge pages.")
    if memory.huge_pages == "never":
        return Finding(
            id,
            "warn",
            "Transparent huge pages are off, so loading and decoding are slower.",
            "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled",
        )
    return Finding(id, "ok", f"The weights can use huge pages ({memory.huge_pages}).")
