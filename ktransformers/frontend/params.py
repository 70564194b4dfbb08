"""What a request may set: its sampling, its length and where it stops."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from ktransformers.errors import RequestError
from ktransformers.runner.sampling import Sampling

_MAX_STOPS, _MAX_STOP_LENGTH, _MAX_BREAKER_LENGTH = 64, 1024, 40
MAX_LOGPROBS = 20


@dataclass(frozen=True)
class SamplingParams:
    max_tokens: int | None = None  # None, or more than fits, runs to the end of the context
    sampling: Sampling = field(default_factory=Sampling)
    stop: str | Sequence[str] | None = None  # these end the answer's text, and not its reasoning or a call
    ignore_eos: bool = False
    logprobs: int | None = None  # how many of the likeliest tokens to report beside each chosen one
    cache_salt: str = ""  # requests with different salts share nothing of the prefix cache
    echo: bool = False  # the answer begins with its prompt, and so do its logprobs. max_tokens may then be 0
    dry_sequence_breakers: Sequence[str] = ("\n", ":", '"', "*")  # a repeated run does not reach across these
    return_progress: bool = False  # parts of the kind "progress" come while the prompt is read

    def __post_init__(self) -> None:
        limit: object = self.max_tokens
        if limit is not None and not (isinstance(limit, Integral) and int(limit) >= (not self.echo)):
            raise RequestError(f"max_tokens must be a positive integer, not {limit!r}.", "max_tokens")
        if isinstance(self.stop, Iterator):  # it can be read only once
            object.__setattr__(self, "stop", list(self.stop))
        stops = self.stop_strings
        if len(stops) > _MAX_STOPS or not all(
            isinstance(stop, str) and len(stop) <= _MAX_STOP_LENGTH for stop in stops
        ):
            raise RequestError(
                f"stop must be at most {_MAX_STOPS} strings of up to {_MAX_STOP_LENGTH} characters.", "stop"
            )
        breakers = self.dry_sequence_breakers
        if len(breakers) > _MAX_STOPS or any(len(text) > _MAX_BREAKER_LENGTH for text in breakers):
            raise RequestError(
                f"dry_sequence_breakers takes up to {_MAX_STOPS} strings of up to {_MAX_BREAKER_LENGTH} characters.",
                "dry_sequence_breakers",
            )
        if not 0 <= (self.logprobs or 0) <= MAX_LOGPROBS:
            raise RequestError(f"Ask for the logprobs of 0 to {MAX_LOGPROBS} likeliest tokens.", "logprobs")
        salt: object = self.cache_salt
        if not isinstance(salt, str):
            raise RequestError(f"cache_salt must be a string, not {salt!r:.40}.", "cache_salt")

    def updated(self, **given: Any) -> "SamplingParams":
        """With other values for its own fields or those of its sampling. None changes nothing."""
        given = {name: value for name, value in given.items() if value is not None}
        own = {name: given.pop(name) for name in vars(self) if name in given}
        return replace(self, sampling=replace(self.sampling, **given), **own)

    @property
    def stop_strings(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) or not isinstance(self.stop, Iterable) else self.stop
        return [stop for stop in stops if stop]


DEFAULT_PARAMS = SamplingParams(sampling=Sampling(temperature=1))  # for a model that recommends nothing
