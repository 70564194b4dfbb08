"""Reasoning, stop strings, schemas and the types of tagged arguments."""

import json

import pytest

from ktransformers.chat.grammar import constraint
from ktransformers.chat.reply import Block, joined, text_of
from ktransformers.chat.request import ANY_OBJECT, MAX_SCHEMA_SIZE, Chat, Tool
from ktransformers.errors import GenerationError, RequestError
from ktransformers.frontend.params import SamplingParams
from support.conversing import CALLS, QUESTION, WEATHER, answer, as_its_template_writes, calls_in, exchange
from support.scripted import byte_tokenizer, scripted_service
from support.syntaxes import think_tags, tokenizer_of

CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "a.b"}}\n</tool_call>'
THOUGHT_AND_TEXT = [Block("reasoning", "Hm."), Block("text", "Yes.")]


@pytest.fixture(scope="module")
def plain():
    with scripted_service() as pair:
        yield pair


@pytest.fixture(scope="module")
def opening():
    """Its template begins the reasoning, whatever it is told."""
    with scripted_service(byte_tokenizer("{{ messages[-1].content }}<|im_start|><think>\n\n")) as pair:
        yield pair


@pytest.mark.parametrize("said", ["Hm.\n</think>\n\nYes.", "<think>Hm.</think>Yes."])
def test_reasoning_that_the_prompt_began_stays_out_of_the_answer(opening, said):
    assert answer(*opening, said)[0] == THOUGHT_AND_TEXT


def test_a_budget_of_nothing_closes_reasoning_that_the_prompt_began(opening):
    opening[1].say("Hm.", once_interrupted="</think>Yes.")
    generation = opening[0].chat(Chat([QUESTION], reasoning_budget=0, effort="auto"), SamplingParams())
    assert joined(generation.parts()) == [Block("text", "Yes.")]


def test_reasoning_that_never_ends_is_all_reasoning(opening):
    assert answer(*opening, "Hm. Yes.")[0] == [Block("reasoning", "Hm. Yes.")]


@pytest.mark.parametrize("choice", ["auto", "required", "none"])
def test_a_call_that_is_drafted_in_the_reasoning_is_not_made(plain, choice):
    thought, history = f"Not <tool_call> yet, nor {CALL}", [QUESTION, *exchange(CALLS[:1])]
    blocks, _ = answer(*plain, f"<think>{thought}</think>Yes.", history, tools=[WEATHER], tool_choice=choice)
    assert (blocks[0], blocks[1].kind) == (Block("reasoning", thought), "call" if choice == "required" else "text")


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("family", ["kimi", "qwen3-coder", "deepseek-v4", "deepseek-v4.1", "gemma4"])
def test_some_models_call_without_ending_their_reasoning(family, choice):
    with scripted_service(tokenizer_of(family)) as pair:
        said = f"{think_tags(family)[0]}A <tool_call>?\n{as_its_template_writes(pair[0], CALLS[:1])}"
        blocks, _ = answer(*pair, said, tools=[WEATHER], tool_choice=choice)
    assert (blocks[0], calls_in(blocks)) == (Block("reasoning", "A <tool_call>?"), CALLS[:1])


def test_an_answer_with_tools_may_end_in_its_reasoning(opening):
    blocks, generation = answer(*opening, "Hm.", tools=[WEATHER])
    assert (blocks, generation.finish_reason) == ([Block("reasoning", "Hm.")], "stop")


@pytest.mark.parametrize(
    ("family", "said"),
    [
        ("qwen3-coder", "<function=t7>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>"),
        ("llama", '{"name":"t7","parameters":{"a":1}}'),
        ("llama", '\n{\n  "type": "function",\n  "name": "t7",\n  "parameters": {"a": 1}\n}'),
        ("llama", 'Wait.<|python_tag|>{"type": "function", "name": "t7", "parameters": {"a": 1}}'),
    ],
)
def test_other_ways_to_begin_a_call_among_many_tools(family, said):
    with scripted_service(tokenizer_of(family)) as pair:
        assert calls_in(answer(*pair, said, tools=[Tool(f"t{n}") for n in range(200)])[0]) == [("t7", {"a": 1})]


