"""The measurements of `kt bench`."""

import random
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from kt_machine.bandwidth import bytes_to_time
from kt_machine.memory import collect_memory
from ktransformers.backends.cpu.roofline import Roofline, least_seconds, mean_rates
from ktransformers.backends.cpu.runner import CpuRunner
from ktransformers.engine.scheduler import step_size
from ktransformers.errors import RequestError
from ktransformers.frontend.params import SamplingParams
from ktransformers.frontend.service import Service
from ktransformers.loading.scoring import PASSAGE
from ktransformers.loading.serving import Loaded
from ktransformers.runner.sampling import Draw, Sampling
from ktransformers.runner.step import SequenceChunk, Step

_REPETITIONS = 3
_OPENING = "Here is where rain comes from. Rain"


class Timing(NamedTuple):
    tokens_per_second: float  # of all sequences together
    seconds_per_token: dict[str, float]  # by op, slowest first
    roofline_seconds_per_token: dict[str, float]  # by op, if the machine's rates are known


class SpeculativeTiming(NamedTuple):
    tokens_per_second: float
    drafted_tokens: int
    accepted_tokens: int


def roofline_of(loaded: Loaded) -> Roofline | None:
    """The machine's limits, unless a GPU shares the work."""
    if loaded.placement.shares:
        return None
    return Roofline(loaded.runner.weights.host, bytes_to_time(loaded.summary.threads, collect_memory()))


def gpu_figures_of(loaded: Loaded) -> dict[str, Any] | None:
    if isinstance(loaded.runner, CpuRunner):
        return None
    from ktransformers.backends.cuda.figures import gpu_figures

    return gpu_figures(loaded.runner, loaded.service.context)


def time_speculation(service: Service, tokens: int) -> dict[str, SpeculativeTiming]:
    """Its gain depends on the text, so the engine writes a new one, and repeats one. A short context allows neither."""
    found, params = {}, SamplingParams(max(1, tokens), Sampling(), ignore_eos=True)
    for name, text in {"prose": _OPENING, "repeat": f"{_OPENING}{PASSAGE}.\n\n{_OPENING}{PASSAGE[:40]}"}.items():
        if 1 < tokens <= service.context - len(prompt := service.tokenizer.encode(text)):
            list((answer := service.complete(prompt, params)).parts())
            rate = (tokens - 1) / (answer.last_token_time - answer.first_token_time)
            found[name] = SpeculativeTiming(rate, answer.drafted_tokens, answer.accepted_tokens)
    return found


class Stopwatch:
    """Runs the steps that the engine would without speculation, on random tokens, as llama-bench does."""

    def __init__(
        self, loaded: Loaded, depth: int, concurrency: int, longest: int, roofline: Roofline | None = None
    ) -> None:
        self._placement, self._roofline = loaded.placement, roofline
        self._steps: list[Step] = []
        self._runner, self._vocabulary, self._depth = loaded.runner, loaded.service.vocabulary, depth
        self._random = random.Random(0)
        pages_per_seq = -(-(depth + longest) // self._runner.page_size)
        fits = pages_per_seq * concurrency <= self._runner.num_pages and concurrency <= self._runner.num_state_slots
        if depth + longest > loaded.service.context or not fits:
            raise RequestError(
                f"{concurrency} x {depth + longest:,} tokens do not fit the context of {loaded.service.context:,} "
                "or the memory. Lower --depth, --prompt, --generate or --concurrency."
            )
        self._pages = [range(seq * pages_per_seq, (seq + 1) * pages_per_seq) for seq in range(concurrency)]
        self._states = {pages: state for state, pages in enumerate(self._pages)}
        self._rings = {pages: [page % self._runner.num_window_pages for page in pages] for pages in self._pages}
        self._prefill(0, depth)

    def prefill(self, tokens: int) -> Timing:
        return self._measure(tokens, lambda: self._prefill(self._depth, tokens))

    def decode(self, tokens: int) -> Timing:
        def run() -> None:
            for position in range(self._depth, self._depth + tokens):
                self._run(Step.of(self._chunk(pages, position, 1, last=True) for pages in self._pages))

        return self._measure(tokens, run)

    def _prefill(self, start: int, tokens: int) -> None:
        end = start + tokens
        for pages in self._pages:
            position = start
            while count := step_size(end - position, self._runner.long_steps):
                self._run(Step.of([self._chunk(pages, position, count, last=position + count == end)]))
                position += count

    def _run(self, step: Step) -> None:
        self._steps.append(step)
        self._runner.run(step)

    def _chunk(self, pages: range, position: int, count: int, last: bool) -> SequenceChunk:
        tokens = [self._random.randrange(self._vocabulary) for _ in range(count)]
        outputs = [Draw(Sampling(), 0, tokens, count)] if last else []
        return SequenceChunk(tokens, position, pages, outputs, self._states[pages], window_pages=self._rings[pages])

    def _measure(self, tokens: int, run: Callable[[], None]) -> Timing:
        if not tokens:
            return Timing(0.0, {}, {})
        run()  # the first run commits the memory
        before, durations = self._runner.seconds_by_op(), []
        rates = [self._roofline.measure()] if self._roofline else []
        for _ in range(_REPETITIONS):
            self._steps.clear()
            start = time.perf_counter()
            run()
            durations.append(time.perf_counter() - start)
            rates += [self._roofline.measure()] if self._roofline else []
        total = tokens * len(self._pages)
        spent = {op: (s - before[op]) / (total * _REPETITIONS) for op, s in self._runner.seconds_by_op().items()}
        graph, packings = self._placement.layout.graph.main, self._placement.packings
        least = least_seconds(graph, packings, self._steps, mean_rates(rates)) if rates else {}
        slowest_first = dict(sorted(spent.items(), key=lambda item: -item[1]))
        return Timing(total / statistics.mean(durations), slowest_first, {op: s / total for op, s in least.items()})
