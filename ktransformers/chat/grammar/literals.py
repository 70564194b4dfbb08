"""The grammar of Gemma's arguments. They are JSON, but a key is bare, and a string has its own quote and no escapes."""

from dataclasses import replace

from ktransformers.chat.grammar.values import JsonValues
from ktransformers.chat.grammar_builder import SPACE, Rules, either, quoted
from ktransformers.chat.schema import regex
from ktransformers.chat.schema.errors import UnenforceableError
from ktransformers.chat.schema.normal_form import NormalSchema, Object, Shape
from ktransformers.chat.schema.strings import String
from ktransformers.chat.tool_syntax import BARE_KEY, literal

_BARE_KEYS = String(patterns=(f"^{BARE_KEY}$",))


class Literals(JsonValues):
    def __init__(self, rules: Rules, schema: NormalSchema, quote: str) -> None:
        super().__init__(rules, schema)
        self._quote, self._unquoted = quote, String(not_patterns=(regex.escaped(quote),))
        self._colon = rules.lexeme(f'":" {SPACE}')  # white space before it would be part of the key

    def _composite(self, shape: Shape) -> str:
        if isinstance(shape, Object):  # the template sorts the keys, and so does the model
            shape = replace(shape, properties=dict(sorted(shape.properties.items(), key=lambda item: item[0].lower())))
        return super()._composite(shape)

    def _key(self, key: str) -> str:
        return self._rules.lexeme(either([*self._spellings(key), *([quoted(key)] if key in _BARE_KEYS else [])]))

    def _keys(self, keys: String) -> str:
        bare = [] if (keys & _BARE_KEYS).is_empty else [(keys & _BARE_KEYS).lexeme(self._rules)]
        return self._rules.lexeme(either([self._string(keys), *bare]))

    def _string(self, strings: String) -> str:
        if (strings := strings & self._unquoted).is_empty:
            raise UnenforceableError(f"it has a pattern whose strings hold {self._quote}, which ends a string")
        return self._rules.lexeme(f"{quoted(self._quote)} {strings.lexeme(self._rules)} {quoted(self._quote)}")

    def _spellings(self, value: object) -> list[str]:
        if value is None:
            return [quoted("null"), quoted("None")]  # Gemma's first templates write the second
        if not isinstance(value, str | list | dict):
            return super()._spellings(value)
        if self._quote in literal(value, quote=""):
            raise UnenforceableError(f"the value {value!r:.60} holds {self._quote}, which ends a string")
        return [quoted(literal(value, self._quote))]
