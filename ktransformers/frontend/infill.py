"""The prompt for filling in the middle of a file."""

from collections.abc import Sequence
from typing import NamedTuple

from ktransformers.errors import RequestError
from ktransformers.tokenizer.tokenizer import Tokenizer

_MAX_TOKEN_CHARACTERS = 16  # on average. Text beyond that is cut before it is tokenized


class Infill(NamedTuple):
    prefix: str
    suffix: str
    files: Sequence[tuple[str, str]] = ()  # the names and texts of others, as context


def infill_prompt(tokenizer: Tokenizer, infill: Infill, limit: int) -> tuple[list[int], bool]:
    """At most `limit` tokens, and whether text was left out for that: the other files first, then the far ends."""
    if not (fim := tokenizer.fim):
        raise RequestError(
            "This model has no tokens for filling in the middle. Use a code model, such as Qwen2.5-Coder.",
            "suffix",
            "unsupported_parameter",
        )
    most, start, encode = limit * _MAX_TOKEN_CHARACTERS, tokenizer.encode(""), tokenizer.encode_text
    prefix, suffix = encode(infill.prefix[_cut(len(infill.prefix), most) :]), encode(infill.suffix[:most])
    room = max(0, limit - len(start) - len(fim.around([], [])))
    was_cut = len(prefix) + len(suffix) > room or max(len(infill.prefix), len(infill.suffix)) > most
    suffix = suffix[: max(room // 4, room - len(prefix))]
    prefix = prefix[_cut(len(prefix), room - len(suffix)) :]

    def file(name: str, text: str) -> list[int]:
        return encode(f"{text}\n\n"[:most]) if fim.file is None else [fim.file, *encode(f"{name}\n{text}"[:most])]

    opening = [] if fim.repository is None else [fim.repository, *encode("project\n")]
    others = closing = [] if fim.file is None else file("current", "")
    room -= len(prefix) + len(suffix) + len(opening)
    for name, text in reversed(infill.files):  # editors put the most relevant last
        if len(text) > most or len(more := file(name, text) + others) > room:
            was_cut = True
            break
        others = more
    return start + (opening + others if others is not closing else []) + fim.around(prefix, suffix), was_cut


def _cut(length: int, room: int) -> int:
    """How much of a prefix's start to drop. It moves only in large steps, since each move loses the prefix cache."""
    step = 1 << max(0, room.bit_length() - 3)
    return max(0, length - room + (room - length) % step)
