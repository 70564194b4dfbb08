import json
from typing import Annotated

import typer

from ktransformers.cli.options import (
    AsJson,
    Context,
    Device,
    Experts,
    GpuExperts,
    GpuLayers,
    Model,
    Quantize,
    Threads,
    settings_from,
)


def bench(
    model: Model,
    prompt: Annotated[int, typer.Option(metavar="N", min=0, help="Tokens to prefill; 0 skips this.")] = 512,
    generate: Annotated[int, typer.Option(metavar="N", min=0, help="Tokens to decode; 0 skips this.")] = 128,
    depth: Annotated[int, typer.Option(metavar="N", min=0, help="Tokens already in the context.")] = 0,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, max=64, help="Sequences at once.")] = 1,
    profile: Annotated[bool, typer.Option("--profile", help="Show the time in each op.")] = False,
    as_json: AsJson = False,
    threads: Threads = None,
    context: Context = None,
    device: Device = "auto",
    quantize: Quantize = None,
    experts: Experts = None,
    gpu_layers: GpuLayers = None,
    gpu_experts: GpuExperts = None,
) -> None:
    """Measure how fast a model reads a prompt and generates."""
    settings = settings_from(threads, context, device, quantize, experts, gpu_layers, gpu_experts)
    if not prompt and not generate:
        raise typer.BadParameter("--prompt and --generate are both 0, which leaves nothing to measure.")

    from ktransformers.cli.loading import loaded
    from ktransformers.cli.timing import Stopwatch

    with loaded(model, settings) as result:
        stopwatch = Stopwatch(result, depth, concurrency, longest=max(prompt, generate))
        phases = {"prefill": stopwatch.prefill(prompt), "decode": stopwatch.decode(generate)}
    if as_json:
        document: dict[str, object] = {
            "schema": 1,
            "kernels": result.summary.kernels,
            "threads": result.summary.threads,
            "placement": result.summary.placement,
        }
        document |= {f"{name}_tokens_per_second": timing.tokens_per_second for name, timing in phases.items()}
        if profile:
            document["profile"] = {name: timing.seconds_per_token for name, timing in phases.items()}
        print(json.dumps(document, indent=2))
        return
    for name, timing in phases.items():
        if not timing.tokens_per_second:
            continue
        print(f"{name:<8} {timing.tokens_per_second:,.1f} tokens/s")
        for op, seconds in timing.seconds_per_token.items() if profile else ():
            print(f"  {op:<18}{seconds * 1e6:>10,.1f} us/token {seconds * timing.tokens_per_second:>7.1%}")
