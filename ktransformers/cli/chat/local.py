"""The model that `kt chat` loads itself."""

import gc
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from typing import Any, NamedTuple

from kt_machine.machine import Machine
from kt_machine.process import return_free_memory
from ktransformers.chat.request import Chat
from ktransformers.cli.chat.answer import Ending, Events, Message, Usage
from ktransformers.cli.loading import loaded
from ktransformers.config import EngineConfig
from ktransformers.errors import KTransformersError, ModelError
from ktransformers.frontend.params import DEFAULT_PARAMS, SamplingParams
from ktransformers.frontend.service import Service
from ktransformers.loading.loader import ModelLoader
from ktransformers.loading.serving import Loaded

Load = Callable[[str, EngineConfig], AbstractContextManager[Loaded]]


class _Source(NamedTuple):
    model: str
    config: EngineConfig


class LocalModel:
    """Only one model is in memory at a time. Its first adapter answers, if it has any."""

    def __init__(self, model: str, config: EngineConfig, load: Load = loaded) -> None:
        self._load, self._held = load, ExitStack()
        self._base: Service | None = None
        self._sources: dict[str, _Source] = {}  # of each model and adapter that has been loaded, by name
        self._source = _Source(model, config)
        base = self._open(self._source)
        self.model = base.adapters[0] if base.adapters else base.name

    @property
    def defaults(self) -> SamplingParams:
        params = self._service().defaults
        recommends_nothing = params.sampling == DEFAULT_PARAMS.sampling  # and temperature 1 rambles
        return params.updated(temperature=0.7, top_p=0.95) if recommends_nothing else params

    def models(self) -> list[str]:
        return list(self._sources)

    def switch(self, model: str) -> None:
        source = self._sources.get(model) or _Source(model, replace(self._source.config, experts=None, adapters=()))
        if source != self._source:
            # The download and most errors come before the old model leaves, which it must to make room.
            _ = ModelLoader(*source, Machine().cpu).graph
            self._free()
            try:
                self._open(source)
            except KTransformersError as error:
                raise ModelError(f"{error} Your next message loads {self.model} again.") from None
        self.model = model if model in dict(source.config.adapters) else self._loaded().name

    def prompt(self, messages: list[Message]) -> str:
        service = self._service()
        return service.detokenize(service.tokenize(Chat(messages)))

    def chat(self, messages: list[Message], settings: Mapping[str, Any]) -> Events:
        params = self.defaults.updated(**settings, return_progress=True)
        return _events(self._service(), messages, params)

    def close(self) -> None:
        self._base = None
        self._held.close()

    def _free(self) -> None:
        self.close()
        gc.collect()
        return_free_memory()

    def _open(self, source: _Source) -> Service:
        self._base = base = self._held.enter_context(self._load(*source)).service
        self._source = source
        self._sources |= dict.fromkeys((base.name, *base.adapters), source)
        return base

    def _loaded(self) -> Service:
        """A switch that failed or was interrupted leaves no model in memory."""
        return self._base or self._open(self._source)

    def _service(self) -> Service:
        base = self._loaded()
        return base.with_adapter(self.model) if self.model in base.adapters else base


def _events(service: Service, messages: list[Message], params: SamplingParams) -> Events:
    generation = service.chat(Chat(messages), params)
    with closing(generation.parts()) as parts:
        for part in parts:
            if part.kind != "progress":
                yield part
            elif progress := generation.progress:
                yield progress
    usage = Usage(len(generation.token_ids), generation.prompt_tokens, generation.cached_tokens)
    yield Ending(generation.finish_reason == "length", usage)
