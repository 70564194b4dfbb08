"""An answer that any trainer's mask hides is not learned, and a mask that cannot be followed is refused."""

import json

import pytest

from ktransformers import KTransformersError
from ktransformers.training.data import Source
from ktransformers.training.formats import record_of

HIDING = [
    *({key: 0} for key in ("weight", "Weight", "loss_scale", "loss_mask", "step_loss_mask")),
    *({key: False} for key in ("loss", "train", "training", "trainable")),
    {"loss_weight": 0.0},
    {"lossWeight": 0},
    {"masked": True},
    {"weight": 1, "loss": False},
]
SHOWING = [{"weight": 1}, {"loss_weight": 1.0}, {"loss": True}, {"masked": False}, {"loss": None}, {"label": "help:4"}]


def chat(**first_answer):
    turns = [{"role": role, "content": "Go on."} for role in ("user", "assistant") * 2]
    turns[1] |= first_answer
    return {"messages": turns}


def share_gpt(**first_answer):
    turns = [{"from": speaker, "value": "Go on."} for speaker in ("human", "gpt") * 2]
    turns[1] |= first_answer
    return {"conversations": turns}


def alpaca():
    return {"instruction": "c", "output": "d", "history": [["a", "b"]]}


def in_parts(*marks):
    return chat(content=[{"type": "text", "text": "Go on.", **mark} for mark in marks])


def in_spans(*spans, key="train_detail"):
    return chat(**{key: [{"begin_offset": begin, "end_offset": end, "train": train} for begin, end, train in spans]})


@pytest.mark.parametrize("mark", HIDING + SHOWING, ids=str)
def test_a_mark_counts_on_a_message_a_part_and_an_example(mark):
    for example in (chat(**mark), share_gpt(**mark), in_parts(mark, mark)):
        assert record_of(example).answers == ([3] if mark in HIDING else [1, 3])
    for example in (chat(), share_gpt(), alpaca()):
        assert record_of(example | mark).answers == ([] if mark in HIDING else [1, 3])


def nemo(mask):
    turns = [{"from": speaker, "value": "Go on.", "label": None} for speaker in ("User", "Assistant") * 2]
    return {"system": "", "mask": mask, "type": "VALUE_TO_TEXT", "conversations": turns}


@pytest.mark.parametrize(
    ("example", "answers"),
    [
        (chat(label=False), [3]),
        (chat(loss=False) | {"system": "Be brief."}, [4]),
        (chat(content=None, tool_calls=[{"name": "f", "train": False}]), [3]),
        (chat(content=[{"type": "text", "text": "a", "weight": 0}, {"type": "text", "text": "b"}], weight=0), [3]),
        (in_spans((0, 1, False), (3, 5, False)), [3]),
        (in_spans((0, 1, True), (3, 5, True), key="training_detail"), [1, 3]),
        (nemo("User"), [1, 3]),
        (chat(toxic=False, index=0) | {"target": 0, "metadata": {"loss": 2.3, "weight": 1}}, [1, 3]),
        (chat() | {"label": True, "kto_tag": True, "rejected": None}, [1, 3]),
        (alpaca() | {"training_set": "b", "labels": ["sums"], "score": 0, "constraint": 0, "label": 3}, [1, 3]),
    ],
)
def test_other_spellings(example, answers):
    assert record_of(example).answers == answers


@pytest.mark.parametrize(
    ("example", "words"),
    [
        (chat(loss_weight=0.5), "loss_weight must be 0 or 1"),
        (chat(loss="false"), "loss must be 0 or 1"),
        (chat(loss_mask=[0, 1]), "loss_mask must be 0 or 1"),
        (alpaca() | {"weight": 2}, "weight must be 0 or 1"),
        (chat(mask=True), "'mask' looks like a loss mask"),
        (share_gpt(compute_loss=False), "'compute_loss' looks like"),
        (chat(do_train=0), "'do_train' looks like"),
        (chat(ignore=True), "'ignore' looks like"),
        (chat(noloss=True), "'noloss' looks like"),
        (chat(no_grad=True), "'no_grad' looks like"),
        (chat(is_target=False), "'is_target' looks like"),
        (chat(wieght=0), "'wieght' looks like"),
        (chat(metadata={"loss": False}), "'metadata.loss' looks like"),
        (in_parts({"learn": False}), "'learn' looks like"),
        (chat() | {"assistant_masks": [0, 1]}, "'assistant_masks' looks like"),
        (chat() | {"labels": [-100, 7]}, "'labels' looks like"),
        (alpaca() | {"mask_history": True}, "'mask_history' looks like"),
        (alpaca() | {"sample_weight": 0}, "'sample_weight' looks like"),
        (in_parts({"train": False}, {}), "Only part of this answer"),
        (in_spans((0, 1, False), (2, 5, True)), "Only part of this answer"),
        (in_spans((0, 1, True)), "Only part of this answer"),
        (chat(train_detail=[7]), "train_detail must be a list"),
        (nemo("Assistant"), "only the assistant's turns"),
        (chat() | {"label": False}, "label makes this an example of preferences"),
        (share_gpt() | {"kto_tag": "false"}, "kto_tag makes this"),
        (alpaca() | {"rejected_response": "e"}, "rejected_response makes this"),
        (chat() | {"rejected_messages": [{}]}, "rejected_messages makes this"),
    ],
)
def test_a_mask_that_cannot_be_followed_is_refused(example, words):
    with pytest.raises(KTransformersError, match=words):
        record_of(example)


def test_a_file_needs_one_answer_that_is_not_masked(tmp_path):
    (path := tmp_path / "data.jsonl").write_text(json.dumps(alpaca() | {"loss": False}))
    with pytest.raises(KTransformersError, match=r"Every answer .* is masked"):
        Source(str(path)).read(None, {})
