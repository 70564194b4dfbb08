"""MiniMax-M3's nested elements have no quotes or brackets, so the schema says what each one is."""

import pytest

from ktransformers.chat.request import Tool
from support import syntaxes
from support.conversing import answer, calls_in
from support.grammars import Enforced
from support.scripted import scripted_service

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def of(**properties):
    return {"type": "object", "properties": properties}


def list_of(items):
    return {"type": "array", "items": items}


CASES = [
    (of(a=TEXT, b=list_of(TEXT), c=of()), {"a": "", "b": [], "c": {}}),
    (of(a=list_of(list_of(TEXT)), b=list_of(NUMBER)), {"a": [["1", " true\n"], []], "b": [1, -2.5]}),
    (of(a=of(item=NUMBER), b=of(invoke=TEXT)), {"a": {"item": 1}, "b": {"invoke": "<b></b>"}}),
    (of(a={"type": ["null", "integer"]}, b={"const": {"c": ["1", 1]}}), {"a": None, "b": {"c": ["1", 1]}}),
    (of(), {"a": [{"b": 2, "c": "x"}, True]}),
    ({"anyOf": [of(a=NUMBER, b={"const": "n"}), of(a=TEXT, b={"const": "t"})]}, {"a": "1", "b": "t"}),
]


@pytest.mark.parametrize(("schema", "value"), CASES)
def test_a_value_is_allowed_and_reads_back(schema, value):
    grammar = Enforced(schema, "minimax-m3")
    assert grammar.allows(text := grammar.text_of(value))
    assert grammar.read(*text) == value
    with scripted_service(syntaxes.tokenizer_of("minimax-m3")) as scripted:
        assert calls_in(answer(*scripted, text, tools=[Tool("f", "", schema)])[0]) == [("f", value)]


@pytest.mark.parametrize("value", [{"a": ["x"]}, {"a": {"b": 1}}, {"a": 1}, {"a": [[1]]}])
def test_a_value_of_another_shape_is_not_allowed(value):
    grammar = Enforced(of(a=list_of(NUMBER)), "minimax-m3")
    assert not grammar.allows(grammar.text_of(value))
