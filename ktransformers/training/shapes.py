"""One example in the chat, Alpaca or ShareGPT shape. Faults that the server forgives would be learned here."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ktransformers.chat.expectation import CLOSE_THOUGHT, OPEN_THOUGHT
from ktransformers.chat.messages import checked
from ktransformers.chat.request import Chat, Tool
from ktransformers.errors import RequestError

EXAMPLE = '{"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}'
_SPEAKERS = {
    "human": "user",
    "gpt": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function": "tool",
}
_ALPACA = (("instruction",), ("input", "context"), ("output", "response"))  # the second names are Dolly's
_KEYS = {"messages", "conversations", "system", "tools", "history", *(key for keys in _ALPACA for key in keys)}


class Conversation(NamedTuple):
    chat: Chat
    answers: list[int]  # the messages to learn


def conversation_of(example: object) -> Conversation:
    if not isinstance(example, dict):
        raise RequestError(f"An example must be an object, such as {EXAMPLE}.")
    if key := next((key for key in example if key not in _KEYS and key.strip().lower() in _KEYS), None):
        raise RequestError(f"The key {key!r} would be passed over. Spell it {key.strip().lower()}.")
    if media := next((key for key in ("images", "videos", "audios") if example.get(key)), None):
        raise RequestError(f"This example has {media}, but the model reads only text. Take it out.")
    if example.get("rejected") or example.get("kto_tag") is False:
        raise RequestError("This is an example of preferences, but only good answers can be learned. Keep just those.")
    if (turns := example.get("messages") or example.get("conversations")) is not None:
        messages = [_message(turn) for turn in turns] if isinstance(turns, list) else []
    elif "instruction" in example or "output" in example:
        messages = _from_alpaca(example)
    else:
        raise RequestError(f"An example needs messages, conversations, or instruction and output, as in {EXAMPLE}.")
    if system := example.get("system"):
        messages.insert(0, {"role": "system", "content": system})
    plain = checked(messages)
    answers = [
        i for i, message in enumerate(plain) if message["role"] == "assistant" and messages[i].get("weight") != 0
    ]
    answers = [i for i in answers if i and (plain[i]["content"].strip() or "tool_calls" in plain[i])]
    if not answers:
        raise RequestError("There is nothing to learn here. Add the assistant's answer, after the user's message.")
    if not isinstance(variables := example.get("chat_template_kwargs") or {}, dict):
        raise RequestError('chat_template_kwargs must be an object, such as {"enable_thinking": false}.')
    return Conversation(Chat(plain, _tools(example.get("tools")), template_variables=variables), answers)


def _message(turn: Any) -> Any:
    """From ShareGPT's shape, or from LLaMA-Factory's roles. What the server refuses is left for `checked` to word."""
    if not isinstance(turn, dict):
        return turn
    speaker, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    message = turn | {"role": _SPEAKERS.get(str(speaker), speaker), "content": content}
    if turn.get("weight") not in (None, 0, 1):
        raise RequestError(f"A weight must be the number 0 or 1, not {turn['weight']!r:.40}.")
    if isinstance(content, list):
        _check_only_text(content)
    if speaker == "function_call":
        thought, closed, rest = "", "", content
        if isinstance(content, str) and content.lstrip().startswith(OPEN_THOUGHT):
            thought, closed, rest = content.partition(CLOSE_THOUGHT)
        message |= {"content": thought + closed, "tool_calls": _calls(_inner_json(rest, "A function_call"))}
    elif calls := turn.get("tool_calls") or turn.get("function_call"):
        message["tool_calls"] = _calls(calls)
    return message


def _check_only_text(parts: list[Any]) -> None:
    for part in parts:
        if isinstance(part, dict) and not part.keys() & {"text", "refusal", "thinking"}:
            raise RequestError(f"A part of type {part.get('type')!r:.40} cannot be read: the model reads only text.")


def _calls(given: Any) -> list[dict[str, Any]]:
    calls = []
    for call in given if isinstance(given, list) else [given]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise RequestError('A call must be an object such as {"name": "...", "arguments": {}}.')
        arguments = _inner_json(function.get("arguments") or function.get("parameters") or {}, "A call's arguments")
        if not isinstance(arguments, dict):
            raise RequestError(f"A call's arguments must be an object, not {arguments!r:.40}.")
        calls.append({"id": call.get("id"), "function": {"name": function["name"], "arguments": arguments}})
    return calls


def _from_alpaca(example: Mapping[str, Any]) -> list[dict[str, object]]:
    instruction, input, output = (_text_under(example, keys) for keys in _ALPACA)
    if not (instruction or input) or not output:
        raise RequestError(f"This example's {'instruction' if output else 'output'} is missing or empty. Fill it in.")
    history = example.get("history") or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise RequestError('history must be a list of pairs, such as [["question", "answer"]].')
    pairs = [*history, ("\n".join(filter(None, (instruction, input))), output)]
    return [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _text_under(example: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    given = {key: example[key] for key in keys if example.get(key) not in (None, "")}
    if len(given) > 1:
        raise RequestError(f"This example has both {' and '.join(given)}. Keep one.")
    for key, value in given.items():
        if not isinstance(value, str):
            raise RequestError(f"{key} must be a string, not {value!r:.40}. Put it in quotes.")
    return "".join(given.values())


def _tools(given: object) -> list[Tool]:
    listed = _inner_json(given or [], "tools")
    return [_tool(tool) for tool in (listed if isinstance(listed, list) else [None])]


def _tool(tool: Any) -> Tool:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if isinstance(function, dict) and isinstance(name := function.get("name"), str):
        parameters = function.get("parameters") or function.get("input_schema") or Tool(name).parameters
        if isinstance(parameters, Mapping):
            return Tool(name, str(function.get("description") or ""), parameters)
    raise RequestError('tools must be a list such as [{"name": "...", "description": "...", "parameters": {}}].')


def _inner_json(value: object, what: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise RequestError(f"{what} must be JSON, or a string that holds JSON.") from None
