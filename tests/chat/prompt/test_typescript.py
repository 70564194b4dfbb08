"""The tools in Kimi-K2.5's prompt."""

import pytest

from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.request import Chat, Tool
from support.conversing import QUESTION, WEATHER
from support.scripted import TEMPLATE, byte_tokenizer


def declared(*tools):
    tokenizer = byte_tokenizer("{{ tools_ts_str or 'JSON' }}" + TEMPLATE)
    return ChatFormat(tokenizer, tokenizer.size).prompt(Chat([QUESTION], tools)).text.partition("<|im_start|>")[0]


def test_tools_are_declared_as_types():
    member = {"type": "array", "items": {"$ref": "#", "description": "A branch"}, "default": [], "maxItems": 2}
    tree = Tool("tree", "", {"properties": {"below": member}, "additionalProperties": False})
    assert declared(WEATHER, tree).splitlines() == [
        *("# Tools", "", "## functions", "namespace functions {"),
        *("interface place {", "  name?: string", "}"),
        "// Looks the weather up.",
        "type get_weather = (_: {",
        *("  city: string,", "  // minimum: 1", "  days?: number,", "  hourly?: boolean,", "  near?: Array<place>,"),
        *('  unit?: "C" | "F"', "}) => any;"),
        *("interface parameters {", "  // maxItems: 2", "  // Default: []"),
        *("  below?: Array<", "    // A branch", "    parameters", "  >", "}"),
        *("type tree = (_: parameters) => any;", "}"),
    ]


@pytest.mark.parametrize("schema", [{"oneOf": [{}]}, {"$ref": "#/nowhere"}, 3, {"type": "string", "description": 3}])
def test_a_schema_that_no_type_can_say_leaves_them_all_as_json(schema):
    assert declared(WEATHER, Tool("odd", "", {"properties": {"a": schema}})) == "JSON"
