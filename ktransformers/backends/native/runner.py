"""A graph, loaded into the extension and ready for steps."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from doctor.facts.cpu import Workers
from ktransformers.backends.native.extension import core
from ktransformers.backends.native.lowering import lower
from ktransformers.backends.native.packing import Packing
from ktransformers.backends.native.weights import Weights
from ktransformers.errors import MachineError
from ktransformers.graph.ops import Graph
from ktransformers.graph.sampling import Draw
from ktransformers.graph.step import Step, StepResult


class NativeRunner:
    page_tokens = core.PAGE_TOKENS

    def __init__(
        self,
        graph: Graph,
        packings: list[Packing],
        kernels: str,
        workers: Sequence[Workers],
        page_count: int,
        state_count: int = 1,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.page_count, self.state_count = page_count, state_count
        self._op_labels = [op.label for op in graph.ops]
        self._op_names = [*(op.name for op in graph.ops), "sample"]
        self._vocabulary = graph.logits.width
        try:
            pool = core.Pool([core.Node(*group) for group in workers])
        except RuntimeError as error:
            raise MachineError(f"Cannot start the compute threads: {error}. Ask for fewer with --threads.") from error
        try:
            self._weights = Weights(packings, pool, len(workers) > 1, advance)
            self.interleaved = self._weights.interleaved
            self._plan = lower(graph, self._weights.matrices, pool, kernels, page_count, state_count)
        except MemoryError:
            raise MachineError(
                "The system refused the address space for the weights and the KV cache. "
                "Lift `ulimit -v`, set vm.overcommit_memory to 0, or ask for a smaller --context."
            ) from None

    def run(self, step: Step) -> StepResult:
        draws = [_native_draw(draw) if draw else None for draw in step.draws]
        logits = np.empty((draws.count(None), self._vocabulary), np.float32)
        tokens, origins = self._plan.run(*step.arrays, draws, logits)
        return StepResult(tokens, logits, {s: self._op_labels[op] for s, op in enumerate(origins) if op >= 0})

    def seconds_by_op(self) -> dict[str, float]:
        """The time spent so far, summed over the layers."""
        totals: dict[str, float] = defaultdict(float)
        for name, seconds in zip(self._op_names, self._plan.seconds(), strict=True):
            totals[name] += seconds
        return dict(totals)


def _native_draw(draw: Draw) -> core.Draw:
    sampling = draw.sampling
    history = draw.tokens if sampling.penalizes else ()
    return core.Draw(
        sampling.temperature,
        min(sampling.top_k, 2**31 - 1),
        sampling.top_p,
        sampling.min_p,
        sampling.repetition_penalty,
        sampling.presence_penalty,
        sampling.frequency_penalty,
        draw.seed % 2**64,
        len(draw.tokens) - draw.prompt_length,
        history[: draw.prompt_length],
        history[draw.prompt_length :],
    )
