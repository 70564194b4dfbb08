"""Wires a checkpoint, its family, a back end and the engine together, and offers the result as the `LLM` class."""

import logging
import os
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from doctor.checks.cpu import thread_reason
from doctor.checks.wheel import why_no_gpu
from doctor.facts.cpu import place_threads
from doctor.facts.machine import Machine
from doctor.facts.memory import collect_memory
from doctor.finding import format_bytes
from ktransformers.backends.native.kernel_set import choose_kernels
from ktransformers.backends.native.packing import bytes_by_format
from ktransformers.backends.native.runner import NativeRunner
from ktransformers.blueprint import Blueprint
from ktransformers.checkpoint.combine import open_model
from ktransformers.checkpoint.locate import short_name
from ktransformers.engine.loop import Engine
from ktransformers.graph.sampling import Sampling
from ktransformers.models import build_graph, family_of
from ktransformers.service import Generation, Options, Service
from ktransformers.settings import Settings
from ktransformers.summary import Summary
from ktransformers.text.chat_template import Message
from ktransformers.text.tokenizer import Tokenizer

_log = logging.getLogger(__name__)

# Given the bytes to read, it opens a display and gives the function to call with each number of bytes read.
Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class Loaded:
    service: Service
    summary: Summary
    runner: NativeRunner


def _why_on_the_cpu(machine: Machine) -> str:
    if machine.provenance.cuda and not machine.driver.gpus:
        return f"{why_no_gpu(machine.driver)}, and this release has no GPU back end"
    return "this release has no GPU back end"


