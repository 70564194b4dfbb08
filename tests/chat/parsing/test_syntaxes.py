"""Each family's calls: its template writes them, its grammar allows them, and its parser reads them back."""

import json
import random

import jsonschema
import pytest

from ktransformers.chat.parsing.reader import Reader
from ktransformers.chat.reply import Block, joined, text_of
from ktransformers.chat.request import Chat, Tool
from ktransformers.chat.tool_syntax import SYNTAXES
from ktransformers.frontend.params import SamplingParams
from support import syntaxes
from support.conversing import CALLS, CLOCK, QUESTION, WEATHER, answer, as_its_template_writes, calls_in
from support.scripted import scripted_service

TOOLS = [WEATHER, CLOCK]


@pytest.fixture(scope="module", params=[*syntaxes.DISTINCT, "harmony"])
def family(request):
    with scripted_service(syntaxes.tokenizer_of(request.param)) as (service, model):
        yield Family(request.param, service, model)


class Family:
    def __init__(self, name, service, model):
        self.name, self.service, self.model = name, service, model
        self.calls = CALLS[:1] if syntaxes.CALLS[name][2] is None else CALLS

    def says(self, thought=None, text=None, calls=()):
        written = as_its_template_writes(self.service, calls) if calls else ""
        if self.name == "llama" and text and calls:
            written = "<|python_tag|>" + written
        if self.name != "harmony":
            start, end = syntaxes.think_tags(self.name)
            return (
                (f"{start}\n{thought}\n{end}\n\n" if thought else "")
                + (text or "")
                + "\n" * bool(text and calls)
                + written
            )
        messages = [f"<|channel|>analysis<|message|>{thought}"] if thought else []
        messages += [f"<|channel|>{'commentary' if calls else 'final'}<|message|>{text}"] if text else []
        return "<|end|><|start|>assistant".join(filter(None, [*messages, written]))

    def answer(self, said, **chat):
        return answer(self.service, self.model, said, **chat)


def test_the_syntax_is_found_from_the_template(family):
    capabilities = family.service.chat_format.capabilities
    assert (capabilities.syntax, capabilities.tools, capabilities.calls) == (SYNTAXES.get(family.name), True, True)


def test_reasoning_text_and_calls(family):
    blocks, generation = family.answer(family.says("Hm, é.", "Let me <look>.", family.calls), tools=TOOLS)
    assert blocks[:2] == [Block("reasoning", "Hm, é."), Block("text", "Let me <look>.")]
    assert (len(blocks), calls_in(blocks)) == (2 + len(family.calls), family.calls)
    assert generation.finish_reason == "tool_calls"
    tokenizer, end = (
        family.service.tokenizer,
        "<|end|>" if family.name == "harmony" else syntaxes.think_tags(family.name)[1],
    )
    assert generation.reasoning_tokens == generation.token_ids.index(tokenizer.controls[end]) + 1


def test_logprobs_are_those_of_the_text_alone(family):
    family.model.say(family.says("Let me.", "Let me <é>.", family.calls))
    generation = family.service.chat(Chat([{"role": "user", "content": "Hi"}], TOOLS), SamplingParams(logprobs=0))
    list(generation.parts())
    assert family.service.tokenizer.decode([token for token, _ in generation.new_logprobs()]) == "Let me <é>."


@pytest.mark.parametrize("thought", [None, "Hm."])
@pytest.mark.parametrize("strict", [False, True])
def test_a_required_call_may_be_all_that_its_schema_allows(family, thought, strict):
    tools = [Tool(tool.name, tool.description, tool.parameters, strict) for tool in TOOLS]
    blocks, _ = family.answer(family.says(thought, calls=family.calls), tools=tools, tool_choice="required")
    assert (text_of(blocks, "reasoning"), calls_in(blocks)) == (thought or "", family.calls)


def test_the_parser_gives_the_same_wherever_the_text_is_cut(family):
    chat_format = family.service.chat_format
    chat = Chat([QUESTION], TOOLS)
    parser = chat_format.parser(chat_format.constrain(chat, chat_format.prompt(chat).spec)[0])

    def parsed(*pieces):
        reader = Reader(parser)
        return joined([part for piece in pieces for part in reader.push(piece)] + reader.push("", last=True))

    text, source = family.says("a </thin b", 'c <tool_ {"name": "d"}', family.calls), random.Random(0)
    whole = parsed(text)
    assert calls_in(whole) == family.calls
    for cut in range(len(text)):
        assert parsed(text[:cut], text[cut:]) == whole
        begun = text[:cut]  # as when max_tokens ends it
        cuts = sorted(source.choices(range(cut + 1), k=6))
        pieces = [begun[start:end] for start, end in zip([0, *cuts], [*cuts, cut], strict=True)]
        assert parsed(*pieces) == parsed(*begun) == parsed(begun)


def test_a_long_string_is_streamed_as_it_comes(family):
    family.model.say(family.says(calls=[("get_weather", {"city": "x" * 100})]))
    parts = list(family.service.chat(Chat([QUESTION], TOOLS), SamplingParams()).parts())
    assert sum("x" in part.text for part in parts) == 100


def test_a_call_that_is_cut_short_says_so(family):
    said = family.says(calls=[("get_weather", {"city": "x" * 500})])
    blocks, generation = family.answer(said, tools=TOOLS, options=SamplingParams(max_tokens=300))
    assert (calls_in(blocks), generation.finish_reason) == ([("get_weather", None)], "length")


@pytest.mark.parametrize(
    "wrong", [{}, {"city": "a", "days": 0}, {"city": "a", "unit": "K"}, {"city": "a", "hourly": 3}]
)
def test_a_required_call_follows_its_schema_whatever_the_model_wants(family, wrong):
    said = family.says(calls=[("get_weather", wrong)])
    blocks, _ = family.answer(said, tools=TOOLS, tool_choice="required", callable=["get_weather"], parallel_calls=False)
    [(name, arguments)] = calls_in(blocks)
    assert name == "get_weather"
    jsonschema.validate(arguments, WEATHER.parameters)


def test_a_named_tool_is_called_in_place_of_words(family):
    chat = {"tools": TOOLS, "tool_choice": "required", "callable": [CLOCK.name], "parallel_calls": False}
    assert [block.text for block in family.answer(family.says(text="No."), **chat)[0] if block.kind != "reasoning"] == [
        CLOCK.name
    ]


def test_only_one_call_if_that_is_asked_for(family):
    blocks, _ = family.answer(family.says(calls=family.calls), tools=TOOLS, parallel_calls=False)
    assert calls_in(blocks) == CALLS[:1]


def test_a_schema_holds_after_reasoning_and_its_strings_hold_no_calls(family):
    wanted = {"city": family.says(calls=[(CLOCK.name, {})])}
    chat = {"schema": WEATHER.parameters, "tools": TOOLS}
    blocks, generation = family.answer(family.says("Hm.", json.dumps(wanted, ensure_ascii=False)), **chat)
    assert (text_of(blocks, "reasoning"), json.loads(text_of(blocks))) == ("Hm.", wanted)
    assert generation.finish_reason == "stop"
    call = "<|python_tag|>" * (family.name == "llama") + family.says(calls=CALLS[:1])
    assert calls_in(family.answer(call, **chat)[0]) == CALLS[:1]


def test_plain_words_pass_unchanged(family):
    text = 'Use <tool> or {"name": "x"}  \n'
    for tools in ([], TOOLS):
        assert family.answer(family.says(text=text), tools=tools)[0] == [Block("text", text)]
