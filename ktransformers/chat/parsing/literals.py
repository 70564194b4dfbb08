"""Reads Gemma's arguments, such as {city:<|"|>Lima<|"|>,days:2}, into JSON."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ktransformers.chat.parsing.reader import WHITE_SPACE, Markers, Reader, Reading
from ktransformers.chat.reply import json_value
from ktransformers.chat.schema.normal_form import NormalSchema
from ktransformers.chat.tool_syntax import AS_PYTHON

_KEY_END, _SCALAR_END = Markers(":"), Markers([*",]}", *WHITE_SPACE])


def literal_arguments(reader: Reader, quote: str, schema: NormalSchema) -> Reading[None]:
    """Passes them on as they come, unless they may have a set, which must be seen whole."""
    if not schema.drops_duplicates:
        return (yield from _as_json(reader, quote, partial(reader.emit, "arguments")))
    pieces: list[str] = []
    yield from _as_json(reader, quote, pieces.append)
    text = "".join(pieces)
    with suppress(ValueError):  # it was cut short
        text = _json(schema.without_duplicates(schema.root, json_value(text)))
    reader.emit("arguments", text)


def _as_json(reader: Reader, quote: str, sink: Callable[[str], object]) -> Reading[None]:
    brackets: list[str] = []  # those that are open
    comma, is_key = "", False
    while True:
        yield from reader.spaces()
        if not (first := (yield from reader.peek())):
            return
        if first == ",":  # held back, since the grammar allows one before a closing bracket
            comma, is_key = reader.take(1) + " ", brackets[-1:] == ["{"]
            continue
        sink("" if first in "]}" else comma)
        if first in "[]{}":
            sink(reader.take(1))
            brackets[-1:] = [*brackets[-1:], first] if first in "[{" else []
        elif not (yield from _scalar(reader, quote, is_key, sink)):
            return
        elif is_key and (yield from reader.skip(":")):
            sink(": ")
        comma, is_key = "", first == "{"
        if not brackets:
            return


def _scalar(reader: Reader, quote: str, is_key: bool, sink: Callable[[str], object]) -> Reading[bool]:
    """Whether it ended."""
    if (yield from reader.skip(quote)):
        sink('"')
        end = yield from reader.until(Markers([quote]), lambda text: sink(_json(text)[1:-1]))
        sink('"' if end else "")
        return bool(reader.take(len(end or "")))
    pieces: list[str] = []
    if not (yield from reader.until(_KEY_END if is_key else _SCALAR_END, pieces.append)):
        return False
    text = "".join(pieces)
    sink(_json(text) if is_key else AS_PYTHON.get(text, text))
    return True


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
