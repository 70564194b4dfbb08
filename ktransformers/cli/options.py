"""The argument and the flags that the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ktransformers.config import EngineConfig
from ktransformers.errors import RequestError

MODEL_HELP = (
    "A GGUF file, a folder of GGUF or safetensors files, or a hub id: org/name, org/name@revision or "
    "org/name-GGUF:Q4_K_M."
)

Model = Annotated[str, typer.Argument(help=MODEL_HELP)]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Compute threads.  [default: the physical cores]")]
Context = Annotated[
    int | None, typer.Option(metavar="N", help="Context length: prompt and answer together.  [default: what fits]")
]
Device = Annotated[
    str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where to compute. cuda fails if no GPU can be used.")
]
Quantize = Annotated[str | None, typer.Option(metavar="q8_0|q4_k", help="Convert float weights as they load.")]
Experts = Annotated[
    str | None, typer.Option(metavar="PATH", help="Take the routed experts from this GGUF of the same model.")
]
GpuLayers = Annotated[
    int | None, typer.Option(metavar="N", help="How many of the last layers run on GPUs.  [default: all that fit]")
]
GpuExperts = Annotated[
    int | None,
    typer.Option(metavar="N", help="Routed experts in VRAM, for each GPU layer.  [default: what fits]"),
]
KvCache = Annotated[
    str,
    typer.Option(metavar="f16|int8", help="KV cache dtype. int8 takes 56% of the memory, and is lossy."),
]
Speculate = Annotated[
    str, typer.Option(metavar="auto|off", help="Guess tokens ahead where that is faster. Answers do not change.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def config_from(
    threads: int | None,
    context: int | None,
    device: str,
    quantize: str | None,
    experts: str | None,
    gpu_layers: int | None,
    gpu_experts: int | None,
    kv_cache: str,
    speculate: str,
) -> EngineConfig:
    with as_flags():
        return EngineConfig(threads, context, device, quantize, experts, gpu_layers, gpu_experts, kv_cache, speculate)


@contextmanager
def as_flags() -> Iterator[None]:
    """Reports a RequestError as a usage error of the flag with its parameter's name."""
    try:
        yield
    except RequestError as error:
        raise typer.BadParameter(str(error), param_hint=f"--{error.parameter}".replace("_", "-")) from None
