import importlib


def probe(nodes: list[int]) -> dict[str, object]:
    core = importlib.import_module("ktransformers._core")
    return {
        "compiler": core.COMPILER,
        "features": core.cpu_features(),
        "kernel_sets": core.kernel_sets(),
        "numa_allowed": len(nodes) < 2 or core.Region(1).interleave(core.Pool([core.Node(n, 1, []) for n in nodes])),
    }
