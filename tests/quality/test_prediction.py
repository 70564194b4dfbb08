"""The table of model.prediction in docs/reference/doctor.md. `nox -s quality` runs this, and it prints each row."""

import os
from pathlib import Path

import pytest

from support.wirings import verdict

KINDS = ("Q8_0", "Q4_K_M", "Q2_K")
# An "ok" here is a miss, which the manual owns up to.
MISTAKES = {
    "smollm-Q8_0": {
        "fail": ["rope_layout", "rope_half", "attention_scale", "window"],
        "ok": ["rope_base", "attention_scale_doubled"],
    },
    "granite-Q8_0": {
        "fail": [
            *("rope_layout", "attention_scale", "window", "raw_sigmoid_routing"),
            *("embedding_scale", "residual_scale", "expert_scale"),
        ],
        "warn": ["rope_half", "raw_softmax_routing", "logit_scale"],
        "ok": ["rope_base", "attention_scale_doubled", "sigmoid_routing"],
    },
}


def status_of(model, wiring=None):
    finding = verdict(Path(os.environ["KT_TEST_MODELS"]) / f"{model}.gguf", wiring)
    print(f"\n{model} {wiring or ''}: {finding.status}. {finding.summary}")
    return finding.status


@pytest.mark.parametrize(
    "model", [*(f"{name}-{kind}" for name in ("smollm", "granite") for kind in KINDS), "smollm-IQ2_XXS"]
)
def test_a_sound_model_passes(model):
    assert status_of(model) == "ok"


@pytest.mark.parametrize(
    ("model", "wiring", "status"),
    [
        (model, wiring, status)
        for model, own in MISTAKES.items()
        for status, wirings in own.items()
        for wiring in wirings
    ],
)
def test_a_wrong_wiring(model, wiring, status):
    assert status_of(model, wiring) == status
