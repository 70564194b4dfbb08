"""How a model is to be loaded: the arguments of `LLM`, and the same flags of the commands."""

import re
from dataclasses import dataclass
from numbers import Integral

from ktransformers.errors import MachineError, RequestError

QUANTIZATIONS = ("q8_0", "q4_k")
MOST_THREADS = 1024


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    context: int | None = None
    device: str = "auto"
    quantize: str | None = None
    experts: str | None = None

    def __post_init__(self) -> None:
        if not _absent_or_within(self.threads, 1, MOST_THREADS):
            raise RequestError(f"threads must be an integer from 1 to {MOST_THREADS}, not {self.threads!r}.", "threads")
        if not _absent_or_within(self.context, 2, 2**31 - 1):
            raise RequestError(f"context must be a number of tokens, at least 2, not {self.context!r}.", "context")
        if self.quantize is not None and str(self.quantize).lower() not in QUANTIZATIONS:
            raise RequestError(f"quantize must be {' or '.join(QUANTIZATIONS)}, not {self.quantize!r}.", "quantize")
        if re.fullmatch(r"cuda(:\d+)?", str(self.device)):
            raise MachineError(f"The device {self.device} cannot be used: this release has no GPU back end. Use cpu.")
        if self.device not in ("auto", "cpu"):
            raise RequestError(f"device must be auto, cpu or cuda[:N], not {self.device!r}.", "device")


def _absent_or_within(value: object, low: int, high: int) -> bool:
    return value is None or (isinstance(value, Integral) and low <= int(value) <= high)
