"""What all ops share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ktransformers.graph.weight import Weight


@dataclass(frozen=True, eq=False)
class Value:
    dim: int


@dataclass(frozen=True, eq=False)
class BaseOp:
    name: str  # what it does in its layer, for profiles
    outputs: tuple[Value, ...]
    layer: int | None = field(default=None, kw_only=True)

    @property
    def inputs(self) -> list[Value]:
        return [value for value in vars(self).values() if isinstance(value, Value)]

    @property
    def matrices(self) -> tuple[Weight, ...]:
        return ()

    @property
    def adapter_matrices(self) -> tuple[Weight, ...]:
        return ()

    @property
    def caches(self) -> Mapping[object, int]:
        """The bytes that a token takes in each of its KV caches. Ops on one device share a cache with the same key."""
        return {}

    @property
    def window_cache(self) -> object:
        """The key of that one of its caches which keeps only a sliding window, or None."""
        return None

    @property
    def kv_bytes_per_token(self) -> int:
        return sum(self.caches.values())

    @property
    def state_bytes_per_sequence(self) -> int:
        return 0

    @property
    def label(self) -> str:
        return f"the op {self.name}" if self.layer is None else f"layer {self.layer}, in the op {self.name}"
