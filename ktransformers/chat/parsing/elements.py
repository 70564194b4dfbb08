"""Reads MiniMax-M3's nested elements into JSON. Only the tool's schema tells 2 from "2" there, or "" from []."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ktransformers.chat.output_spec import Arguments
from ktransformers.chat.parsing.reader import Markers, Reader, Reading
from ktransformers.chat.reply import json_value
from ktransformers.chat.schema.normal_form import ANYTHING, Array, Const, Object, has_type
from ktransformers.chat.tool_syntax import ITEM, elements

Content = str | list[tuple[str, "Content"]]  # a text, or elements with their keys
_TAG_END = Markers(">")
_MAX_DEPTH = 64  # a call that goes deeper is left unfinished


class ElementReader:
    """For one call."""

    def __init__(self, reader: Reader, namespace: str, arguments: Arguments) -> None:
        self._reader, self._namespace, self._tags = reader, namespace, Markers([namespace])
        self._schema, self._enforced = arguments.schema, arguments.enforced
        self._known: dict[tuple[int, int], tuple[Content, Any]] = {}  # it keeps the content, so its id stays its own

    def read(self) -> Reading[None]:
        """With the end of the call. A string passes as it comes, unless later keys could change what it is."""
        reader, shapes = self._reader, self._schema.nodes[self._schema.root]
        if len(shapes) != 1 or not isinstance(shape := shapes[0], Object):
            if (content := (yield from self._content(0))) is not None:
                value = self._typed(self._schema.root, content or [])
                reader.emit("arguments", _json(value if isinstance(value, dict) else {}))
            return
        reader.emit("arguments", "{")
        separator = ""
        while (tag := (yield from self._tag())) and not tag.startswith("/"):
            reader.emit("arguments", f"{separator}{_json(tag)}: ")
            if not (yield from self._member(shape.node_at(tag))):
                return
            separator = ", "
        reader.emit("arguments", "}" if tag else "")

    def _member(self, node: int) -> Reading[bool]:
        """Whether its value ended."""
        reader, shapes = self._reader, self._schema.nodes[node]
        if shapes and all(has_type(shape, "") for shape in shapes) and not (yield from self._opens_an_element()):
            reader.emit("arguments", '"')
            ended = yield from self._text(lambda text: reader.emit("arguments", _json(text)[1:-1]))
            reader.emit("arguments", '"' if ended else "")
            return ended
        if (content := (yield from self._content(1))) is not None:
            reader.emit("arguments", _json(self._typed(node, content)))
        return content is not None

    def _content(self, depth: int) -> Reading[Content | None]:
        """With its closing tag. None if it was cut short."""
        if not (yield from self._opens_an_element()):
            pieces: list[str] = []
            return "".join(pieces) if (yield from self._text(pieces.append)) else None
        children: list[tuple[str, Content]] = []
        while (tag := (yield from self._tag())) and not tag.startswith("/"):
            if depth > _MAX_DEPTH or (child := (yield from self._content(depth + 1))) is None:
                return None
            children.append((tag, child))
        return children if tag else None

    def _opens_an_element(self) -> Reading[bool]:
        for at, character in enumerate(opening := f"{self._namespace}<"):
            if (yield from self._reader.peek(at)) != character:
                return False
        return (yield from self._reader.peek(len(opening))) != "/"

    def _text(self, sink: Callable[[str], object]) -> Reading[bool]:
        yield from self._reader.until(self._tags, sink)
        return bool((yield from self._tag()))

    def _tag(self) -> Reading[str]:
        """What is between its brackets, or nothing at the end."""
        if not (yield from self._reader.skip(f"{self._namespace}<")):
            return ""
        name, end = yield from self._reader.whole_until(_TAG_END)
        return name if end else ""

    def _typed(self, node: int, content: Content) -> Any:
        """The first reading that the schema allows, or else the first of a type that it allows."""
        if (node, id(content)) not in self._known:
            schema, readings = self._schema, list(self._readings(node, content))
            readings = [schema.without_duplicates(node, value) for value in readings] if self._enforced else readings
            of_its_type = (value for value in readings if any(has_type(shape, value) for shape in schema.nodes[node]))
            fitting = (value for value in readings if schema.accepts(node, value))
            self._known[node, id(content)] = content, next(fitting, next(of_its_type, readings[0]))
        return self._known[node, id(content)][1]

    def _readings(self, node: int, content: Content) -> Iterator[Any]:
        shapes = self._schema.nodes[node]
        if isinstance(content, str):
            with suppress(ValueError):
                if not isinstance(value := json_value(content), str):
                    yield value
            yield content
        if isinstance(content, list) or not content:
            children = content if isinstance(content, list) else []
            # The last two are for what does not follow its schema.
            own = (*shapes, Array(items=ANYTHING), Object())
            for array in own if all(key == ITEM for key, _ in children) else ():
                if isinstance(array, Array):
                    yield [self._typed(array.node_at(index), item) for index, (_, item) in enumerate(children)]
            for shape in own:
                if isinstance(shape, Object):
                    yield {key: self._typed(shape.node_at(key), member) for key, member in children}
        for shape in shapes:
            if isinstance(shape, Const) and elements(shape.value, self._namespace) == self._written(content):
                yield shape.value

    def _written(self, content: Content) -> str:
        if isinstance(content, str):
            return content
        return "".join(elements({key: self._written(child)}, self._namespace) for key, child in content)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
