"""What reaches a template, and what becomes of what it cannot show."""

import itertools
import sys

import pytest

from ktransformers.chat import sandbox
from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.prompt.history import fit_to_template
from ktransformers.chat.prompt.messages import checked
from ktransformers.chat.request import Chat
from ktransformers.errors import RequestError
from ktransformers.tokenizer.quoting import MARK
from support.conversing import QUESTION, WEATHER, exchange
from support.scripted import TEMPLATE, byte_tokenizer
from support.syntaxes import tokenizer_of

BARE = "{% for m in messages %}{{ m.role + ':' + m.content + ';' }}{% endfor %}"
ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}{{ m.role + ':' + m.content + ';' }}{% endfor %}"
)
TWO = [("get_weather", {"city": "Lima"}), ("get_time", {})]


def prompt(template, *messages, **chat):
    tokenizer = byte_tokenizer(template) if isinstance(template, str) else template
    return ChatFormat(tokenizer, tokenizer.size).prompt(Chat(messages, **chat)).text


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def test_content_as_parts_or_null_and_the_developer_role():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert prompt(BARE, said("developer", parts), said("assistant", None)) == "system:a\nb;assistant:;"


@pytest.mark.parametrize(
    "message",
    [
        said("assistant", "Yes.", reasoning_content="Hm."),
        said("assistant", "Yes.", reasoning="Hm."),
        said("assistant", "<think>\nHm.\n</think>\n\nYes."),
        said("assistant", [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}]),
    ],
)
def test_reasoning_in_the_history(message):
    assert "<think>Hm.</think>Yes.<|im_end|>" in prompt(TEMPLATE, QUESTION, message, QUESTION)


def test_a_thinking_message_is_the_reasoning_of_the_next_answer():
    text = prompt(TEMPLATE, QUESTION, said("thinking", "Hm."), said("assistant", "Yes."), QUESTION)
    assert text == prompt(TEMPLATE, QUESTION, said("assistant", "Yes.", reasoning_content="Hm."), QUESTION)


@pytest.mark.parametrize("line", ["cc_version=2.1.3; cc_entrypoint=cli; cch=a1b2c;", "cch=1;\n", "anything at all\n\n"])
def test_claude_codes_billing_line_is_left_out(line):
    assert (
        prompt(BARE, said("system", f"x-anthropic-billing-header: {line}Be brief.\nOr not."))
        == "system:Be brief.\nOr not.;"
    )


def test_a_template_that_knows_no_tools_is_given_them_as_text():
    text = prompt(BARE, said("system", "Be brief."), QUESTION, *exchange(TWO, "Wait."), tools=[WEATHER])
    system, rest = text.split(";user:What is the weather?;")
    assert system.startswith("system:Be brief.\n\n# Tools")
    assert '"name": "get_weather"' in system
    assert rest == (
        'assistant:Wait.\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Lima"}}\n</tool_call>\n'
        '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>;'
        "user:<tool_response>\nResult 0\n</tool_response>\n\n<tool_response>\nResult 1\n</tool_response>;"
    )


def test_a_template_that_asks_for_calls_and_ignores_them_still_shows_them():
    template = "{% if tools %}Call with <|tool_call|>: {{ tools | tojson }}{% endif %}" + BARE
    assert prompt(template, QUESTION, *exchange(TWO[:1], None), tools=[WEATHER]).endswith(
        'assistant:<|tool_call|>[{"name": "get_weather", "arguments": {"city": "Lima"}}];tool:Result 0;'
    )


def test_a_template_with_an_unknown_syntax_does_not_teach_it():
    template = "{{ tools or '' }}{% for m in messages %}{{ m.content }}"
    template += "{% for c in m.tool_calls %}CALL {{ c.function }}{% endfor %}{% endfor %}"
    text = prompt(template, QUESTION, *exchange(TWO), tools=[WEATHER])
    assert (text.startswith("# Tools"), "CALL" in text, text.count("<tool_call>")) == (True, False, 3)