def load(
    model: str, settings: Settings, machine: Machine, progress: Progress = lambda _: nullcontext(lambda _: None)
) -> Loaded:
    """Everything that can be refused from headers is refused before a weight is read."""
    cpu = machine.cpu
    kernels = choose_kernels(cpu)
    threads = settings.threads or cpu.default_threads
    if threads > (useful := min(sum(len(node.cpus) for node in cpu.nodes), max(1, cpu.quota or threads))):
        _log.warning("%d threads on %g processors will be slow. Leave the number of threads unset.", threads, useful)

    checkpoint = open_model(model, settings.experts, check_config=family_of)
    graph = build_graph(checkpoint)
    tokenizer = Tokenizer.of(checkpoint)
    if tokenizer.size > graph.logits.width:
        _log.warning("The tokenizer has more tokens than the weights know. Check that it is this model's own.")
    trained_context, memory = checkpoint.config.context, collect_memory(machine.root)
    blueprint = Blueprint.of(graph, trained_context, settings, memory)
    packings, (context, cache_tokens, sequences, _) = blueprint.packings, blueprint.capacity
    if settings.quantize and all(packing.format == packing.weight.type for packing in packings):
        _log.warning("%s has no float weights to quantize, so it runs as it is.", model)
    if blueprint.mapped_bytes:
        _log.warning(
            "The model needs %s and its KV cache, but %s of memory is available. So %s of experts stay mapped from "
            "disk, where they are several times slower. A smaller quantization, or more memory, would let them load.",
            *map(format_bytes, (blueprint.footprint.loaded, memory.available, blueprint.mapped_bytes)),
        )

    page_tokens = NativeRunner.page_tokens
    pages = min(-(-cache_tokens // page_tokens), sequences * -(-context // page_tokens))
    workers = place_threads(cpu, threads)
    with progress(sum(packing.stored_bytes for packing in packings if not packing.mapped)) as advance:
        runner = NativeRunner(graph, packings, kernels.name, workers, pages, sequences, advance)
    name = short_name(Path(model).expanduser()) if Path(model).expanduser().exists() else model
    summary = Summary(
        name=name,
        family=checkpoint.config.text("model_type"),
        bytes_by_format=bytes_by_format(packings),
        mapped_bytes=blueprint.mapped_bytes,
        experts_source=checkpoint.experts_source,
        kernels=kernels.name,
        kernels_reason=kernels.reason,
        threads=threads,
        threads_reason="as asked" if settings.threads else thread_reason(cpu),
        device_reason="as asked" if settings.device == "cpu" else _why_on_the_cpu(machine),
        nodes=len(workers),
        interleaved=runner.interleaved,
        context=context,
        context_reason=(
            "as asked"
            if settings.context
            else "the model's own"
            if context == trained_context
            else "the usual beside mapped experts"
            if blueprint.mapped_bytes
            else "all that fits in memory"
        ),
        cache_bytes_per_token=graph.state_bytes_per_token,
        template_fault=tokenizer.chat_template.fault(),
    )
    return Loaded(Service(name, Engine(runner), tokenizer, graph.logits.width, context), summary, runner)


class GenerationOptions(TypedDict, total=False):
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool


@dataclass(frozen=True)
class Completion:
    text: str
    token_ids: list[int]  # all that were generated, including one that ended the text
    finish_reason: str  # "stop" or "length"
    prompt_tokens: int


class LLM:
    """A loaded model. Calls from several threads share its steps. See docs/python.md."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        threads: int | None = None,
        context: int | None = None,
        device: str = "auto",
        quantize: str | None = None,
        experts: str | os.PathLike[str] | None = None,
    ) -> None:
        settings = Settings(threads, context, device, quantize, None if experts is None else os.fspath(experts))
        self._service = load(os.fspath(model), settings, Machine()).service
        self._close = weakref.finalize(self, self._service.engine.close)

    def tokenize(self, text: str) -> list[int]:
        """The tokens that `generate` would read, with a beginning-of-text token if the model uses one."""
        return self._service.tokenizer.encode(text)

    def logits(self, token_ids: Iterable[int]) -> NDArray[np.float32]:
        """Row i scores the token that follows token_ids[i]."""
        return self._service.logits(token_ids)

    def generate(
        self,
        prompt: str | Sequence[int],
        max_tokens: int | None = 64,
        temperature: float = 0,
        **options: Unpack[GenerationOptions],
    ) -> Completion:
        """Continues a text, or a list of token ids."""
        return _completed(self._service.complete(prompt, _options(max_tokens, temperature, options)))

    def chat(
        self,
        messages: Sequence[Message],
        max_tokens: int | None = 64,
        temperature: float = 0,
        **options: Unpack[GenerationOptions],
    ) -> Completion:
        """Answers a conversation, through the model's chat template."""
        return _completed(self._service.chat(messages, _options(max_tokens, temperature, options)))

    def stream(
        self,
        prompt_or_messages: str | Sequence[int] | Sequence[Message],
        max_tokens: int | None = 64,
        temperature: float = 0,
        **options: Unpack[GenerationOptions],
    ) -> Generator[str, None, None]:
        """The text of `generate` or `chat`, as it comes. Closing or dropping the generator stops the work."""
        given: Any = prompt_or_messages
        is_chat = isinstance(given, Sequence) and len(given) > 0 and isinstance(given[0], Mapping)
        start = self._service.chat if is_chat else self._service.complete
        return self._keeping_alive(start(given, _options(max_tokens, temperature, options)))

    def close(self) -> None:
        """Frees the weights and stops the threads."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _keeping_alive(self, generation: Generation) -> Generator[str, None, None]:
        """Holds `self`, so that `LLM(model).stream(text)` is not closed before it is read."""
        yield from generation.pieces()


def _options(max_tokens: int | None, temperature: float, given: GenerationOptions) -> Options:
    known = GenerationOptions.__annotations__
    if unknown := sorted(given.keys() - known.keys()):
        raise TypeError(f"Unknown option {unknown[0]}. The options are: max_tokens, temperature, {', '.join(known)}.")
    rest: dict[str, Any] = dict(given)
    stop, ignore_eos = rest.pop("stop", None), rest.pop("ignore_eos", False)
    return Options(max_tokens, Sampling(temperature, **rest), stop, ignore_eos)


def _completed(generation: Generation) -> Completion:
    text = "".join(generation.pieces())
    return Completion(text, generation.token_ids, str(generation.finish_reason), generation.prompt_tokens)
