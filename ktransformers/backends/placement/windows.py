"""How much of the KV cache goes to the layers with a sliding window."""

from typing import NamedTuple

from ktransformers.backends.cpu.extension import core
from ktransformers.graph.ops import Graph
from ktransformers.runner.step import CACHED_WINDOWS, MAX_BATCHED_TOKENS, WINDOW_SHARE

_MIN_WINDOWS = 4  # for one conversation: the running one, and those at its resume points
_MIN_AMPLE = 12288  # tokens: a long step, or a short window for each of the most requests that run at once


class WindowBudget(NamedTuple):
    """Those layers hold `reserved` tokens, and one in `share` of the other layers' tokens."""

    reserved: int
    share: int

    def tokens(self, cache_tokens: int) -> int:
        return self.reserved + cache_tokens // self.share

    def suits(self, cache_tokens: int) -> bool:
        """A small KV cache has no use for all of the reserve."""
        return self.tokens(cache_tokens) <= cache_tokens

    def per_token(self, size: int) -> int:
        """What a cache with so many bytes a token takes, for each token of the other layers."""
        return -(-size // self.share)

    def kv_bytes_per_token(self, graph: Graph) -> int:
        return graph.kv_bytes_per_token + self.per_token(graph.window_bytes_per_token)


EVERY_TOKEN = WindowBudget(0, 1)


def budgets_for(graph: Graph) -> list[WindowBudget]:
    """In order of preference. A small reserve allows few requests at once, but may make room for more context."""
    if not graph.window:
        return [EVERY_TOKEN]
    window = graph.window + 2 * core.PAGE_TOKENS  # it begins and ends within a page
    ample, least = max(_MIN_AMPLE, CACHED_WINDOWS * window), _MIN_WINDOWS * window + MAX_BATCHED_TOKENS
    return [WindowBudget(ample, WINDOW_SHARE), EVERY_TOKEN, WindowBudget(least, WINDOW_SHARE)]
