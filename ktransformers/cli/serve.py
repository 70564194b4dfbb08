import os
import re
import sys
from typing import Annotated

import typer

from ktransformers.cli.options import (
    Context,
    Device,
    Experts,
    GpuExperts,
    GpuLayers,
    KvCache,
    Model,
    Quantize,
    Speculate,
    Threads,
    as_flags,
    config_from,
)
from ktransformers.config import DEFAULT_CACHE_GB

_FOR_REQUESTS = "For requests that give none.  [default: the model's]"


def serve(
    model: Model,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 takes a free one.")] = 10002,
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The key that every route but /health asks for.  [default: KT_API_KEY]"),
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="ORIGIN", help="Let web pages from there call, or from anywhere with *.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="On loopback, also answer to this name, as behind a proxy.")
    ] = None,
    skip_doctor: Annotated[bool, typer.Option("--skip-doctor", help="Do not check the machine first.")] = False,
    name: Annotated[str | None, typer.Option(metavar="ID", help="What clients see the model listed as.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="X", help=_FOR_REQUESTS)] = None,
    top_p: Annotated[float | None, typer.Option(metavar="X", help=_FOR_REQUESTS)] = None,
    top_k: Annotated[int | None, typer.Option(metavar="N", help=_FOR_REQUESTS)] = None,
    repetition_penalty: Annotated[float | None, typer.Option(metavar="X", help=_FOR_REQUESTS)] = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help=_FOR_REQUESTS)] = None,
    force_think: Annotated[bool, typer.Option("--force-think", help="Begin each chat's answer with <think>.")] = False,
    lora: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="Serve this PEFT adapter too, to requests with NAME as their model."),
    ] = None,
    cache_dir: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Keep the prefix cache on disk too, so that it outlives a restart."),
    ] = None,
    cache_size: Annotated[
        float | None,
        typer.Option(metavar="GB", help=f"The most that --cache-dir holds.  [default: {DEFAULT_CACHE_GB:g}]"),
    ] = None,
    threads: Threads = None,
    context: Context = None,
    device: Device = "auto",
    quantize: Quantize = None,
    experts: Experts = None,
    gpu_layers: GpuLayers = None,
    gpu_experts: GpuExperts = None,
    kv_cache: KvCache = "f16",
    speculate: Speculate = "auto",
) -> None:
    """Serve a model over the APIs of OpenAI, Anthropic and Ollama."""
    from dataclasses import replace
    from ipaddress import ip_address

    from doctor.registry import FOR_SERVING
    from kt_machine.machine import Machine
    from ktransformers.cli.checking import check_machine
    from ktransformers.server.http.access import Access
    from ktransformers.server.http.listener import listen, url_of

    config, machine = (
        config_from(threads, context, device, quantize, experts, gpu_layers, gpu_experts, kv_cache, speculate),
        Machine(),
    )
    api_key, origins = _checked_key(api_key), [_checked_origin(origin) for origin in allow_origin or ()]
    if odd := next((name for name in allow_host or () if not re.fullmatch(r"[\w.-]+", name, re.ASCII)), None):
        raise typer.BadParameter(f"Give a name alone, such as llm.example.org, not {odd!r}.", param_hint="--allow-host")
    if name is not None and not (name.strip() and name.isprintable()):
        raise typer.BadParameter("Give some printable text.", param_hint="--name")
    if cache_size is not None and cache_dir is None:
        raise typer.BadParameter("It limits the cache on disk, so give --cache-dir too.", param_hint="--cache-size")
    with as_flags():
        adapters, size = (
            _checked_adapters(lora or [], name or model),
            DEFAULT_CACHE_GB if cache_size is None else cache_size,
        )
        config = replace(config, adapters=adapters, cache_dir=cache_dir, cache_size=size)
    defaults = _checked_defaults(
        temperature=temperature, top_p=top_p, top_k=top_k, repetition_penalty=repetition_penalty, max_tokens=max_tokens
    )
    with listen(host, port) as listener:
        if not skip_doctor:
            check_machine(machine, FOR_SERVING, "serve")
        on_loopback = ip_address(listener.getsockname()[0]).is_loopback
        if not on_loopback and not api_key:
            _say(f"warning: Anyone who can reach {host} can use this server. Give it an --api-key.")
        hosts = {name.lower().rstrip(".") for name in (host, *(allow_host or ()))} if on_loopback else None
        access = Access(api_key, origins, hosts)

        from ktransformers.cli.loading import loaded

        with loaded(model, config, machine) as result:
            from ktransformers.server.run import run_server

            own = result.service
            service = replace(
                own, name=name or own.name, defaults=own.defaults.updated(**defaults), force_think=force_think
            )
            ready = f"Ready at {url_of(listener)}/v1"
            run_server(service, result.summary.placement, access, listener, lambda: _say(ready))


def _checked_adapters(given: list[str], model: str) -> tuple[tuple[str, str], ...]:
    adapters: dict[str, str] = {}
    for text in given:
        from ktransformers.checkpoint.source.locate import name_of

        name, _, folder = text.partition("=")
        if not (name and folder and name == name.strip() and name.isprintable()):
            raise typer.BadParameter(
                f"Give a name and a folder, such as mine=./adapter, not {text!r}.", param_hint="--lora"
            )
        if name in (*adapters, name_of(model)):
            raise typer.BadParameter(f"The name {name} is taken. Give each adapter its own.", param_hint="--lora")
        adapters[name] = folder
    return tuple(adapters.items())


def _checked_defaults(**given: float | None) -> dict[str, float | None]:
    if any(value is not None for value in given.values()):
        from ktransformers.frontend.params import SamplingParams

        with as_flags():
            SamplingParams().updated(**given)
    return given


def _checked_key(given: str | None) -> str | None:
    """An empty key is most likely an unset variable, and must not silently turn authentication off."""
    key = os.environ.get("KT_API_KEY") if given is None else given
    if key is not None and not re.fullmatch(r"[!-~]+", key := key.strip()):
        message = "A key must be ASCII letters, digits or signs, with no spaces, and cannot be empty."
        raise typer.BadParameter(message, param_hint="KT_API_KEY" if given is None else "--api-key")
    return key


def _checked_origin(origin: str) -> str:
    """Normalized to the form of a browser's Origin header."""
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", plain := origin.lower().rstrip("/")):
        raise typer.BadParameter(
            f"Give *, or one such as http://localhost:3000, not {origin!r}.", param_hint="--allow-origin"
        )
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", plain)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
