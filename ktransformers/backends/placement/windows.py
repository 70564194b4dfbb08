"""How much of the KV cache goes to the layers with a sliding window."""

from ktransformers.backends.cpu.extension import core
from ktransformers.graph.ops import Graph
from ktransformers.runner.step import WINDOW_SHARE


def window_pages(graph: Graph, step_tokens: int, cache_tokens: int = 0) -> int:
    """One sequence's window and a step, with a page at either end. The rest serves others, and the prefix cache."""
    return 2 + -(-(graph.window + step_tokens + cache_tokens // WINDOW_SHARE) // core.PAGE_TOKENS)


def least_window_bytes(graph: Graph, step_tokens: int) -> int:
    return (1 + window_pages(graph, step_tokens)) * core.PAGE_TOKENS * graph.window_bytes_per_token


def planned_bytes_per_token(graph: Graph) -> int:
    """What each token of the KV cache's capacity adds to that."""
    return graph.kv_bytes_per_token + -(-graph.window_bytes_per_token // WINDOW_SHARE)
