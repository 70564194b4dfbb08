"""Every shape and spelling of a data file gives the same conversations, and a bad line is named."""

import json

import pytest

from ktransformers import KTransformersError
from ktransformers.training.data import Source


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


def answered(**more):
    return {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": None, **more}]}


EXAMPLES = [chat("Größe?\u2028", "Zwölf.\r\n"), chat("a", "b", "c", "d", system="Be brief.")]
LINES = [json.dumps(example, ensure_ascii=False) for example in EXAMPLES]


@pytest.fixture
def read(tmp_path):
    def read(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (path := tmp_path / "data.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Source(str(path)).read(None, {}).numbered

    return read


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("\n".join(LINES) + "\n", [1, 2]),
        ("\ufeff" + "\n".join(LINES), [1, 2]),
        ("\r\n".join(LINES) + "\r\n", [1, 2]),
        ("\r".join(LINES), [1, 2]),
        (f"\n{LINES[0]}\n \t\n\n\ufeff{LINES[1]}\n\n", [2, 5]),
        ("\r\n".join(LINES).encode("utf-16"), [1, 2]),
        (json.dumps(EXAMPLES), [1, 1]),
        ("\ufeff\r\n" + json.dumps(EXAMPLES, indent=1).replace("\n", "\r\n"), [3, 15]),
    ],
    ids=["plain", "BOM", "CRLF", "CR", "blank lines", "UTF-16", "array", "indented array"],
)
def test_spellings_load_the_same(read, content, numbers):
    found = read(content)
    assert [number for number, _ in found] == numbers
    assert [{"messages": conversation.chat.messages} for _, conversation in found] == EXAMPLES
    assert [conversation.answers for _, conversation in found] == [[1], [2, 4]]


def share_gpt(**turns):
    return [{"from": speaker.rstrip("_"), "value": text} for speaker, text in turns.items()]


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ({"instruction": "Add.", "input": "1 2", "output": "3"}, chat("Add.\n1 2", "3")),
        ({"instruction": "Add.", "context": "1 2", "response": "3", "category": "sums"}, chat("Add.\n1 2", "3")),
        ({"instruction": "Hi", "input": "", "output": "Ho", "system": None}, chat("Hi", "Ho")),
        ({"instruction": "c", "output": "d", "system": "Be brief.", "history": [["a", "b"]]}, EXAMPLES[1]),
        ({"conversations": share_gpt(human="a", gpt="b", human_="c", gpt_="d"), "system": "Be brief."}, EXAMPLES[1]),
        ({"conversations": share_gpt(system="Be brief.", human="a", gpt="b", human_="c", gpt_="d")}, EXAMPLES[1]),
    ],
)
def test_alpaca_and_sharegpt(read, example, expected):
    [(_, conversation)] = read(example)
    assert conversation.chat.messages == expected["messages"]


def test_of_a_pair_of_conversations_only_the_completion_is_learned(read):
    system, *turns = EXAMPLES[1]["messages"]
    [(_, (found, answers))] = read({"system": system["content"], "prompt": turns[:3], "completion": turns[3:]})
    assert (found.messages, answers) == (EXAMPLES[1]["messages"], [4])


def test_a_chat_wins_over_the_text_beside_it(read):
    assert read(EXAMPLES[1] | {"prompt": "p", "Text": "t"}) == read(EXAMPLES[1])


def test_a_txt_file_is_lines_of_text_unless_it_is_json(read, tmp_path):
    (path := tmp_path / "data.txt").write_text("[1] One\n\n Two\n", "utf-8-sig")
    assert Source(str(path)).read(None, {}).numbered == [(1, ("", "[1] One", True)), (3, ("", " Two", True))]
    path.write_text(LINES[1])
    assert Source(str(path)).read(None, {}).numbered == read(LINES[1])


