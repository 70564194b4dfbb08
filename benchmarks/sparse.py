"""A decode step's time in sparse attention and in its indexer at two depths, for one layer with GLM-5's heads."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
from random_model import GLM_5, VOCABULARY, write_glm5

from kt_machine.machine import Machine
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from ktransformers.runner.step import SequenceChunk, Step

DEPTHS, ROUNDS, STEPS = (8192, 65536), 15, 32
SHAPE = GLM_5._replace(hidden_size=256, query_rank=256, intermediate_size=256, experts=8)  # what is not timed is small


def main() -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        write_glm5(path := Path(folder) / "model.gguf", "Q4_K", 1, SHAPE)
        loaded = load(str(path), EngineConfig(device="cpu", context=max(DEPTHS) + STEPS), Machine())
    runner = loaded.runner
    pages = range(-(-(max(DEPTHS) + STEPS) // runner.page_size))

    def chunk(count: int, position: int, own: range) -> SequenceChunk:
        return SequenceChunk(random.integers(VOCABULARY, size=count).tolist(), position, own, [None])

    def microseconds(depth: int) -> dict[str, float]:
        before = runner.seconds_by_op()
        for position in range(depth, depth + STEPS):
            runner.run(Step.of([chunk(1, position, pages)]))
        return {op: (seconds - before[op]) * 1e6 / STEPS for op, seconds in runner.seconds_by_op().items()}

    for first in range(0, len(pages), 8):  # short prompts fill the pages, since one long one would take minutes
        runner.run(Step.of([chunk(len(own := pages[first : first + 8]) * runner.page_size, 0, own)]))
    rounds = [[microseconds(depth) for depth in DEPTHS] for _ in range(ROUNDS)]
    loaded.service.engine.close()
    print(f"| Microseconds | {' | '.join(f'At {depth:,}' for depth in DEPTHS)} | Ratio |\n|---|---|---|---|")
    for op in ("attention", "indexer"):
        times = (f"{statistics.median(each[op] for each in side):,.0f}" for side in zip(*rounds, strict=True))
        ratios = sorted(deep[op] / shallow[op] for shallow, deep in rounds)
        print(f"| {op} | {' | '.join(times)} | {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) |")


if __name__ == "__main__":
    main()
