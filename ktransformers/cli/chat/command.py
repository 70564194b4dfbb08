import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ktransformers.cli.options import (
    MODEL_HELP,
    Context,
    Device,
    Experts,
    GpuExperts,
    GpuLayers,
    KvCache,
    Quantize,
    Speculate,
    Threads,
    config_from,
)
from ktransformers.config import EngineConfig

if TYPE_CHECKING:
    from ktransformers.cli.chat.answer import Answerer
    from ktransformers.frontend.service import Service

_BARE_ADDRESS = re.compile(r"([\w.-]{1,200}|\[[\da-fA-F:]{2,45}\]):\d{1,5}(/v1)?/?")  # no hub id looks like this


def chat(
    model: Annotated[str, typer.Argument(help=f"{MODEL_HELP} Or the address of a running server.")],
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
    """Talk to a model in the terminal."""
    from ktransformers.cli.chat.conversation import converse

    config = config_from(threads, context, device, quantize, experts, gpu_layers, gpu_experts, kv_cache, speculate)
    if model.startswith(("http://", "https://")):
        from ktransformers.cli.chat.client import Client

        if config != EngineConfig():
            raise typer.BadParameter("A running server has its own settings. Give these flags to `kt serve`.")
        client = Client(model)
        converse(client.model, client.chat)
        return
    if _BARE_ADDRESS.fullmatch(model) and not Path(model).exists():
        raise typer.BadParameter(f"For a running server, give its whole address: http://{model}")

    from ktransformers.cli.loading import loaded

    with loaded(model, config) as result:
        converse(result.service.name, answerer_of(result.service))


def answerer_of(service: "Service") -> "Answerer":
    from ktransformers.chat.request import Chat
    from ktransformers.cli.chat.answer import Ending, Events, Message, Usage
    from ktransformers.frontend.params import DEFAULT_PARAMS

    params = service.defaults
    if params.sampling == DEFAULT_PARAMS.sampling:  # the model recommends nothing, and temperature 1 rambles
        params = params.updated(temperature=0.7, top_p=0.95)

    def answer(messages: list[Message]) -> Events:
        generation = service.chat(Chat(messages), params)
        yield from generation.parts()
        usage = Usage(len(generation.token_ids), generation.prompt_tokens, generation.cached_tokens)
        yield Ending(generation.finish_reason == "length", usage)

    return answer