def test_roles_are_joined_for_a_template_that_wants_them_to_alternate():
    messages = [said("system", "a"), said("user", "b"), said("user", "c"), said("assistant", "d"), said("system", "e")]
    assert prompt(ALTERNATING, *messages) == "user:a\n\nb\n\nc;assistant:d;user:e;"


def test_a_missing_turn_is_filled_in_for_such_a_template():
    messages = [said("assistant", "Hi"), said("user", "a"), said("assistant", "b"), said("assistant", "c")]
    assert prompt(ALTERNATING, *messages) == "user:;assistant:Hi;user:a;assistant:b;user:;assistant:c;"


def test_an_empty_answer_gets_a_space_if_the_template_refuses_it():
    template = "{% for m in messages if not m.content %}{{ raise_exception('Empty') }}{% endfor %}" + BARE
    assert prompt(template, said("user", "a"), said("assistant", ""), said("user", "b")) == "user:a;assistant: ;user:b;"


def test_an_answer_that_mentions_the_end_of_reasoning_is_kept_whole():
    template = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}"
    assert prompt(template, said("assistant", "End with </think>.")).replace(MARK, "") == "End with </think>."


def test_a_template_that_opens_only_the_first_round_gets_the_calls_as_text():
    template = (
        "{% set s = namespace(first=true) %}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "{% if s.first %}<tool_call>{% endif %}{% set s.first = false %}"
        "{{ c.function | tojson }}{% endfor %}{% endfor %}"
    )
    assert prompt(template, QUESTION, *exchange(TWO[:1]), *exchange(TWO[1:])).count("<tool_call>") == 2


def test_a_later_system_message_stays_in_its_place():
    """Moved to the front, it would change every token after it."""
    hoisting = "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}" + BARE.replace(
        "messages", "messages if m.role != 'system'"
    )
    messages = [
        said("system", "a"),
        said("developer", "b"),
        said("user", "c"),
        said("assistant", "d"),
        said("system", "e"),
    ]
    assert prompt(hoisting, *messages) == "a\n\nbuser:c;assistant:d;user:e;"
    assert prompt(BARE, *messages) == "system:a;system:b;user:c;assistant:d;system:e;"


KEEPS_RECENT_REASONING = (
    "{% set s = namespace(last=0) %}{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('Too late') }}{% endif %}"
    "{% if m.role == 'user' %}{% set s.last = loop.index %}{% endif %}{% endfor %}"
    "{% if not s.last %}{{ raise_exception('No user query found') }}{% endif %}"
) + TEMPLATE.replace("if m.reasoning_content", "if m.reasoning_content and loop.index > s.last")
REMINDER = "<system-reminder>Be brief.</system-reminder>"


@pytest.mark.parametrize("place", [1, 2, 3])
@pytest.mark.parametrize("note", [said("system", "Be brief."), said("developer", "Be brief."), said("user", REMINDER)])
def test_what_an_agent_adds_to_results_keeps_the_reasoning(note, place):
    messages = exchange(TWO, reasoning_content="Hm.")
    text = prompt(KEEPS_RECENT_REASONING, QUESTION, *messages[:place], note, *messages[place:])
    assert "<think>Hm.</think>" in text
    assert f"Result 0<|im_end|><|im_start|>tool\nResult 1\n\n{note['content']}<|im_end|>" in text


def test_a_person_who_speaks_after_results_begins_a_turn():
    text = prompt(TEMPLATE, QUESTION, *exchange(TWO), said("user", f"{REMINDER} Stop. {REMINDER}"))
    assert f"<|im_start|>user\n{REMINDER} Stop." in text


@pytest.mark.parametrize("rest", [[], [said("assistant", "Hi")], exchange(TWO)])
def test_a_template_that_needs_a_user_gets_an_empty_turn(rest):
    assert "Rule<|im_end|><|im_start|>user\n<|im_end|>" in prompt(KEEPS_RECENT_REASONING, said("system", "Rule"), *rest)


def test_a_template_that_puts_tools_into_the_users_message_gets_one():
    template = "{% if tools and not messages[1:] %}{{ raise_exception('No first message') }}{% endif %}" + TEMPLATE
    assert "<|im_start|>user" in prompt(template, said("system", "Rule"), tools=[WEATHER])


