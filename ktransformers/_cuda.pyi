"""csrc/cuda/device.h describes each function. A tensor is a DLPack capsule, and a stream its handle."""

COLUMN_STEP: int
WIDEST_HEAD: int
WIDEST_LATENT: int
PARTIAL_TAIL: int

def runtime_version() -> int: ...
def multiply(
    stream: int, format: str, panels: object, columns: int, book: object, x: object, choices: object, y: object
) -> None: ...
def dequantize(stream: int, format: str, panels: object, columns: int, book: object, out: object) -> None: ...
def attend(
    stream: int,
    queries: object,
    cache: object,
    positions: object,
    pages: object,
    page_offsets: object,
    sinks: object,
    window: int,
    partials: object,
    out: object,
) -> None: ...
def call_in_order(stream: int, device: int, callback: object, /) -> None: ...
