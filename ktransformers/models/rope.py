"""Rotary frequencies, with the scalings that stretch a model's context."""

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.errors import ModelError
from ktransformers.graph.ops import Rope


def rope(checkpoint: Checkpoint, head_width: int, interleaved: bool) -> Rope:
    config = checkpoint.config
    width = config.count("rotary_dim", int(head_width * config.number("partial_rotary_factor", 1.0)))
    if width % 2 or width > head_width:
        raise config.wrong("rotary_dim", f"even and at most the width of a head, {head_width}")
    frequencies = config.number("rope_theta", 10000.0) ** (-np.arange(0, width, 2) / width)

    match config.text("rope_type", "default"):
        case "default" | "none":
            pass
        case "linear":
            frequencies /= config.number("factor", 1.0)
        case "llama3":
            # Waves that turn often within the original context stay, slow ones stretch, and those between blend.
            turns = config.count("original_max_position_embeddings") * frequencies / (2 * np.pi)
            bounds = config.number("low_freq_factor"), config.number("high_freq_factor")
            frequencies *= np.interp(turns, bounds, (1 / config.number("factor"), 1))
        case other:
            raise ModelError(
                f"{config.source} asks for {other} rotary scaling, but this release has only linear and llama3. "
                "Use the version of the model without the longer context."
            )
    # A GGUF holds llama3 scaling as a tensor of divisors.
    if divisors := checkpoint.take_if_present("rope_freqs.weight", width // 2):
        frequencies /= divisors.floats()
    return Rope(tuple(frequencies.tolist()), interleaved)