def test_sharegpts_tools(read):
    call = {"name": "time", "arguments": {"city": "Oslo"}}
    turns = share_gpt(human="When?", function_call=json.dumps(call), observation="noon", gpt="Noon.")
    [(_, conversation)] = read({"conversations": turns, "tools": json.dumps([{"name": "time", "description": "Now"}])})
    assert [message["role"] for message in conversation.chat.messages] == ["user", "assistant", "tool", "assistant"]
    assert conversation.chat.messages[1]["tool_calls"][0]["function"] == call
    assert ([tool.name for tool in conversation.chat.tools], conversation.answers) == (["time"], [1, 3])


@pytest.mark.parametrize(
    "example",
    [
        answered(function_call={"name": "f", "arguments": '{"x": 1}'}),
        answered(tool_calls=[{"name": "f", "parameters": {"x": 1}}]),
        {"conversations": share_gpt(human="q", function_call='<think>Hm</think>\n[{"name":"f","arguments":{"x":1}}]')},
    ],
)
def test_other_spellings_of_a_call(read, example):
    schema = {"type": "object", "properties": {"x": {}}}
    [(_, (found, _))] = read(example | {"tools": [{"name": "f", "input_schema": schema}]})
    assert [call["function"] for call in found.messages[1]["tool_calls"]] == [{"name": "f", "arguments": {"x": 1}}]
    assert found.messages[1]["content"] == ("<think>Hm</think>" if "conversations" in example else "")
    assert found.tools[0].parameters == schema


CALL = {"name": "f", "arguments": {"x": "a </tool_call> b"}}
TAGGED = f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"


