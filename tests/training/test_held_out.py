"""What is held out is never trained on, and nothing is taken from training unless that was asked for."""

import json

import pytest

from ktransformers import KTransformersError
from ktransformers.training.held_out import read_training_data

TEXTS = [{"text": f"Text {n}"} for n in range(40)]


def chat(*texts):
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]}


@pytest.fixture
def divide(tmp_path):
    def written(name, examples):
        (tmp_path / name).write_text(json.dumps(examples))
        return str(tmp_path / name)

    def divide(examples, others=None, size=None):
        data = read_training_data(
            written("a.json", examples), None, {}, others and written("b.json", others), None, size
        )
        return data.training.values(), data.held_out.values(), data.summary

    return divide


def test_by_default_all_is_trained_on(divide):
    training, held_out, summary = divide(TEXTS)
    assert (len(training), held_out) == (40, [])
    assert "--eval-size" in summary


@pytest.mark.parametrize(("size", "count"), [(0.1, 4), (0.001, 1), (7, 7)])
def test_copies_stay_together_in_any_order(divide, size, count):
    training, held_out, _ = divide(TEXTS * 2, size=size)
    assert (len(training), len(held_out)) == (80 - 2 * count, 2 * count)
    assert not set(training) & set(held_out)
    assert set(divide(TEXTS[::-1], size=size)[1]) == set(held_out)


def test_an_answer_that_is_trained_on_is_not_measured(divide):
    training, held_out, summary = divide([chat(*"abcd")], [chat(*"ab"), chat(*"abxy"), chat(*"cd")])
    assert [record.answers for record in training + held_out] == [[1, 3], [3], [1]]
    assert "leaving out 1" in summary


def test_what_cannot_be_held_out_is_refused(divide):
    with pytest.raises(KTransformersError, match=r"leaves nothing of .* to train on"):
        divide(TEXTS, size=40)
    with pytest.raises(KTransformersError, match="in the training data too"):
        divide(TEXTS, TEXTS[:3])
    with pytest.raises(KTransformersError, match=r"b\.json, line 1: .*\n.*--eval-size 0"):
        divide(TEXTS, [{"text": ""}])
