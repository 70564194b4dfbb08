"""Seeded schemas, and a writer that goes wherever a grammar lets it, without a model."""

import json

from ktransformers.chat import harmony
from ktransformers.chat.grammar import answer
from ktransformers.chat.grammar_builder import byte_matcher
from ktransformers.chat.output_spec import Arguments, OutputSpec
from ktransformers.chat.parsing import parser
from ktransformers.chat.parsing.reader import Reader
from ktransformers.chat.reply import joined
from ktransformers.chat.schema.normalize import normalize
from ktransformers.chat.tool_syntax import SYNTAXES, written

KEYS = ("a", "b", "ab", "é", "x y")
VALUES = (None, True, False, 0, 1, -3, 2.5, 1e20, "", "a", "1", "true", "é\n", "</parameter>", [], [1, "a"], {"a": [0]})
# \Z, since the $ of Python, and so of jsonschema, also matches before a last line break.
PATTERNS = ("^a", "b", r"^[a-c]{2,4}\Z", r"^(?=.*[0-9])(?!x)[a-z0-9]+\Z", r"^\[", r"^-?[0-9]+\Z")
_TEMPTATIONS = ('"', "\\", "\\u00e9", "\\ud83e\\udd99", "é", "\n", " ", "0", "1.10", "-", "e", "true", "null", "a", "b")
_LONGEST_WALK = 3000


def random_schema(source, depth=3):
    def inner():
        return random_schema(source, depth - 1)

    def some(**options):
        return {name: make() for name, make in options.items() if source.random() < 0.4}

    def count(most):
        return lambda: source.randrange(most)

    def bound():
        return source.choice([0, 1, -1, 7, -12, 100, 0.5, -2.75, 0.001, 1e18, 123456789.125])

    def keys():
        return source.sample(KEYS, source.randrange(4))

    kinds = ["string", "integer", "number", "enum", "types", "anything"]
    kind = source.choice(
        kinds + ["object", "object", "array", "array", "choice", "choice", "logic", "ref"] * (depth > 0)
    )
    if kind == "string":
        return {"type": kind} | some(
            minLength=count(3), maxLength=lambda: source.choice([0, 3, 8, 300]), pattern=lambda: source.choice(PATTERNS)
        )
    if kind in ("integer", "number"):
        low, high = sorted([bound(), bound()])
        sides = {source.choice(["minimum", "exclusiveMinimum"]): lambda: low}
        sides[source.choice(["maximum", "exclusiveMaximum"])] = lambda: high
        return {"type": kind} | some(**sides, multipleOf=lambda: source.choice([1, 3, 0.5]))
    if kind == "enum":
        return {"enum": source.sample(VALUES, source.randrange(1, 5))}
    if kind == "types":
        return {"type": source.sample(["null", "boolean", "string", "integer", "number", "array", "object"], 2)}
    if kind == "array":
        more = some(minItems=count(3), maxItems=count(6), uniqueItems=lambda: source.random() < 0.7)
        return {"type": kind, "items": inner()} | more | ({"prefixItems": [inner()]} if source.random() < 0.2 else {})
    if kind == "object":
        return {"type": kind, "properties": {key: inner() for key in keys()}} | some(
            required=keys,
            additionalProperties=lambda: source.choice([False, inner()]),
            patternProperties=lambda: {source.choice(PATTERNS[:3]): inner()},
            **{source.choice(["minProperties", "maxProperties"]): count(4)},
        )
    if kind == "choice":
        return {source.choice(["anyOf", "anyOf", "oneOf", "allOf"]): [inner(), inner()]}
    if kind == "logic":
        return source.choice([{"not": inner()}, {"if": inner(), "then": inner(), "else": inner()}])
    return {"$ref": "#/$defs/shared"} if kind == "ref" else {}


