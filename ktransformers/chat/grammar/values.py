"""The grammar of the JSON that fits a schema.

White space belongs to the punctuation, and every container opens with the same lexeme. The lexer takes the longest
match and never goes back, so alternatives must be cut at the same places.
"""

import json
import re
from collections.abc import Sequence

from ktransformers.chat.grammar import numbers
from ktransformers.chat.grammar.members import Member, Punctuation, distinct, members
from ktransformers.chat.grammar_builder import ANY, ANY_BYTES, EMPTY, SPACE, Rules, either, quoted
from ktransformers.chat.schema.normal_form import ANYTHING, Array, Const, NormalSchema, Object, Shape
from ktransformers.chat.schema.numbers import Number
from ktransformers.chat.schema.strings import String

_DIGITS, _DIGITS_OF_ANYTHING = 40, 100
_QUOTE = quoted('"')
_DELIMITER_START = re.compile(r"</(?=[\w\uff5c ]+> *<)")


class JsonValues:
    """`banned` is a lexeme that begins with </, and that no string may hold unless it escapes the slash."""

    def __init__(self, rules: Rules, schema: NormalSchema, banned: str = "") -> None:
        self._rules, self._schema, self._banned = rules, schema, banned
        self._names: dict[int, str] = {}
        self._undefined: list[int] = []
        self._comma, self._colon = (rules.lexeme(f'{SPACE} "{mark}" {SPACE}') for mark in ",:")

    def root(self) -> str:
        return self.of(self._schema.nodes[self._schema.root])

    def of(self, shapes: Sequence[Shape]) -> str:
        """Node by node, since a schema can be nested more deeply than Python's calls."""
        name = self._rules.rule(self._union(shapes, _DIGITS))
        while self._undefined:
            node = self._undefined.pop()
            digits = _DIGITS_OF_ANYTHING if node == ANYTHING else _DIGITS
            self._rules.define(self._names[node], self._union(self._schema.nodes[node], digits))
        return name

    def scalars(self, shapes: Sequence[Shape], digits: int = _DIGITS) -> list[str]:
        """A lexeme for each of those that can have one."""
        options = []
        for shape in filter(is_lexeme, shapes):
            if isinstance(shape, Number):
                options.append(self._rules.lexeme(numbers.lexeme(shape, digits)))
            elif isinstance(shape, String):
                options.append(self._string(shape))
            elif isinstance(shape, Const):
                options += self._spellings(shape.value)
        return options

    def _node(self, node: int) -> str:
        if node not in self._names:
            self._names[node] = self._rules.declare()
            self._undefined.append(node)
        return self._names[node]

    def _union(self, shapes: Sequence[Shape], digits: int) -> str:
        options = [self._rules.lexeme(either(scalars))] if (scalars := self.scalars(shapes, digits)) else []
        return " | ".join([*options, *(self._composite(shape) for shape in shapes if not is_lexeme(shape))])

    def _composite(self, shape: Shape) -> str:
        if isinstance(shape, Number):
            return " | ".join(f"{sign and quoted(sign)} {self._rules.rule(n)}" for sign, n in numbers.multiples(shape))
        opening, closing = "[]" if isinstance(shape, Array) else "{}"
        start, end = self._rules.lexeme(f'"{opening}" {SPACE}'), self._rules.lexeme(f'{SPACE} "{closing}"')
        marks = Punctuation(self._comma, end, give_up=quoted(closing))  # the parser takes a trailing comma out
        if isinstance(shape, Array):
            return f"{start} {self._items(shape, marks)}"
        assert isinstance(shape, Object)
        named = {
            key: self._member(self._key(key), node)
            for key, node in shape.properties.items()
            if self._schema.nodes[node]
        }
        others = [self._member(self._keys(keys.without(shape.properties)), node) for keys, node in shape.others]
        return f"{start} {members(self._rules, shape, named, others, marks)}"

    def _key(self, key: str) -> str:
        return self._rules.lexeme(either(self._spellings(key)))

    def _keys(self, keys: String) -> str:
        return self._string(keys)

    def _member(self, key: str, node: int) -> Member:
        return Member(f"{key} {self._colon} {self._node(node)}")

    def _item(self, value: str) -> str:
        return value

    def _items(self, array: Array, marks: Punctuation) -> str:
        least, most, rules = array.min_items, array.max_items, self._rules
        if most == 0:
            return marks.finish
        if array.unique and not array.drops_duplicates:
            items = [self._item(rules.rule(self._union([item], _DIGITS))) for item in self._schema.nodes[array.items]]
            return distinct(rules, items, least, most, marks)
        listed = [*array.prefix] or [array.items]
        rest, more = EMPTY, None if most is None else most - len(listed)
        if more != 0:
            rest = rules.repeated(
                f"{self._comma} {self._item(self._node(array.items))}", max(0, least - len(listed)), more
            )
        for index, node in reversed(list(enumerate(listed))):
            rest = rules.rule(f"{self._comma * bool(index)} {self._item(self._node(node))} {rest}") + "?" * (
                index >= max(least, 1)
            )
        some = f"{rest} ({marks.finish} | {self._comma} {marks.give_up})"
        return some if least else f"({some} | {marks.give_up})"

    def _string(self, strings: String) -> str:
        whole = f"{_QUOTE} {strings.lexeme(self._rules, in_json=True)} {_QUOTE}"
        return self._rules.lexeme(f"({whole}) & ~({ANY} {self._banned} {ANY_BYTES})" if self._banned else whole)

    def _spellings(self, value: object) -> list[str]:
        """As different models write it."""
        texts = [json.dumps(value, ensure_ascii=False), json.dumps(value)]
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            texts.append(str(int(value)))
        if self._banned:
            texts = [_DELIMITER_START.sub(r"<\\/", text) for text in texts]
        return list(map(quoted, dict.fromkeys(texts)))


def is_lexeme(shape: Shape) -> bool:
    return (
        shape.step in (None, 1) or shape.is_listable if isinstance(shape, Number) else isinstance(shape, Const | String)
    )