def test_llamas_json_is_text_unless_it_begins_the_answer_with_a_tools_name():
    with scripted_service(tokenizer_of("llama")) as pair:
        for said in ('{"name": "Bo", "parameters": {}}', 'Write {"name": "get_weather", "parameters": {}}'):
            assert answer(*pair, said, tools=[WEATHER])[0] == [Block("text", said)]


def test_every_escape_of_json_is_allowed(plain):
    escaped = r"S\u00e3o \u4F60 \ud83e\udd99 \/ \t"
    assert calls_in(answer(*plain, CALL.replace("a.b", escaped), tools=[WEATHER])[0])[0][1] == {
        "city": "São 你 🦙 / \t"
    }
    assert text_of(answer(*plain, said := f'{{ "a" : [ "{escaped}", -1.5e-3, {{}} ] }}', schema=ANY_OBJECT)[0]) == said


@pytest.mark.parametrize("value", [r'"\ud83e"', "1e999", "NaN"])
def test_what_a_client_could_not_parse_is_not_allowed(plain, value):
    assert calls_in(answer(*plain, CALL.replace('"a.b"', value), tools=[WEATHER])[0])[0][1] is not None


@pytest.mark.parametrize(
    "chat", [{"thinking": False}, {"effort": "none"}, {"template_variables": {"enable_thinking": False}}]
)
def test_reasoning_is_turned_off_even_if_the_template_cannot(opening, chat):
    assert answer(*opening, "Yes.", **chat)[0] == [Block("text", "Yes.")]
    assert opening[1].prompt.endswith("<think>\n\n</think>\n\n")


def test_force_think():
    with scripted_service(force_think=True) as pair:
        assert answer(*pair, "Hm.</think>Yes.")[0] == THOUGHT_AND_TEXT
        assert pair[1].prompt.endswith("assistant\n<think>\n")


def test_a_tag_later_in_the_answer_is_text(plain):
    assert answer(*plain, "Write <think> and </think>.")[0] == [Block("text", "Write <think> and </think>.")]


def test_a_begun_answer_goes_on_as_text(opening):
    messages = [QUESTION, {"role": "assistant", "content": "It is"}]
    assert answer(*opening, " sunny.", messages, continues=True)[0] == [Block("text", " sunny.")]
    assert opening[1].prompt.endswith("</think>\n\nIt is")


def test_stop_strings_end_only_the_text(plain):
    stopping = SamplingParams(stop=[".", "s, <"])
    blocks, generation = answer(*plain, "<think>Hm.</think>Yes. No.", options=stopping)
    assert (blocks[0], text_of(blocks), generation.stop_string) == (THOUGHT_AND_TEXT[0], "Yes", ".")
    blocks, generation = answer(*plain, f"Yes,{CALL}", options=stopping, tools=[WEATHER])
    assert (blocks[0].text, calls_in(blocks), generation.stop_string) == (
        "Yes,",
        [("get_weather", {"city": "a.b"})],
        None,
    )


def test_granite_may_write_its_marker_as_plain_text():
    with scripted_service(tokenizer_of("granite")) as pair:
        said = '<tool_call>\n[\n  {\n    "name": "get_weather",\n    "arguments": {\n "city": "a"}\n  }\n]'
        assert calls_in(answer(*pair, said, tools=[WEATHER])[0]) == [("get_weather", {"city": "a"})]


def test_no_call_is_possible_after_calls_and_the_tools_stay_in_the_prompt(plain):
    history, model = [QUESTION, *exchange(CALLS[:1])], plain[1]
    answer(*plain, "", history, tools=[WEATHER])
    cached = model.prompt.rpartition("<|im_end|>")[0]
    blocks, generation = answer(*plain, f"Well.{CALL}", history, tools=[WEATHER], tool_choice="none")
    assert (blocks, generation.finish_reason) == ([Block("text", "Well.")], "stop")
    assert model.prompt.startswith(cached)
    answer(*plain, "", tools=[WEATHER], tool_choice="none")
    assert "get_weather" not in model.prompt


