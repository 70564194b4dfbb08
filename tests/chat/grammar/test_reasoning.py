"""How much a model reasons: its effort, and its budget."""

import pytest

from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.reply import joined, text_of
from ktransformers.chat.request import ANY_OBJECT, Chat
from ktransformers.frontend.params import SamplingParams
from support.conversing import CLOCK, QUESTION, answer, calls_in
from support.scripted import byte_tokenizer, scripted_service
from support.syntaxes import think_tags, tokenizer_of

ASKED = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
REFUSING = (
    "{% set e = reasoning_effort | default('xhigh') %}"
    "{% if e not in ('xhigh', 'medium', 'low') %}{{ raise_exception('Unexpected effort') }}{% endif %}{{ e }}"
)


def prompt(template, **chat):
    return ChatFormat(tokenizer := byte_tokenizer(template), tokenizer.size).prompt(Chat([QUESTION], **chat)).text


@pytest.mark.parametrize(
    ("template", "levels"),
    [
        (REFUSING, "low low low medium xhigh xhigh xhigh"),
        ("{{ reasoning_effort }}.", "low. low. low. medium. high. high. high."),
        ("{{ 'High' if reasoning_effort == 'high' else 'max' }}", "High High High High High max max"),
        ("{{ {'high': 'more', 'max': 'most'}.get(reasoning_effort, 'some') }}", "some some some some more most most"),
        ("{{ 'off' if reasoning_effort == 'none' else 'on' }}", "off on on on on on on"),
    ],
    ids=["refuses", "echoes", "two", "else", "switch"],
)
def test_an_effort_becomes_the_templates_nearest(template, levels):
    chat_format = ChatFormat(tokenizer := byte_tokenizer(template), tokenizer.size)
    assert [chat_format.prompt(Chat([QUESTION], effort=effort)).text for effort in ASKED] == levels.split()


def test_thinking_gets_a_level_where_only_a_level_turns_it_on():
    template = "{% set e = reasoning_effort or 'none' %}{{ e if e in ['none', 'high'] else raise_exception('No') }}"
    assert [prompt(template, thinking=thinking) for thinking in (None, False, True)] == ["none", "none", "high"]


def test_a_template_variable_is_changed_only_if_the_template_would_refuse_it():
    given = {"reasoning_effort": "max"}
    assert [prompt(t, template_variables=given) for t in (REFUSING, "{{ reasoning_effort }}")] == ["xhigh", "max"]


@pytest.mark.parametrize("off", [{"thinking": False}, {"template_variables": {"enable_thinking": False}}])
@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ reasoning_effort if reasoning_effort in ['low', 'high'] else 'max' }}<think>", "low<think>"),
        ("{{ 'No' if thinking is false else 'Yes' }}<think>", "No<think></think>"),
        ("{# </mm:think> #}{{ thinking_mode }}", "disabled"),
    ],
    ids=["only efforts", "no efforts", "modes"],
)
def test_reasoning_is_turned_as_far_off_as_the_template_allows(template, text, off):
    assert prompt(template, **off) == text


@pytest.fixture(scope="module", params=["hermes", "kimi", "gemma4", "harmony"])
def thinker(request):
    """The service and its model, and what goes before its reasoning and its answer."""
    tags = think_tags(request.param)
    if request.param == "harmony":
        tags = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
    with scripted_service(tokenizer_of(request.param)) as pair:
        yield pair, *tags


def limited(thinker, thought, budget, after, **chat):
    """The model wants to think on, and says `after` once it cannot."""
    (service, model), opening, closing = thinker
    model.say(opening + thought, once_interrupted=closing + after)
    generation = service.chat(Chat([QUESTION], reasoning_budget=budget, **chat), SamplingParams(max_tokens=2000))
    return joined(generation.parts()), generation


@pytest.mark.parametrize("chat", [{}, {"schema": ANY_OBJECT}, {"tools": [CLOCK]}], ids=["text", "schema", "tools"])
def test_reasoning_ends_at_its_budget_and_the_answer_follows(thinker, chat):
    blocks, generation = limited(thinker, "x" * 100, 30, '{"a": 1}', **chat)
    assert (generation.reasoning_tokens, text_of(blocks), generation.finish_reason) == (30, '{"a": 1}', "stop")
    assert set(text_of(blocks, "reasoning")) == {"x"}


def test_a_required_call_follows_the_budget(thinker):
    chat = {"tools": [CLOCK], "tool_choice": "required", "parallel_calls": False}
    blocks, generation = limited(thinker, "x" * 100, 30, "", **chat)
    assert (generation.reasoning_tokens, [name for name, _ in calls_in(blocks)]) == (30, [CLOCK.name])


@pytest.mark.parametrize("budget", [0, 20, 21])
def test_the_budget_cuts_no_character(thinker, budget):
    blocks, generation = limited(thinker, "🦙" * 20, budget, "Yes.")
    assert (set(text_of(blocks, "reasoning")), text_of(blocks)) == ({"🦙"} if budget else set(), "Yes.")
    assert generation.reasoning_tokens < max(budget, 12) + 4


def test_the_budget_leaves_shorter_reasoning_and_the_answer_alone(thinker):
    pair, opening, closing = thinker
    blocks, _ = answer(*pair, f"{opening}Hm.{closing}{'y' * 99}<think>zz", reasoning_budget=30)
    assert [block.text for block in blocks] == ["Hm.", "y" * 99 + "<think>zz"]
