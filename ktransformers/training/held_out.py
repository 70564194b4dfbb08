"""Divides the data into what is trained on and what only measures the loss."""

import hashlib
import json
from dataclasses import replace
from typing import NamedTuple

from kt_machine.formatting import plural
from ktransformers.errors import RequestError
from ktransformers.training.columns import Columns
from ktransformers.training.data import Source
from ktransformers.training.formats import PlainText, Record, is_masked
from ktransformers.training.rows import Rows

_SPLITS = ("validation", "test")
_DEFAULT_SIZE = 100  # of a split that nobody asked for, which may be large enough to take hours


class TrainingData(NamedTuple):
    training: Rows[Record]
    held_out: Rows[Record]
    summary: str  # of the held-out set


def read_training_data(
    data: str, split: str | None, columns: Columns, eval_data: str | None, eval_split: str | None, size: float | None
) -> TrainingData:
    """Only `size` ever takes examples from training, and only if there are no others to measure on."""
    training = (source := Source(data)).read(split, columns)
    none = TrainingData(training, replace(training, numbered=[]), "nothing. For a held-out loss, add --eval-size 0.1")
    if size == 0:
        return none._replace(summary="nothing")
    source = Source(eval_data) if eval_data else source
    is_asked_for = bool(eval_data or eval_split)
    unused = (name for name in _SPLITS if name in source.splits and (eval_data or name not in (split or "")))
    if not eval_split and (eval_data or len(source.splits) > 1):
        eval_split = next(unused, None)
    if not (eval_data or eval_split):
        return _divided(training, size) if size else none

    try:
        candidates = source.read(eval_split, columns)
    except RequestError as error:
        raise RequestError(f"{error}\nThat is the held-out data. --eval-size 0 trains without it.", "data") from None
    unseen = _unseen(candidates, training)
    if not unseen.numbered:
        if not (is_asked_for or size):
            return none._replace(summary=f"nothing, since all of {unseen.source} is in the training data")
        raise RequestError(
            f"Every example in {unseen.source} is in the training data too. Give others, or only --eval-size.", "data"
        )
    chosen = _chosen(unseen, size or (len(unseen.numbered) if is_asked_for else _DEFAULT_SIZE))
    held_out = replace(unseen, numbered=[row for row in unseen.numbered if _key_of(row[1]) in chosen])
    summary = f"{plural(len(held_out.numbered), 'example')} from {held_out.source}"
    if seen := sum(not is_masked(record) for record in candidates.values()) - len(unseen.numbered):
        summary += f", leaving out {seen:,} that the training data has too"
    return TrainingData(training, held_out, summary)


def _divided(rows: Rows[Record], size: float) -> TrainingData:
    chosen = _chosen(rows, size)
    rest = replace(rows, numbered=[row for row in rows.numbered if _key_of(row[1]) not in chosen])
    held_out = _unseen(replace(rows, numbered=[row for row in rows.numbered if _key_of(row[1]) in chosen]), rest)
    # An example that only begins a longer one is trained on in any case.
    kept = {_key_of(record) for record in held_out.values()}
    training = replace(rows, numbered=[row for row in rows.numbered if _key_of(row[1]) not in kept])
    if all(map(is_masked, training.values())):
        raise RequestError(f"--eval-size {size:g} leaves nothing of {rows.source} to train on. Lower it.", "eval_size")
    if not held_out.numbered:
        raise RequestError(f"--eval-size {size:g} holds out only answers that others repeat. Raise it.", "eval_size")
    return TrainingData(training, held_out, f"{plural(len(held_out.numbered), 'example')} of the data, not trained on")


def _chosen(rows: Rows[Record], size: float) -> set[bytes]:
    """By their digests, so that copies stay together, and neither the seed nor the order of the rows matters."""
    keys = sorted({_key_of(record) for record in rows.values() if not is_masked(record)})
    return set(keys[: int(size) if size >= 1 else max(1, round(size * len(keys)))])


def _unseen(rows: Rows[Record], training: Rows[Record]) -> Rows[Record]:
    """Masks each answer that is trained on after the same messages, and drops the rows that have no other."""
    seen = {key for record in training.values() for key in _answer_keys(record).values()}
    left = []
    for number, record in rows.numbered:
        if answers := [index for index, key in _answer_keys(record).items() if key not in seen]:
            left.append((number, record if isinstance(record, PlainText) else record._replace(answers=answers)))
    return replace(rows, numbered=left)


def _key_of(record: Record) -> bytes:
    return next(reversed(_answer_keys(record).values()), b"")


def _answer_keys(record: Record) -> dict[int, bytes]:
    """For each answer to learn, a digest of it and of all that comes before it."""
    if isinstance(record, PlainText):
        text = json.dumps(record.prompt + record.completion)
        return {0: hashlib.sha256(text.encode()).digest()} if record.learned else {}
    digest, keys = hashlib.sha256(), {}
    for index, message in enumerate(record.chat.messages):
        digest.update(json.dumps(message, sort_keys=True).encode())
        if index in record.answers:
            keys[index] = digest.digest()
    return keys
