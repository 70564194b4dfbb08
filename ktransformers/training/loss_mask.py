"""Which answers count in the loss, from the mask keys that other trainers write.

Ignoring a mask would train on the answer that it was meant to hide, so a mask that cannot be applied is an error.
"""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from ktransformers.errors import RequestError

# Each with the value that means "learn this".
FLAGS = {
    **dict.fromkeys(("weight", "loss_weight", "loss", "loss_scale", "loss_mask", "step_loss_mask"), 1),
    **dict.fromkeys(("train", "training", "trainable"), 1),
    "masked": 0,
}
_SPANS = ("train_detail", "training_detail")  # axolotl's
_MASK_WORD = re.compile(r"(un|no)?(mask(s|ed|ing)?|loss(es|mask|weight|scale)?)")
# Notes about an example use these words too, so they count only with a value such as false or 0.
_FLAG_WORD = re.compile(
    r"weight(s|ed)?|(no)?train(ed|ing|able)?|learn(ed|able)?|supervised?|ignored?|skip|excluded?|labels"
    r"|(no)?grad(ients?)?|backprop|finetune"
)
# And these only on an answer, since an example's target is often its class.
_ANSWER_FLAG_WORD = re.compile(r"target|predict|context_only")
_NOTES = ("meta", "metadata", "extra", "extra_info", "info")
_FALSE = ("false", "no", "0")


def is_learned(example: Mapping[str, Any]) -> bool:
    """By the keys of the whole example."""
    keys = _normalized_keys(example)
    _check_preferences(keys)
    if isinstance(role := keys.get("mask"), str):  # NeMo names the speaker who is left out
        if role.lower() not in ("user", "human"):
            raise RequestError(f'mask is {role!r:.40}, but only the assistant\'s turns can be learned. Make it "User".')
        del keys["mask"]
    keys.pop("label", None)
    return _by_flags(keys)


def is_turn_learned(turn: Mapping[str, Any], is_answer: bool) -> bool:
    """By the keys of a message, of its parts and of its calls."""
    keys, content = _normalized_keys(turn), turn.get("content") or turn.get("value")
    spans = [keys.pop(key) for key in _SPANS if key in keys]
    lists = (content, turn.get("reasoning_content"), turn.get("tool_calls"))
    parts = [part for given in lists if isinstance(given, list) for part in given if isinstance(part, dict)]
    for key in keys:
        if is_answer and _ANSWER_FLAG_WORD.search(key) and keys[key] in (0, 1):
            raise _unknown(key)
    whole, pieces = _by_flags(keys), {_by_flags(_normalized_keys(part)) for part in parts}
    if not (whole and is_answer):
        return False
    for given in spans:
        pieces |= _by_spans(given, content)
    if isinstance(content, str) and content.strip() and not spans:
        pieces.add(True)
    if len(pieces) > 1:
        raise RequestError(
            "Only part of this answer is marked to be learned, but an answer is learned whole or not at all. "
            "Give all of it one mark."
        )
    return all(pieces)


def _normalized_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without the empty values that a table's export has for each column that a row lacks."""
    return {
        re.sub(r"(?<=[a-z])(?=[A-Z])|[\s.-]+", "_", key.strip()).lower(): value
        for key, value in given.items()
        if value not in (None, "", [], {})
    }


def _check_preferences(keys: Mapping[str, Any]) -> None:
    for key, value in keys.items():
        is_bad = key in ("kto_tag", "label", "chosen", "desirable") and str(value).lower() in (*_FALSE, "0.0", "-1")
        if is_bad or (key.partition("_")[0] == "rejected" and value):
            raise RequestError(
                f"{key:.40} makes this an example of preferences, but only good answers can be learned. "
                "Keep just those. If the key means something else, leave it out with --column KEY="
            )


def _by_flags(keys: Mapping[str, Any]) -> bool:
    learned = True
    for key, value in keys.items():
        if key in FLAGS:
            if value not in (0, 1):
                raise RequestError(
                    f"{key} must be 0 or 1, or true or false, not {value!r:.40}: an answer is learned in full or not "
                    "at all. To stress an example, repeat it. If the key means something else, take it out."
                )
            learned &= value == FLAGS[key]
        elif key == "label" and value in (0, 1):  # as text, it is NeMo's rating
            learned &= bool(value)
        elif _looks_like_a_mask(key, value):
            raise _unknown(key)
        elif key in _NOTES and isinstance(value, dict):
            for inner, flag in _normalized_keys(value).items():
                if inner in FLAGS and flag == 1 - FLAGS[inner]:
                    raise _unknown(f"{key}.{inner}")
    return learned


def _unknown(key: str) -> RequestError:
    return RequestError(
        f"The key {key!r:.40} looks like a loss mask, but not one that can be followed. Mark each answer that should "
        'not be learned with "weight": 0, and take this key out.'
    )


def _looks_like_a_mask(key: str, value: object) -> bool:
    words, first = key.split("_"), value[0] if isinstance(value, list) else value
    is_flag = isinstance(first, int | float) or str(first).lower() in (*_FALSE, "true", "yes", "1")
    is_flag |= key.startswith("train") and isinstance(first, dict)
    if value == 0 and get_close_matches(key, FLAGS, cutoff=0.8):  # misspelt
        return True
    return any(_MASK_WORD.fullmatch(word) or (is_flag and _FLAG_WORD.fullmatch(word)) for word in words)


def _by_spans(spans: Any, content: object) -> set[bool]:
    """A span includes its end. Text that is in no span is not learned."""
    try:
        found = sorted((span["begin_offset"], span["end_offset"], _by_flags(_normalized_keys(span))) for span in spans)
        text, marks, at = content if isinstance(content, str) else "", set[bool](), 0
        for begin, end, learned in found:
            marks |= {learned, False} if text[at:begin].strip() else {learned}
            at = max(at, end + 1)
    except (KeyError, TypeError):
        example = '[{"begin_offset": 0, "end_offset": 4, "train": true}]'
        raise RequestError(f"train_detail must be a list such as {example}.") from None
    return marks | {False} if text[at:].strip() else marks
