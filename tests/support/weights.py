"""Editing a model's files."""

from contextlib import contextmanager

import pytest
from safetensors.torch import load_file, save_file

from ktransformers import LLM, KTransformersError


@contextmanager
def edited_weights(folder):
    weights = load_file(folder / "model.safetensors")
    yield weights
    save_file(
        {name: tensor.clone() for name, tensor in weights.items()}, folder / "model.safetensors", {"format": "pt"}
    )


def logits_of(model, tokens=range(2, 60), **options):
    with LLM(model, **options) as llm:
        return llm.logits(tokens)


def refusal(model, **options):
    with pytest.raises(KTransformersError) as error:
        LLM(model, **options)
    return str(error.value)


def staged_memory(folder, available):
    """A root for KT_TEST_ROOT."""
    (folder / "proc").mkdir(parents=True, exist_ok=True)
    (folder / "proc/meminfo").write_text(f"MemTotal: 16777216 kB\nMemAvailable: {available // 1024} kB")
    return folder
