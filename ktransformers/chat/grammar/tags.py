"""The grammar of arguments that are written as tags, where a string has neither quotes nor escapes.

A closing tag ends a value only if another key or the end of the call follows it. Anywhere else it is text.
"""

import json
from collections.abc import Sequence

from ktransformers.chat.grammar.members import Member, Punctuation, members
from ktransformers.chat.grammar.values import JsonValues, is_lexeme
from ktransformers.chat.grammar_builder import ANY, ANY_SPACE, EMPTY, Rules, either, loosely, quoted
from ktransformers.chat.schema import regex
from ktransformers.chat.schema.errors import UnenforceableError
from ktransformers.chat.schema.normal_form import Array, Const, NormalSchema, Object, Shape, has_type
from ktransformers.chat.schema.strings import String
from ktransformers.chat.tool_syntax import ANY_KEY, AS_PYTHON, Tags, ToolSyntax, pieces

_KEYS = String(patterns=(f"^{ANY_KEY}$",))
_NO_CONTAINER = String(not_patterns=(r"^[\[{]",))


def any_arguments(rules: Rules, syntax: ToolSyntax, tags: Tags) -> str:
    """With the end of the call. The parser finds the keys in between."""
    first_key = f"{loosely(tags.before_key)} /{ANY_KEY}/ {either(map(loosely, tags.after_keys))}"
    end = syntax.after_arguments
    rest = rules.up_to(f"{ANY} {quoted(tags.after_value)} {loosely(end, ANY_SPACE)}")
    return rules.rule(f"{rules.lexeme(loosely(end))} | {rules.lexeme(first_key)} {rest}")


def arguments(rules: Rules, syntax: ToolSyntax, tags: Tags, schema: NormalSchema) -> str:
    """With the end of the call."""
    writer = _Arguments(rules, syntax, tags, schema)
    return rules.rule(" | ".join(writer.of(shape) for shape in schema.nodes[schema.root] if isinstance(shape, Object)))


class _Arguments:
    def __init__(self, rules: Rules, syntax: ToolSyntax, tags: Tags, schema: NormalSchema) -> None:
        self._rules, self._tags, self._schema = rules, tags, schema
        self._padding, close = quoted(tags.padding), quoted(tags.after_value)
        follows = syntax.after_arguments, tags.before_key
        self._call_end, self._key_start = (rules.lexeme(loosely(text)) for text in follows)
        self._value_ends = [f"{self._padding} {close} {after}" for after in (self._call_end, self._key_start)]
        banned = rules.lexeme(f"{close} {either(loosely(text, ANY_SPACE) for text in follows)}")
        self._values = JsonValues(rules, schema, banned)
        delimiter = f"{regex.escaped(tags.after_value)}({'|'.join(map(_pattern, follows))})"
        self._bare = String(not_patterns=(delimiter,))

    def of(self, shape: Object) -> str:
        named = {key: self._member(self._key(key), node) for key, node in shape.properties.items() if self._has(node)}
        kinds = [((keys & _KEYS).without(shape.properties), node) for keys, node in shape.others]
        others = [self._member(self._possible(keys).lexeme(self._rules), node) for keys, node in kinds]
        # A model that ends the call too soon is given the missing key, so that the tags do not land in a string.
        marks = Punctuation(self._key_start, EMPTY, give_up=self._call_end)
        some = f"{self._key_start} {members(self._rules, shape, named, others, marks)}"
        return some if shape.required or shape.min_properties else f"{some} | {self._call_end}"

    def _has(self, node: int) -> bool:
        return bool(self._schema.nodes[node])

    def _key(self, key: str) -> str:
        if "<" in key or self._tags.key_end in key:
            raise UnenforceableError(f"the key {key!r:.60} cannot be written in this model's tags")
        return quoted(key)

    def _member(self, key: str, node: int) -> Member:
        tags, shapes = self._tags, self._schema.nodes[node]
        if not tags.after_json_key:
            return self._member_of(key, tags.after_key, shapes)
        strings, others = ([shape for shape in shapes if has_type(shape, "") == wanted] for wanted in (True, False))
        kinds = [
            self._member_of(key, *kind) for kind in zip(tags.after_keys, (strings, others), strict=True) if kind[1]
        ]
        return Member(*(self._rules.rule(" | ".join(forms)) for forms in zip(*kinds, strict=True)))

    def _member_of(self, key: str, after_key: str, shapes: Sequence[Shape]) -> Member:
        rules = self._rules
        head = rules.lexeme(f"{key} {loosely(after_key)} {self._padding}")
        texts, composites = self._texts(shapes), [shape for shape in shapes if not is_lexeme(shape)]
        forms = []
        for end in self._value_ends:
            if String() in shapes:  # which has all else in it, and needs no padding
                options = [rules.lexeme(f"{self._bare.lexeme(rules)} {end.removeprefix(self._padding)}")]
            else:  # a text takes its end along, or the lexer could not tell it from a longer one
                options = [rules.lexeme(f"{texts} {end}")] if texts else []
                options += [f"{self._values.of(composites)} {rules.lexeme(end)}"] if composites else []
            forms.append(f"{head} {rules.rule(either(options))}")
        return Member(*forms)

    def _texts(self, shapes: Sequence[Shape]) -> str:
        options, has_container = [], any(isinstance(shape, Array | Object) for shape in shapes)
        for shape in shapes:
            if isinstance(shape, String):
                apart = has_container and not (shape & _NO_CONTAINER).is_empty
                strings = shape & self._bare & (_NO_CONTAINER if apart else String())
                options.append(self._possible(strings).lexeme(self._rules))
            elif isinstance(shape, Const) and isinstance(shape.value, str):
                if shape.value not in self._bare:
                    raise UnenforceableError(f"the value {shape.value!r:.60} cannot be written in this model's tags")
                options.append(quoted(shape.value))
            elif isinstance(shape, Const):
                options += self._values.scalars([shape])
                options += [quoted(python) for python, same in AS_PYTHON.items() if same == json.dumps(shape.value)]
            else:
                options += self._values.scalars([shape])
        return either(options)

    def _possible(self, strings: String) -> String:
        if strings.is_empty:
            raise UnenforceableError("it has a pattern whose strings cannot be written in this model's tags")
        return strings


def _pattern(text: str) -> str:
    return "".join(r"[ \t\r\n]*" if piece == " " else regex.escaped(piece) for piece in pieces(text))
