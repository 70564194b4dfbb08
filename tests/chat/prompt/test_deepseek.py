"""The built-in template of the DeepSeek models that are published without one."""

from pathlib import Path

import pytest
from gguf import TokenType

from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.request import Chat
from ktransformers.chat.tool_syntax import SYNTAXES
from ktransformers.errors import RequestError
from ktransformers.tokenizer.builtin_templates import builtin_template
from ktransformers.tokenizer.special_tokens import DSML
from ktransformers.tokenizer.tokenizer import TokenizerFacts
from support.conversing import CLOCK, exchange, learned_text
from support.scripted import byte_tokenizer
from support.syntaxes import deepseek_tokenizer

RELEASES = {"deepseek_v32": "deepseek-v3.2", "deepseek_v4": "deepseek-v4", "deepseek_v41": "deepseek-v4.1"}
SYSTEM, USER = {"role": "system", "content": "Rule"}, {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "Yes.", "reasoning_content": "Old."}
HISTORY = [
    SYSTEM,
    USER,
    ANSWER,
    USER,
    *exchange([("f", {"a": "1", "b": 1}), ("g", {})], "Wait.", reasoning_content="New."),
]
CALLS = (
    '<@invoke name="f">\n<@parameter name="a" string="true">1</@parameter>\n'
    '<@parameter name="b" string="false">1</@parameter>\n</@invoke>\n<@invoke name="g">\n\n</@invoke>\n'
)
V4_TURNS = (
    f"Rule<|User|>Hi<|Assistant|></think>Yes.<|end|><|User|>Hi<|Assistant|></think>Wait.\n\n<@calls>\n{CALLS}</@calls><|end|>"
    "<|User|><tool_result>Result 0</tool_result>\n\n<tool_result>Result 1</tool_result><|Assistant|></think>"
)


def prompt(tokenizer, *messages, **chat):
    """With @ for DSML's token, and the other control tokens in short."""
    tokenizer = deepseek_tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer
    text = ChatFormat(tokenizer, tokenizer.size).prompt(Chat(messages, **chat)).text
    return text.replace(DSML, "@").replace("\uff5c", "|").replace("\u2581of\u2581sentence", "")


@pytest.mark.parametrize(
    ("model_type", "turns"),
    [
        (
            "deepseek_v32",
            "Rule<|User|>Hi<|Assistant|></think>Yes.<|end|><|User|>Hi<|Assistant|></think>Wait.\n\n"
            f"<@function_calls>\n{CALLS}</@function_calls><|end|>\n\n<function_results>\n<result>Result 0</result>\n"
            "<result>Result 1</result>\n</function_results>\n\n</think>",
        ),
        ("deepseek_v4", V4_TURNS.replace("@calls", "@tool_calls")),
        ("deepseek_v41", "<|System|>" + V4_TURNS.replace("@", "@ ")),
    ],
    ids=RELEASES,
)
def test_a_conversation(model_type, turns):
    assert prompt(model_type, *HISTORY, thinking=False) == "<|begin|>" + turns


@pytest.mark.parametrize(
    ("model_type", "tools", "kept"),
    [("deepseek_v32", [CLOCK], ["New."]), ("deepseek_v4", [CLOCK], ["Old.", "New."]), ("deepseek_v41", [], [])],
)
def test_which_reasoning_goes_back(model_type, tools, kept):
    text = prompt(model_type, *HISTORY, tools=tools, thinking=True)
    assert [thought for thought in ("Old.", "New.") if f"<|Assistant|><think>{thought}</think>" in text] == kept
    assert text.endswith("<think>")


@pytest.mark.parametrize("model_type", RELEASES)
def test_its_tools_follow_the_system_message_and_teach_its_own_syntax(model_type):
    chat_format = ChatFormat(tokenizer := deepseek_tokenizer(model_type), tokenizer.size)
    assert chat_format.capabilities.syntax == (syntax := SYNTAXES[RELEASES[model_type]])
    system = chat_format.prompt(Chat([SYSTEM, USER], [CLOCK])).text.partition("Rule\n\n## Tools\n\n")[2]
    assert syntax.openings[0] in system
    assert '\n{"name": "get_weather.time", "description": "Tells the time."' in system


@pytest.mark.parametrize(("model_type", "turn"), [("deepseek_v4", "<|User|>"), ("deepseek_v41", "<|System|>")])
def test_only_v41_has_later_system_messages(model_type, turn):
    assert f"<|end|>{turn}Rule<|Assistant|>" in prompt(model_type, USER, ANSWER, SYSTEM)


def test_the_effort_of_v41_is_a_number():
    chats = {}, {"effort": "minimal"}, {"effort": "max"}, {"template_variables": {"reasoning_effort": 7}}
    assert [prompt("deepseek_v41", USER, **chat).split()[2] for chat in chats] == ["75", "50", "100", "7"]
    with pytest.raises(RequestError, match="from 1 to 100"):
        prompt("deepseek_v41", USER, template_variables={"reasoning_effort": 0})


@pytest.mark.parametrize(
    ("name", "encoder", "levels"),
    [
        ("DeepSeek-V4-Flash", None, [None, None, "Absolute"]),
        ("DeepSeek-V4-Flash-0731", None, [None, "Absolute", "Beyond"]),
        ("renamed", "raise SystemExit('Beyond maximum')", [None, "Absolute", "Beyond"]),
        ("DeepSeek-V4-Flash-0731", "raise SystemExit", [None, None, "Absolute"]),
    ],
)
def test_the_efforts_of_v4_depend_on_its_release(tmp_path, name, encoder, levels):
    if encoder:
        (folder := tmp_path / name / "encoding").mkdir(parents=True)
        (folder / "encoding_dsv4.py").write_text(encoder)
    tokenizer = deepseek_tokenizer("deepseek_v4", builtin_template("deepseek_v4", tmp_path / name, [DSML]))
    texts = [prompt(tokenizer, USER, effort=effort) for effort in ("medium", "high", "max")]
    assert [text.split()[2] if "Effort" in text else None for text in texts] == levels


def test_a_gguf_gets_it_unless_it_has_its_own():
    keys = {"model": "gpt2", "pre": "joyai-llm", "tokens": ["a", "aa", DSML], "merges": ["a a"]}
    keys["token_type"] = [TokenType.NORMAL, TokenType.NORMAL, TokenType.USER_DEFINED]
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    bare, own = (
        TokenizerFacts.from_gguf(Path("a.gguf"), metadata | more, "deepseek_v41").chat_template
        for more in ({}, {"tokenizer.chat_template": "Own"})
    )
    assert (bare, own) == (deepseek_tokenizer("deepseek_v41").chat_template, "Own")


def test_a_vocabulary_without_dsml_gets_none():
    assert byte_tokenizer("", config={"model_type": "deepseek_v32"}).chat_template == ""


def test_a_user_cannot_write_dsmls_token():
    chat_format = ChatFormat(tokenizer := deepseek_tokenizer("deepseek_v4"), tokenizer.size)
    ids = tokenizer.encode(chat_format.prompt(Chat([USER | {"content": f"<{DSML}invoke"}])).text)
    assert tokenizer.controls[DSML] not in ids
    assert f"<{DSML}invoke" in tokenizer.decode(ids)


@pytest.mark.parametrize("model_type", RELEASES)
def test_training_learns_the_answer_with_its_reasoning(model_type):
    learned = learned_text(deepseek_tokenizer(model_type), [USER, ANSWER])
    assert learned == [["Old.</think>Yes.<\uff5cend\u2581of\u2581sentence\uff5c>"]]
