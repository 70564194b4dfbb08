"""Arguments that are written as tags: their types come from the schema, and their text is kept whole."""

import pytest

from ktransformers.chat.request import Tool
from support.conversing import answer, calls_in
from support.scripted import scripted_service
from support.syntaxes import tokenizer_of

TEXT = {"type": "string"}
HOLDS_TEXT = {"type": "object", "properties": {"v": TEXT}, "required": ["v"]}
MODES = {"auto": ("auto", False), "required": ("required", False), "strict": ("auto", True)}


@pytest.fixture(scope="module", params=["qwen3-coder", "glm", "minimax", "deepseek-v4.1"])
def pair(request):
    with scripted_service(tokenizer_of(request.param)) as pair:
        yield pair


@pytest.fixture(params=MODES)
def read_back(pair, request):
    def call(schema, arguments):
        choice, strict = MODES[request.param]
        said = pair[0].chat_format.capabilities.syntax.write([("f", arguments)] * 2)
        first, second = calls_in(answer(*pair, said, tools=[Tool("f", "", schema, strict)], tool_choice=choice)[0])
        assert first == second
        return first[1]

    return call


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [{"properties": {"w": {}}, "required": ["w"], "additionalProperties": False}, HOLDS_TEXT]},
        {"allOf": [{"properties": {"v": {"description": "Any"}}}, HOLDS_TEXT]},
        {"$ref": "#/$defs/a~1b", "$defs": {"a/b": HOLDS_TEXT}},
        {"additionalProperties": TEXT},
        {"patternProperties": {"^v": TEXT}},
        {"properties": {"v": {"allOf": [{"type": ["string", "number", "boolean"]}, TEXT]}}},
    ],
    ids=["oneOf", "allOf", "$ref", "additionalProperties", "patternProperties", "narrowed"],
)
def test_a_string_stays_one_wherever_the_schema_says_so(read_back, schema):
    for text in ("10115", "1.10", "true"):
        assert read_back(schema, {"v": text}) == {"v": text}


def test_openapis_nullable_gives_null(pair):
    tool, calls = (
        Tool("f", "", {"properties": {"v": TEXT | {"nullable": True}}}),
        [("f", {"v": None}), ("f", {"v": "1"})],
    )
    assert calls_in(answer(*pair, pair[0].chat_format.capabilities.syntax.write(calls), tools=[tool])[0]) == calls


@pytest.mark.parametrize("mode", MODES)
def test_dsml_says_which_of_the_types_that_the_schema_allows(mode):
    choice, strict = MODES[mode]
    tool = Tool("f", "", {"properties": {"v": {"type": ["string", "integer", "array", "null"]}}}, strict)
    calls = [("f", {"v": value}) for value in ("1", 1, "[1]", [1], "null", None, '"a"')]
    with scripted_service(tokenizer_of("deepseek-v4")) as pair:
        said = pair[0].chat_format.capabilities.syntax.write(calls)
        assert calls_in(answer(*pair, said, tools=[tool], tool_choice=choice)[0]) == calls


def test_the_schema_corrects_what_dsml_says():
    tool = Tool("f", "", {"properties": {"a": TEXT, "b": {"type": "integer"}, "c": TEXT}})
    with scripted_service(tokenizer_of("deepseek-v3.2")) as pair:
        said = pair[0].chat_format.capabilities.syntax.write([("f", {"a": 1, "b": "2", "c": 3})]).replace("3<", '"c"<')
        assert calls_in(answer(*pair, said, tools=[tool])[0]) == [("f", {"a": "1", "b": 2, "c": "c"})]


def test_a_closing_tag_is_text_unless_a_key_or_the_end_follows(pair, read_back):
    syntax = pair[0].chat_format.capabilities.syntax
    tag, almost_the_end = syntax.tags.after_value, syntax.after_arguments[:-1]
    for text in (f"use {tag} here", tag, f"\n{tag}\n{tag}\n", f"{tag}{almost_the_end} no", f"{tag}\n<p>"):
        arguments = {"v": text, "list": [text], "n": 1}
        schema = {"properties": {"v": TEXT, "list": {"type": "array"}, "n": {"type": "integer"}}}
        assert read_back(schema, arguments) == arguments