def test_an_unknown_tool_cannot_be_called(plain):
    assert [name for name, _ in calls_in(answer(*plain, CALL.replace("weather", "rich"), tools=[WEATHER])[0])] == [
        "get_weather"
    ]


def test_arguments_keep_the_models_order_unless_the_tool_is_strict(plain):
    said = CALL.replace('"city": "a.b"', '"days": 2, "city": "a"')
    assert calls_in(answer(*plain, said, tools=[WEATHER])[0])[0][1] == {"days": 2, "city": "a"}
    strict = Tool(WEATHER.name, parameters=WEATHER.parameters | {"additionalProperties": False}, strict=True)
    assert next(iter(calls_in(answer(*plain, said, tools=[strict])[0])[0][1])) == "city"


def test_json_mode_ends_a_model_that_writes_only_white_space(plain):
    blocks, generation = answer(*plain, "{" + " \n" * 500, schema=ANY_OBJECT)
    assert (isinstance(json.loads(text_of(blocks)), dict), generation.finish_reason) == (True, "stop")
    assert len(generation.token_ids) < 80


def test_every_end_token_may_end_a_schema():
    with scripted_service(byte_tokenizer(special=["<|endoftext|>"])) as (service, model):
        for end in ("<|endoftext|>", "<|im_end|>"):
            assert answer(service, model, "{}" + end, schema=ANY_OBJECT)[1].token_ids[2:] == model.tokenizer.encode(end)


def test_a_constraint_that_fails_ends_only_its_own_request(plain, monkeypatch):
    def allowed(_):
        raise GenerationError("too complex")

    monkeypatch.setattr(constraint.Constraint, "allowed", allowed)
    with pytest.raises(GenerationError, match="too complex"):
        answer(*plain, "{}", schema=ANY_OBJECT)
    assert text_of(answer(*plain, "Yes.")[0]) == "Yes."
    assert plain[0].engine.stats.used_tokens == 0