def test_the_older_form_of_calls_and_results():
    call = said("assistant", None, function_call={"name": "f", "arguments": '{"a": 1}'})
    older = prompt(TEMPLATE, QUESTION, call, said("function", "Result 0", name="f"))
    assert older == prompt(TEMPLATE, QUESTION, *exchange([("f", {"a": 1})]))


def test_a_template_that_numbers_calls_itself_still_gets_them_with_their_reasoning():
    template = tokenizer_of("kimi").chat_template.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")
    template = "{% set s = namespace(n=-1) %}" + template.replace(
        "{{ call.id }}", "{% set s.n = s.n + 1 %}functions.{{ f.name }}:{{ s.n }}"
    )
    tokenizer = byte_tokenizer(template)
    assert ChatFormat(tokenizer, tokenizer.size).capabilities.calls


@pytest.mark.parametrize("template", [TEMPLATE, ALTERNATING], ids=["results", "as text"])
def test_the_work_on_a_history_grows_with_its_length(template):
    capabilities = ChatFormat(tokenizer := byte_tokenizer(template), tokenizer.size).capabilities

    def lines_run(count):
        asked, *results = exchange([("f", {})] * count)
        messages, counter = checked([QUESTION, asked, *reversed(results)]), itertools.count()

        def trace(*_):
            next(counter)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            fit_to_template(messages, [], capabilities)
        finally:
            sys.settrace(before)
        return next(counter)

    assert lines_run(1000) < 11 * lines_run(100)


def test_results_come_in_their_calls_order_by_id_or_by_name():
    asked, first, second = exchange(TWO)
    expected = prompt(TEMPLATE, QUESTION, asked, first, second)
    assert prompt(TEMPLATE, QUESTION, asked, second, first) == expected
    by_name = said("tool", "Result 1", name="get_time"), said("tool", "Result 0", name="get_weather")
    assert prompt(TEMPLATE, QUESTION, asked, *by_name) == expected


def test_a_template_for_one_call_gets_one_at_a_time():
    text = prompt(tokenizer_of("llama"), QUESTION, *exchange(TWO))
    places = [text.index(words) for words in ("get_weather", "Result 0", "get_time", "Result 1")]
    assert places == sorted(places)


def test_kimis_calls_are_numbered_through_the_conversation():
    text = prompt(tokenizer_of("kimi"), QUESTION, *exchange(TWO), *exchange(TWO[:1]))
    assert all(id in text for id in ("functions.get_weather:0", "functions.get_time:1", "functions.get_weather:2"))


@pytest.mark.parametrize(
    ("arguments", "shown"), [("", "{}"), ('{"a": 1}', '{"a": 1}'), ('{"a', '{"arguments": "{\\"a"}')]
)
def test_arguments_as_text_even_if_they_were_cut_short(arguments, shown):
    assert f'"arguments": {shown}}}' in prompt(TEMPLATE, QUESTION, *exchange([("f", arguments)]))


@pytest.mark.parametrize("calls", ["f", [1], [{"function": {"name": 1}}], {"a": 1}])
def test_malformed_calls_are_refused(calls):
    with pytest.raises(RequestError, match=r"messages\[1\].tool_calls must be a list such as"):
        prompt(TEMPLATE, QUESTION, said("assistant", "", tool_calls=calls))


def test_a_sandbox_that_dies_during_the_probes_teaches_nothing_false(monkeypatch):
    chat_format = ChatFormat(tokenizer := byte_tokenizer(), tokenizer.size)
    assert chat_format.template.fault is None
    monkeypatch.setattr(sandbox._pool, "ask", lambda line: b"")
    with pytest.raises(RequestError, match="crashed"):
        chat_format.prompt(Chat([QUESTION]))
    monkeypatch.undo()
    assert chat_format.capabilities.tools


def test_effort_and_template_variables():
    assert prompt(TEMPLATE, QUESTION, effort="xhigh").endswith("assistant\n[high]")
    assert (
        prompt("{{ mood }} {{ enable_thinking }}", QUESTION, thinking=True, template_variables={"mood": "glad"})
        == "glad True"
    )
