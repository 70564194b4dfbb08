"""Gemma 4: its thought channel, its notation for arguments, and the places where its template needs help."""

import pytest

from ktransformers.chat.reply import Block, text_of
from ktransformers.chat.request import Tool
from ktransformers.errors import RequestError
from support.conversing import CLOCK, QUESTION, answer, calls_in, exchange, learned_text, tokenizer_for
from support.scripted import scripted_service
from support.syntaxes import gemma_tokenizer


@pytest.fixture(scope="module")
def gemma():
    with scripted_service(gemma_tokenizer()) as pair:
        yield pair


def arguments_of(gemma, written, schema=None, **chat):
    """With ^ for its quote."""
    said = "<|tool_call>call:f" + written.replace("^", '<|"|>') + "<tool_call|><|tool_response>"
    blocks, generation = answer(*gemma, said, tools=[Tool("f", "", schema or {}, strict=bool(schema))], **chat)
    assert generation.token_ids == gemma[0].tokenizer.encode(said)
    return calls_in(blocks)[0][1]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('{a:^"\\n",}<tool_call|>\n^}', {"a": '"\\n",}<tool_call|>\n'}),
        ("{ a: [1, -2.5e3 ,{}],\n x y:{b:None,c:null}, }", {"a": [1, -2500.0, {}], "x y": {"b": None, "c": None}}),
        ("{^a:b^:true,é-1:[^^,[]]}", {"a:b": True, "é-1": ["", []]}),
    ],
)
def test_its_notation_becomes_json(gemma, written, value):
    assert arguments_of(gemma, written) == value


def test_required_keys_come_in_alphabetical_order(gemma):
    schema = {"properties": {"c": {"const": {"y": "1", "x": 2}}, "B": {}, "a": {}}, "required": ["c", "B", "a"]}
    assert arguments_of(gemma, "{a:1,B:2,c:{x:2,y:^1^}}", schema) == {"a": 1, "B": 2, "c": {"x": 2, "y": "1"}}


def test_a_repeated_item_of_a_set_is_left_out(gemma):
    schema = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
    assert arguments_of(gemma, "{a:[^x^,1,^x^]}", schema) == {"a": ["x", 1]}


def test_a_strict_value_that_holds_its_quote_is_refused(gemma):
    with pytest.raises(RequestError, match="which ends a string"):
        arguments_of(gemma, "{}", {"properties": {"a": {"const": '<|"|>'}}})


@pytest.mark.parametrize("tools", [[], [CLOCK]])
@pytest.mark.parametrize(
    ("said", "thought"),
    [
        ("<|channel>thought\n<channel|>Yes.", ""),
        ("Yes.<channel|>", ""),
        ("Ye<|channel>thought\nHm.\n<channel|>s.", "Hm."),
    ],
)
def test_its_tags_stay_out_of_the_answer_although_the_prompt_closed_them(gemma, said, thought, tools):
    blocks, _ = answer(*gemma, said, tools=tools)
    assert gemma[1].prompt.endswith("<channel|>")
    assert (text_of(blocks), text_of(blocks, "reasoning")) == ("Yes.", thought)


def test_words_stay_before_their_calls_and_the_turn_goes_on(gemma):
    history = [QUESTION, *exchange([("f", {"a": 1}), ("g", {})], "<think>Hm.</think>Wait \\1.")]
    assert answer(*gemma, "Yes.<turn|>", history, thinking=True)[0] == [Block("text", "Yes.")]
    assert gemma[1].prompt.endswith(
        "assistant:<|channel>thought\nHm.<channel|>Wait \\1.<|tool_call>call:f{a:1}<tool_call|>"
        "<|tool_call>call:g{}<tool_call|><|tool_response>f:Result 0<|tool_response>g:Result 1"
    )


def test_training_learns_reasoning_in_its_own_tags_where_the_template_drops_it():
    template = (
        "{% for m in messages %}<|turn>{{ m.role }}:{{ m.content }}<turn|>{% endfor %}{% if add_generation_prompt %}"
        "<|turn>assistant:{{ '<|channel>thought\\n<channel|>' if not enable_thinking }}{% endif %}"
    )
    for more, thought in (({}, ""), ({"reasoning_content": "Hm."}, "<|channel>thought\nHm.\n<channel|>")):
        messages = [QUESTION, {"role": "assistant", "content": "Yes.", **more}]
        assert learned_text(tokenizer_for(template), messages) == [[f"{thought}Yes.<turn|>"]]


def test_a_result_without_a_call_is_not_lost(gemma):
    answer(*gemma, "", [QUESTION, {"role": "assistant", "content": "Yes."}, {"role": "tool", "content": "Late"}])
    assert "<|turn>user:<tool_response>\nLate\n</tool_response>" in gemma[1].prompt