ENDLESS_REFERENCES = {
    "$ref": "#/$defs/0",
    "$defs": {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(4000)} | {"4000": {}},
}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "array", "uniqueItems": True, "minItems": 2}, "uniqueItems at #"),
        ({"type": "strung"}, "strung"),
        ({"$ref": "#/nowhere"}, "nowhere"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"type": "string", "pattern": "("}, "cannot be enforced"),
        ({"const": float("nan")}, "NaN"),
        ({"description": "a" * MAX_SCHEMA_SIZE}, "131,072"),
        (ENDLESS_REFERENCES, "too long a chain of references"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_that_cannot_be_enforced_is_refused(plain, schema, words):
    with pytest.raises(RequestError, match=words) as refused:
        answer(*plain, "", schema=schema)
    assert refused.value.parameter == "response_format"
    assert text_of(answer(*plain, "{}", schema=ANY_OBJECT)[0]) == "{}"


@pytest.mark.parametrize("said", ["1" * 500, "1." + "1" * 500, "1e" + "0" * 500])
@pytest.mark.parametrize("kind", ["integer", "number"])
def test_a_number_ends(plain, kind, said):
    blocks, generation = answer(*plain, said, schema={"type": kind})
    assert generation.finish_reason == "stop"
    assert len(str(json.loads(text_of(blocks)))) <= len(text_of(blocks)) + 2 < 50


def test_a_model_that_waits_for_a_key_after_a_comma_is_ended(plain):
    schema = {"properties": {"v": {"type": "integer"}}, "additionalProperties": False}
    blocks, generation = answer(*plain, '{"v": 10,' + "\t" * 500, schema=schema)
    assert (text_of(blocks), len(generation.token_ids)) == ('{"v": 10}', 9 + 32 + 2)


def test_a_mended_answer_keeps_its_logprobs(plain):
    plain[1].say("[1, 2, 1]")
    chat = Chat([QUESTION], schema={"type": "array", "uniqueItems": True})
    generation = plain[0].chat(chat, SamplingParams(logprobs=0))
    assert (text_of(joined(generation.parts())), len(generation.new_logprobs())) == ("[1, 2]", 9)


@pytest.mark.parametrize("strict", [False, True])
def test_a_large_bound_is_no_burden(plain, strict):
    schema = {"properties": {"city": {"type": "string"}, "near": {"type": "array", "maxItems": 65535}}}
    blocks, _ = answer(*plain, CALL, tools=[Tool("get_weather", "", schema, strict)], tool_choice="required")
    assert calls_in(blocks) == [("get_weather", {"city": "a.b"})]


def test_only_a_strict_tool_is_refused_for_its_schema(plain):
    odd = {"type": "object", "properties": {"city": {"$ref": "#/nowhere"}}}
    assert calls_in(answer(*plain, CALL, tools=[Tool("get_weather", "", odd)], tool_choice="required")[0])
    with pytest.raises(RequestError, match=r"get_weather cannot be enforced.*strict off"):
        answer(*plain, CALL, tools=[Tool("get_weather", "", odd, strict=True)])


@pytest.mark.parametrize(
    ("chat", "words"),
    [
        ({"tools": [WEATHER, WEATHER]}, "Two tools are named get_weather"),
        ({"tools": [Tool(f"t{n}") for n in range(513)]}, "at most 512"),
        ({"tool_choice": "required"}, "no tool to call"),
        ({"tools": [WEATHER], "callable": ["other"]}, "'other', which is not among"),
        ({"effort": "great"}, "low, medium"),
        ({"template_variables": {"messages": []}}, "cannot set messages"),
        ({"continues": True, "schema": {}}, "has begun"),
    ],
)
def test_a_chat_that_contradicts_itself_is_refused(chat, words):
    with pytest.raises(RequestError, match=words):
        Chat([QUESTION], **chat)


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "12", "12"),
        ({"type": "string"}, '\n "a"\n', '\n "a"\n'),
        ({"type": "number"}, "12", 12),
        ({"type": "integer"}, "twelve", "twelve"),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"anyOf": [{"type": "string"}, {"type": "array"}]}, "[1]", [1]),
        ({"$ref": "#/$defs/text"}, "true", "true"),
        ({"$ref": "#/properties/x"}, "true", True),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "boolean"}, "False", False),
        (True, '{"a": 1}', {"a": 1}),
    ],
)
def test_a_tagged_argument_takes_its_type_from_the_schema(schema, written, value):
    tool = Tool("f", "", {"properties": {"x": schema}, "$defs": {"text": {"type": "string"}}})
    with scripted_service(tokenizer_of("qwen3-coder")) as pair:
        said = f"<tool_call>\n<function=f>\n<parameter=x>\n{written}\n</parameter>\n</function>\n</tool_call>"
        assert calls_in(answer(*pair, said, tools=[tool])[0]) == [("f", {"x": value})]


def required_argument(schema, written, strict):
    tool = Tool("f", "", {"properties": {"y": {"type": "integer"}, "x": schema}, "required": ["x"]}, strict)
    with scripted_service(tokenizer_of("qwen3-coder")) as pair:
        said = f"<tool_call>\n<function=f>\n<parameter=x>\n{written}\n</parameter>\n</function>\n</tool_call>"
        return calls_in(answer(*pair, said, tools=[tool], tool_choice="required", parallel_calls=False)[0])[0][1]["x"]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string", "format": "uri"}, "http://a.b", "http://a.b"),
        ({"type": "string", "minLength": 1, "pattern": r"\d/"}, "a1/b", "a1/b"),
        ({"type": "string", "nullable": True}, "a", "a"),
        ({"anyOf": [{"enum": ["a"]}, {"type": "null"}]}, "a", "a"),
        ({"enum": ["a", None]}, "null", None),
        ({}, "a", "a"),
        ({"type": "array"}, '["</parameter>\\""]', ['</parameter>"']),
        ({"$ref": "#/properties/y"}, "3", 3),
    ],
)
def test_an_enforced_tagged_argument_is_written_as_the_model_is_used_to(schema, written, value, strict):
    assert required_argument(schema, written, strict) == value


@pytest.mark.parametrize("schema", [{"type": "string", "pattern": "^a{3}$"}, {"enum": ["aaa", "bbbb"], "maxLength": 3}])
def test_a_strict_tagged_string_is_held_to_its_keywords(schema):
    assert required_argument(schema, "bbbb", strict=True) == "aaa"
