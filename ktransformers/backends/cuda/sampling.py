"""Samples on the CPU, from the logits that a GPU has computed."""

import numpy as np

from ktransformers.backends.cpu.extension import core
from ktransformers.backends.cpu.runner import core_draw
from ktransformers.backends.cuda.stage import Rows
from ktransformers.runner.step import Step


def sample_step(handoff: core.Handoff, step: Step, logits: Rows) -> tuple[list[int], Rows]:
    """A token for each draw, and the rows that the step keeps."""
    kept = logits[np.array(step.keeps_logits, bool)]  # first, since sampling overwrites them
    return handoff.sample([core_draw(draw) if draw else None for draw in step.draws], logits), kept
