"""The grammar of MiniMax-M3's arguments, in which each member and each item is an element, at any depth.

The rule for a value runs to the start of its closing tag, since nothing else ends a bare text.
"""

from collections.abc import Sequence

from ktransformers.chat.grammar.members import Member, Punctuation, members
from ktransformers.chat.grammar.values import JsonValues, is_lexeme
from ktransformers.chat.grammar_builder import EMPTY, Rules, either, quoted
from ktransformers.chat.schema import regex
from ktransformers.chat.schema.errors import UnenforceableError
from ktransformers.chat.schema.normal_form import Array, NormalSchema, Object, Shape
from ktransformers.chat.schema.strings import String
from ktransformers.chat.tool_syntax import ELEMENT_KEY, ITEM, elements

_KEYS = String(patterns=(f"^{ELEMENT_KEY}$",))


class Elements(JsonValues):
    def __init__(self, rules: Rules, schema: NormalSchema, namespace: str) -> None:
        super().__init__(rules, schema)
        self._namespace, self._bare = namespace, String(not_patterns=(regex.escaped(namespace),))
        self._comma, self._end = EMPTY, rules.lexeme(quoted(f"{namespace}</"))

    def _union(self, shapes: Sequence[Shape], digits: int) -> str:
        scalars = self.scalars(shapes, digits)
        options = [self._rules.lexeme(f"{either(scalars)} {self._end}")] if scalars else []
        return " | ".join([*options, *(self._composite(shape) for shape in shapes if not is_lexeme(shape))])

    def _composite(self, shape: Shape) -> str:
        marks = Punctuation(EMPTY, self._end, give_up=self._end)
        if isinstance(shape, Array):
            return self._items(shape, marks)
        if not isinstance(shape, Object):
            return f"({super()._composite(shape)}) {self._end}"
        nodes = {key: node for key, node in shape.properties.items() if self._schema.nodes[node]}
        named = {key: Member(self._element(self._key(key), self._node(node))) for key, node in nodes.items()}
        others = [
            Member(self._element(self._keys(keys.without(shape.properties)), self._node(node)))
            for keys, node in shape.others
        ]
        return members(self._rules, shape, named, others, marks)

    def _element(self, key: str, value: str) -> str:
        """No grammar can repeat a key that the model chose, so the parser does not read a closing tag's."""
        rest = self._rules.lexeme(f'{key} ">"')
        return f"{self._rules.lexeme(quoted(f'{self._namespace}<') + ' ' + rest)} {value} {rest}"

    def _item(self, value: str) -> str:
        return self._rules.rule(self._element(quoted(ITEM), value))

    def _key(self, key: str) -> str:
        if key not in _KEYS:
            raise UnenforceableError(f"the key {key!r:.60} cannot be written in this model's tags")
        return quoted(key)

    def _keys(self, keys: String) -> str:
        return self._string(keys & _KEYS)

    def _string(self, strings: String) -> str:
        if (strings := strings & self._bare).is_empty:
            raise UnenforceableError("it has a pattern whose strings cannot be written in this model's tags")
        return strings.lexeme(self._rules)

    def _spellings(self, value: object) -> list[str]:
        if not isinstance(value, str | list | dict):
            return super()._spellings(value)
        self._check(value)
        return [quoted(elements(value, self._namespace))]

    def _check(self, value: object) -> None:
        if isinstance(value, str) and self._namespace in value:
            raise UnenforceableError(f"the value {value!r:.60} cannot be written in this model's tags")
        for key in value if isinstance(value, dict) else ():
            self._key(key)
        for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self._check(part)
