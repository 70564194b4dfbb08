"""Reads arguments that are written as tags into JSON. The tool's schema tells 2 from "2" there.

Where a tag also says which it is, that decides only among what the schema allows, since models get it wrong.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ktransformers.chat.output_spec import Arguments
from ktransformers.chat.parsing import json_values
from ktransformers.chat.parsing.reader import Markers, Reader, Reading
from ktransformers.chat.reply import json_value
from ktransformers.chat.schema.normal_form import Object, has_type
from ktransformers.chat.schema.strings import String
from ktransformers.chat.tool_syntax import ANY_KEY, AS_PYTHON, Tags, ToolSyntax


class _Text(NamedTuple):
    text: str
    is_string: bool | None  # if its tag says


class _Value(NamedTuple):
    json: str
    fits: bool


class TagReader:
    """For one call."""

    def __init__(self, reader: Reader, syntax: ToolSyntax, tags: Tags, arguments: Arguments) -> None:
        self._reader, self._call_end, self._tags = reader, syntax.after_arguments, tags
        self._schema, self._enforced = arguments.schema, arguments.enforced
        self._shapes = [shape for shape in self._schema.nodes[self._schema.root] if isinstance(shape, Object)]
        self._shapes = self._shapes or [Object()]
        self._texts: dict[str, _Text] = {}
        self._separator = ""

    def read(self) -> Reading[None]:
        """With the end of the call."""
        reader, tags = self._reader, self._tags
        undecided: dict[str, None] = {}
        reader.emit("arguments", "{")
        while (yield from self._has_another_key()):
            key, _ = yield from reader.whole_until(Markers([tags.key_end]))
            says_json = yield from reader.skip(tags.after_json_key.removeprefix(tags.key_end))
            if not says_json:
                yield from reader.skip(tags.after_key.removeprefix(tags.key_end))
            if not (first := (yield from reader.peek())):
                return
            reader.take(first == tags.padding)
            if not (yield from self._member(key, not says_json if tags.after_json_key else None, undecided)):
                return
        if self._is_whole:
            chosen = max(self._shapes, key=self._likeness)
            for key in undecided:
                self._emit(key, self._typed(chosen.node_at(key), self._texts[key]).json)
            reader.emit("arguments", "}")

    def _has_another_key(self) -> Reading[bool]:
        """The grammar lets a model open a key that it cannot have, or end the call before a key that it must."""
        reader, before_key = self._reader, self._tags.before_key
        has_opened = yield from reader.skip(before_key)
        self._is_whole = yield from reader.skip(self._call_end)
        if not self._is_whole:
            return has_opened
        if not self._enforced:
            return False
        self._is_whole = any(shape.takes_keys(self._texts) for shape in self._shapes)
        return bool((yield from reader.starts_with(before_key))) and (yield from self._has_another_key())

    def _member(self, key: str, says_string: bool | None, undecided: dict[str, None]) -> Reading[bool]:
        """Whether its value ended. A string passes as it comes, since a file's content can take minutes."""
        nodes = [node for shape in self._shapes if self._schema.nodes[node := shape.node_at(key)]]
        pieces: list[str] = []

        def stream(text: str) -> None:
            pieces.append(text)
            self._reader.emit("arguments", _json(text)[1:-1])

        if is_string := nodes and all(self._is_string(node, says_string) for node in nodes):
            self._emit(key, '"')
        if not (yield from self._value(stream if is_string else pieces.append)):
            return False
        self._texts[key] = text = _Text("".join(pieces), says_string)
        undecided.pop(key, None)
        if is_string:
            self._reader.emit("arguments", '"')
            return True
        values = [self._typed(node, text) for node in nodes or [self._shapes[0].node_at(key)]]
        readings = {value.json for value in values if value.fits} or {value.json for value in values}
        if len(readings) == 1:
            self._emit(key, *readings)
        else:  # the other keys will show which of the schema's alternatives is meant
            undecided[key] = None
        return True

    def _is_string(self, node: int, says_string: bool | None) -> bool:
        """Whatever its text will be."""
        shapes = self._schema.nodes[node]
        if says_string and String() in shapes:
            return True
        return says_string is not False and all(has_type(shape, "") for shape in shapes)

    def _value(self, sink: Callable[[str], object]) -> Reading[bool]:
        reader, tags = self._reader, self._tags
        ends = Markers([tags.padding + tags.after_value, tags.after_value])
        while end := (yield from reader.until(ends, sink)):
            reader.take(len(end))
            if (yield from reader.starts_with(self._call_end)) or (yield from self._starts_with_a_key()):
                return True
            sink(end)
        return False

    def _starts_with_a_key(self) -> Reading[bool]:
        reader, tags = self._reader, self._tags
        start = end = yield from reader.starts_with(tags.before_key)
        if self._enforced or not start:
            return bool(start)
        while (yield from reader.peek(end)) and re.fullmatch(ANY_KEY, reader.ahead(end + 1)[start:]):
            end += 1
        for after_key in tags.after_keys if end > start else ():
            if (yield from reader.starts_with(after_key, end)):
                return True
        return False

    def _typed(self, node: int, given: _Text) -> _Value:
        """JSON if the schema allows that value, and otherwise the text itself."""
        text, is_string = given
        readings: list[Any] = [text]
        with suppress(ValueError):
            value = (json_values.parsed if self._enforced else json_value)(AS_PYTHON.get(text.strip(), text))
            value = self._schema.without_duplicates(node, value) if self._enforced else value
            is_string = isinstance(value, str) if is_string is None else is_string
            readings = [text, value] if is_string else [value, text]
        if fitting := [value for value in readings if self._schema.accepts(node, value)]:
            return _Value(_json(fitting[0]), fits=True)
        of_its_type = (value for value in readings for shape in self._schema.nodes[node] if has_type(shape, value))
        return _Value(_json(next(of_its_type, readings[0])), fits=False)

    def _likeness(self, shape: Object) -> int:
        fitting = (self._typed(shape.node_at(key), text).fits for key, text in self._texts.items())
        return sum(fitting) + shape.takes_keys(self._texts)

    def _emit(self, key: str, text: str) -> None:
        self._reader.emit("arguments", f"{self._separator}{_json(key)}: {text}")
        self._separator = ", "


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
