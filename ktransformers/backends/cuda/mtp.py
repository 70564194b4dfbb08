"""The layer for multi-token prediction, on the GPU that has the LM head."""

from dataclasses import replace

from ktransformers.backends.cpu.runner import MtpInput
from ktransformers.backends.cuda.device import gpu_failures
from ktransformers.backends.cuda.offload import CpuSide
from ktransformers.backends.cuda.sampling import sample_step
from ktransformers.backends.cuda.stage import Rows, Sizes, Stage
from ktransformers.backends.cuda.weights import WeightStore
from ktransformers.backends.placement.layout import Layout
from ktransformers.runner.step import Step, StepResult


class GpuPredictor:
    def __init__(self, layout: Layout, store: WeightStore, cpu: CpuSide, sizes: Sizes) -> None:
        self._graph, self._input, self._handoff = layout.graph.mtp, MtpInput(layout.graph, cpu.weights), cpu.handoff
        self._states = self._graph.outputs["hidden_states"]
        self._first_fork = sizes.num_states if self._graph.state_bytes_per_sequence else 0
        short_steps = Sizes(sizes.num_pages, sizes.num_states + self._first_fork, window_pages=sizes.window_pages)
        own = replace(layout, graph=self._graph)
        self.stage = Stage(self._graph.ops[1:], own, store, cpu, short_steps, [self._states])

    def predict(self, step: Step, states: Rows) -> tuple[StepResult, Rows]:
        stage, x = self.stage, {self._graph.inputs["joined"]: self._input(step.tokens, states)}
        with gpu_failures():
            values = stage.replay(step, x) if stage.can_replay(step) else stage.run(step, x, traces=False)[0]
        tokens, kept = sample_step(self._handoff, step, values[self._graph.logits])
        return StepResult(tokens, kept, {}), values[self._states]

    def fork_state(self, slot: int) -> int:
        with gpu_failures():
            self.stage.caches.copy_state(slot, fork := self._first_fork + slot)
        return fork