@pytest.mark.parametrize(
    ("value", "words", "count"),
    [
        (TAGGED, "", 1),
        (f"Let me look.\n{TAGGED}", "Let me look.", 1),
        (f"<think>Use <tool_call>?</think>\n\n{TAGGED}\n{TAGGED}", "<think>Use <tool_call>?</think>", 2),
        (
            f"<think>Hm</think>Both. <tool_call>{json.dumps([CALL] * 2)}</tool_call>Wait.",
            "<think>Hm</think>\n\nBoth.\n\nWait.",
            2,
        ),
        ([{"type": "text", "value": f"Go. {TAGGED}"}], "Go.", 1),
        ([CALL], "", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_function_call_turn_keeps_its_words(read, value, words, count):
    [(_, (found, _))] = read({"conversations": share_gpt(human="q", function_call=value)})
    assert found.messages[1]["content"] == words
    assert [call["function"] for call in found.messages[1]["tool_calls"]] == [CALL] * count


@pytest.mark.parametrize(
    "calls", [json.dumps([CALL]), *([{"name": "f", key: CALL["arguments"]}] for key in ("args", "input"))], ids=str
)
def test_no_spelling_loses_a_calls_arguments_or_its_tool(read, calls):
    [(_, (found, _))] = read(answered(tool_calls=calls) | {"functions": [{"name": "f"}]})
    assert [call["function"] for call in found.messages[-1]["tool_calls"]] == [CALL]
    assert [tool.name for tool in found.tools] == ["f"]


def test_llama_factorys_parts(read):
    def parts(**values):
        return [{"type": type.rstrip("_"), "value": value} for type, value in values.items()]

    answer = parts(reasoning="Hm.", reasoning_="Yes.", text="Now.", tool_call=json.dumps(CALL))
    [(_, (found, _))] = read(chat(parts(text="Go"), answer))
    question, answer = found.messages
    assert (question["content"], answer["reasoning_content"], answer["content"]) == ("Go", "Hm.\nYes.", "Now.")
    assert [call["function"] for call in answer["tool_calls"]] == [CALL]


def test_an_answer_of_no_weight_is_not_learned(read):
    example = chat("a", "b", "c", "d")
    example["messages"][1]["weight"] = 0
    assert read(example)[0][1].answers == [3]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (LINES[0][:-1], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("7", "must be an object"),
        ({"question": "q"}, "needs messages, .* This one has 'question'.*--column"),
        ({"prompt": "q", "text": "a"}, "needs a completion"),
        ({"question": "q", "completion": "a"}, "needs a prompt"),
        ({"prompt": "q", "completion": " "}, "completion is empty"),
        ({"text": 5}, "text must be a string"),
        ({"prompt": "q", "completion": "a", "system": "s"}, "no chat template"),
        ({"prompt": "q", "completion": "a", "label": False}, "preferences"),
        ({"prompt": chat("q")["messages"], "completion": "a"}, "both be lists"),
        ({"prompt": chat("q", "a")["messages"], "completion": chat("q", "a")["messages"][1:]}, "prompt ends with"),
        (chat("only a question"), "nothing to learn"),
        (chat("q", " "), "nothing to learn"),
        ({"messages": "hello"}, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "role"),
        ({"messages": [{"role": "user", "content": 5}, {"role": "assistant", "content": "x"}]}, "content"),
        ({"instruction": "q", "output": 5}, "output must be a string"),
        ({"instruction": "q", "input": 0, "output": "a"}, "input must be a string"),
        ({"instruction": "q", "answer": "a"}, "output is missing"),
        ({"instruction": "q", "Input": "x", "output": "a"}, "Spell it input"),
        ({"instruction": "q", "input": "x", "context": "y", "output": "a"}, "both input and context"),
        (chat([{"type": "image_url", "image_url": "x"}], "a", "q", "a"), "only text"),
        (chat([{"type": "image", "text": None}], "a", "q", "a"), "only text"),
        (chat([{"type": "image_url", "value": "a.png"}], "a"), "only text"),
        (chat("q", "a") | {"image": "a.png"}, "only text"),
        (chat([{"type": "reasoning", "value": "Hm"}], "a"), "has reasoning or a call"),
        ({"conversations": share_gpt(human="q", function_call="No call.")}, "must be JSON"),
        ({"conversations": share_gpt(human="q", function_call=TAGGED + TAGGED[:-5])}, "must be JSON"),
        ({"conversations": share_gpt(human="q", thinking="Hm", gpt="a")}, "that one's reasoning_content"),
        (answered(weight="0"), "0 or 1"),
        (answered(weight=0.1), "0 or 1"),
        (answered(tool_calls=[{"function": {"name": "f", "arguments": '{"x": 1'}}]), "arguments must be JSON"),
        (answered(tool_calls=[{"function": {"name": "f", "arguments": "[1]"}}]), "must be an object"),
        ({"instruction": "q", "output": "a", "history": ["x"]}, "list of pairs"),
        (chat("q", "a") | {"images": ["a.png"]}, "only text"),
        (chat("q", "a") | {"rejected": "b"}, "preferences"),
        (chat("q", "a") | {"tools": "{"}, "tools must be JSON"),
        (chat("q", "a") | {"tools": [5]}, "tools must be a list"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_is_named(read, line, words):
    with pytest.raises(KTransformersError, match=rf"data\.jsonl, line 3: .*{words}"):
        read("\r\n".join([LINES[0], "", line if isinstance(line, str) else json.dumps(line), LINES[1]]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n \n", "has no examples"),
        ("[]", "has no examples"),
        (f"[\n{LINES[0]},\n{{}}\n]", "line 3: An example needs"),
        (f"[\n{LINES[0]}\n{LINES[1]}]", "line 3: This is not valid JSON"),
        (f"[\n{LINES[0]},", "line 2: This is not valid JSON"),
        (f"{LINES[1]}\n{json.dumps(chat('Größe', 'a'), ensure_ascii=False)}".encode("cp1252"), "line 2: .*UTF-8"),
        ("x\n" * 24 + "  {}\n x", r"\A.*line 1: .*\n  Likewise lines 2, 3, 4, 5, 6 and 19 more.\n.*line 25: .*\Z"),
        ('{"text": 1}\n{"text": [true]}', r"\A.*line 1: text must be .*\n  Likewise line 2.\Z"),
        ("\n".join(f'{{"{key}": "x"}}' for key in "abcdefghijkl"), r"line 10: .*\nAnd 2 more"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused(read, content, words):
    with pytest.raises(KTransformersError, match=words):
        read(content)