def random_parameters(source):
    """A tool's."""

    def arguments():
        properties = {key: random_schema(source, 2) for key in source.sample(KEYS, source.randrange(1, 4))}
        others = source.choice([False, False, True, random_schema(source, 1)])
        required = [key for key in properties if source.random() < 0.6]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": others}

    roots = [arguments(), arguments(), {"anyOf": [arguments(), arguments()]}, {"oneOf": [arguments(), arguments()]}]
    roots += [{"allOf": [arguments(), {"required": [source.choice(KEYS)]}]}, {"$ref": "#/$defs/root"}]
    shared = {
        "anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/shared"}}, random_schema(source, 0)]
    }
    return source.choice(roots) | {"$defs": {"shared": shared, "root": arguments()}}


class Enforced:
    """One required call of the tool f in a family's syntax, or the answer itself if the family is None."""

    def __init__(self, schema, family=None, mode="strict"):
        normal = normalize(schema, mode, as_arguments=family is not None)
        self.syntax = SYNTAXES.get(family or "hermes")
        call = OutputSpec(offered=["f"], must_call=True, parallel_calls=False, tools={"f": Arguments(normal, True)})
        self._expected = call if family else OutputSpec(schema=normal)
        grammar = answer.grammar(self.syntax, self._expected) if self.syntax else harmony.grammar(self._expected)
        self._start = byte_matcher(grammar)
        assert not self._start.is_error(), self._start.get_error()

    def text_of(self, value):
        if not self._expected.tools:
            return json.dumps(value)
        if not self.syntax:
            return f"<|channel|>commentary to=functions.f<|message|>{json.dumps(value)}"
        return self.syntax.write([("f", value)])

    def allows(self, text):
        """With a mask before each byte, as in serving, since that is where a limit of llguidance would show."""
        matcher = self._start.deep_copy()
        for byte in text.encode():
            mask = matcher.compute_logit_bias()
            assert not matcher.is_error(), matcher.get_error()
            if not (mask[byte] and matcher.consume_token(byte)):
                return False
        return matcher.is_accepting()

    def read(self, *pieces):
        parse = (lambda r: parser.parse(self.syntax, self._expected, r)) if self.syntax else None
        reader = Reader(parse or (lambda r: harmony.parse(self._expected, r)))
        block = joined([part for piece in pieces for part in reader.push(piece)] + reader.push("", last=True))[-1]
        return json.loads(block.arguments if block.kind == "call" else block.text)

    def walk(self, source, freely=60):
        """A text that wanders for so many steps, and then looks for its end. It fails if it finds none."""
        tags = self.syntax and self.syntax.tags
        closers = ['"', "}", "]", ",", *([] if self.syntax else ["<|end|>", " to=functions.f"])]
        if tags:
            ends = written(self.syntax.after_arguments), tags.before_key
            closers += [*(tags.padding + tags.after_value + end for end in ends), *ends, written(tags.after_key)]
        if quote := self.syntax and self.syntax.quote:
            closers += [quote, ":"]
        if namespace := self.syntax and self.syntax.namespace:
            closers = [f"{namespace}</", "invoke>", "item>", "a>", ">"]
        temptations = [*([f"{namespace}<{key}>" for key in ("item", *KEYS)] if namespace else [])]
        temptations += [*_TEMPTATIONS, *KEYS, *closers, "{", "[", tags.after_value if tags else "<"]
        matcher, text = self._start.deep_copy(), b""
        for step in range(_LONGEST_WALK):
            allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:256]) if bias]
            assert not matcher.is_error(), (text, matcher.get_error())
            if matcher.is_accepting() and (step > freely or not allowed):
                return text.decode()
            assert allowed, text
            wishes = source.sample(closers, len(closers)) if step > freely else source.sample(temptations, 4)
            possible = (w for w in map(str.encode, wishes) if matcher.validate_tokens(list(w)) == len(w))
            plain = [byte for byte in allowed if 32 < byte < 127 or source.random() < 0.02] or allowed
            piece = (source.random() < 0.9 and next(possible, None)) or bytes([source.choice(plain)])
            assert matcher.consume_tokens(list(piece)), (text, piece)
            text += piece
        raise AssertionError(f"It does not end: {text}")
