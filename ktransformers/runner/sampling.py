"""How a token is chosen from logits: biases and DRY, penalties, a mask, temperature, top-k, top-p, and then min-p."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from numbers import Integral, Real

from ktransformers.errors import RequestError

_RANGES = {
    "temperature": (0, 100),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repetition_penalty": (0.01, 100),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "dry_multiplier": (0, 100),
    "dry_base": (1, 100),
}


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int = 0  # 0 and -1 keep every token
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0  # counts the prompt too
    presence_penalty: float = 0.0  # these two count generated tokens only
    frequency_penalty: float = 0.0
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    repetition_window: int = -1  # how many of the last tokens the repetition penalty counts, or -1 for all
    dry_multiplier: float = 0.0  # see dry.py
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = -1
    dry_breakers: Set[int] = frozenset()

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and not value < low and value <= high):
                raise RequestError(f"{name} must be a number from {low} to {high}, not {value!r}.", name)
        top_k: object = self.top_k
        if not isinstance(top_k, Integral) or self.top_k < -1:
            raise RequestError(f"top_k must be a positive integer, or 0 for no limit, not {top_k!r}.", "top_k")
        for name in ("repetition_window", "dry_penalty_last_n"):
            if not isinstance(window := getattr(self, name), Integral) or int(window) < -1:
                raise RequestError(f"{name} must be a number of tokens, or -1 for all, not {window!r}.", name)
        length: object = self.dry_allowed_length
        if not isinstance(length, Integral) or not 0 <= self.dry_allowed_length <= 100:
            raise RequestError(
                f"dry_allowed_length must be from 0 to 100 tokens, not {length!r}.", "dry_allowed_length"
            )
        seed: object = self.seed
        if not isinstance(seed, Integral | None):
            raise RequestError(f"seed must be an integer, not {seed!r}.", "seed")
        if not all(-100 <= bias <= 100 for bias in self.logit_bias.values()):
            raise RequestError("logit_bias must map token ids to numbers from -100 to 100.", "logit_bias")

    @property
    def penalizes(self) -> bool:
        return (self.repetition_penalty, self.presence_penalty, self.frequency_penalty) != (1, 0, 0)


@dataclass(slots=True)
class Draw:
    """One choice. It depends on nothing else, so a sequence can be batched, paused or recomputed freely."""

    sampling: Sampling
    seed: int
    tokens: Sequence[int]
    prompt_length: int
    allowed: bytes = b""  # a bit for each token, in words of 32, or empty for all
    keeps_logits: bool = False
