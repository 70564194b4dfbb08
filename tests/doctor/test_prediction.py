"""model.prediction, on the real SmolLM2. tests/quality has more models and more mistakes."""

import re

import pytest

from doctor.checks.prediction import check_prediction
from doctor.model_facts import Prediction, Score, score_model
from doctor.registry import deep_model_checks, run_checks
from kt_machine.machine import Machine
from support.tiny import edit_config, save_tiny
from support.weights import staged_memory
from support.wirings import verdict

SOUND, POOR, BROKEN = Score(0.6, 0.02), Score(1.1, 0.35), Score(1.5, 1.5)


def finding(model):
    return dict(run_checks(Machine(), deep_model_checks(str(model))))["model.prediction"]


def test_a_real_model_passes_as_plain_text_and_as_a_chat(smollm_gguf):
    prediction = score_model(str(smollm_gguf), None)
    reference = (0.622, 0.016), (0.636, 0.019)  # from transformers, in float32
    assert [score[:2] for score in prediction.scores] == [pytest.approx(pair, abs=0.02) for pair in reference]
    assert prediction.bits_per_weight == pytest.approx(8.5)
    assert check_prediction(prediction).status == "ok"


def test_it_fails_with_the_other_layout_of_rope(smollm_gguf):
    found = verdict(smollm_gguf, "rope_layout")
    assert (found.status, "no better than a broken one" in found.summary) == ("fail", True)
    assert "publisher's own files" in found.fix


def test_random_weights_fail_also_without_a_template(tmp_path):
    folder = save_tiny(tmp_path, max_position_embeddings=2048)
    (folder / "chat_template.jinja").unlink()
    found = finding(folder)
    assert found.status == "fail"
    assert float(re.search(r"costs it ([\d.]+) bits", found.summary)[1]) > 4
    edit_config(folder, max_position_embeddings=256)
    found = verdict(folder)
    assert (found.status, "maximum context length is 256" in found.summary) == ("skip", True)


def test_a_model_that_cannot_be_loaded_is_skipped(tiny_gguf, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert finding("org/name").summary == "The model was not loaded, since model.files failed."
    monkeypatch.setenv("KT_TEST_ROOT", str(staged_memory(tmp_path / "root", 10**8)))
    assert finding(tiny_gguf).summary == "The model was not loaded, since it does not fit in memory."


@pytest.mark.parametrize(
    ("scores", "bits", "status"),
    [
        ([BROKEN, SOUND], 8, "ok"),  # it needs its template
        ([SOUND, BROKEN], 8, "ok"),  # a base model that ships a template
        ([POOR], 3, "ok"),
        ([POOR], 8, "warn"),
        ([Score(0.6, 0.02, temperature=6)], 8, "warn"),
        ([Score(0.9, 0.9)], 3, "fail"),  # it cannot look back
        ([Score(float("nan"), 0)], 3, "fail"),
    ],
)
def test_verdicts(scores, bits, status):
    assert check_prediction(Prediction(scores, bits_per_weight=bits)).status == status


def test_a_crash_beside_a_gpu_is_first_tried_without_it():
    found = check_prediction(Prediction(error="crashed with Segmentation fault"), plans_gpu=True)
    assert (found.status, "CUDA_VISIBLE_DEVICES= kt doctor" in found.fix) == ("fail", True)
