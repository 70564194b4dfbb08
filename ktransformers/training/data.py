"""Reads conversations in the chat, Alpaca and ShareGPT shapes, from JSON Lines or a JSON array."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ktransformers.chat.messages import checked
from ktransformers.chat.request import Chat, Tool
from ktransformers.errors import RequestError

_T = TypeVar("_T")
_U = TypeVar("_U")
_MOST_FAULTS = 10
_SPACE = re.compile(r"[\s\ufeff]*")  # joining files leaves a BOM in the middle
_SPEAKERS = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
_EXAMPLE = '{"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}'


class Conversation(NamedTuple):
    chat: Chat
    answers: list[int]  # the messages to learn


def read_conversations(path: Path) -> list[tuple[int, Conversation]]:
    """Each with the number of its line."""
    text = _text_of(path)
    is_array = text.startswith("[", _after_space(text, 0))
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if not _SPACE.fullmatch(line))
    found = (
        checked_lines(path, _elements(path, text), _conversation)
        if is_array
        else checked_lines(path, lines, lambda line: _conversation(_parsed(line)))
    )
    if not found:
        raise RequestError(f"{path} has no examples. Give it a line for each, such as {_EXAMPLE}.", "data")
    return found


def checked_lines(path: Path, lines: Iterable[tuple[int, _T]], convert: Callable[[_T], _U]) -> list[tuple[int, _U]]:
    """Reports the first bad lines together, so that they can be mended at once."""
    good, faults = [], []
    for number, item in lines:
        try:
            good.append((number, convert(item)))
        except RequestError as error:
            faults.append(f"{path}, line {number}: {error}")
    if faults:
        more = [f"And {len(faults) - _MOST_FAULTS:,} more."] if faults[_MOST_FAULTS:] else []
        raise RequestError("\n".join(faults[:_MOST_FAULTS] + more), "data")
    return good


def _text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}. Give a file of JSON Lines.", "data") from None
    encoding = json.detect_encoding(data)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise RequestError(
            f"{path}, line {line}: This is not UTF-8 text. Save it as JSON Lines in UTF-8.", "data"
        ) from None


def _after_space(text: str, at: int) -> int:
    return space.end() if (space := _SPACE.match(text, at)) else at


def _parsed(line: str) -> object:
    try:
        return json.loads(line[_after_space(line, 0) :])
    except (ValueError, RecursionError) as error:
        raise RequestError(f"{_not_json(error)} Put one whole object on each line.") from None


def _not_json(error: Exception) -> str:
    where = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else "it is too large"
    return f"This is not valid JSON ({where})."


def _elements(path: Path, text: str) -> Iterator[tuple[int, object]]:
    decoder, line, counted = json.JSONDecoder(), 1, 0
    at = _after_space(text, _after_space(text, 0) + 1)
    try:
        while not text.startswith("]", at):
            line, counted = line + text.count("\n", counted, at), at
            element, at = decoder.raw_decode(text, at)
            yield line, element
            if text.startswith(",", at := _after_space(text, at)):
                at = _after_space(text, at + 1)
            elif not text.startswith("]", at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
        if (at := _after_space(text, at + 1)) < len(text):
            raise json.JSONDecodeError("Text after the array", text, at)
    except (ValueError, RecursionError) as error:
        cure = f"Give one array of objects, or one object on each line, such as {_EXAMPLE}."
        raise RequestError(
            f"{path}, line {getattr(error, 'lineno', line)}: {_not_json(error)} {cure}", "data"
        ) from None


def _conversation(example: object) -> Conversation:
    if not isinstance(example, dict):
        raise RequestError(f"An example must be an object, such as {_EXAMPLE}.")
    if media := next((key for key in ("images", "videos", "audios") if example.get(key)), None):
        raise RequestError(f"This example has {media}, but the model reads only text. Take it out.")
    if example.get("rejected") or example.get("kto_tag") is False:
        raise RequestError("This is an example of preferences, but only good answers can be learned. Keep just those.")
    if (turns := example.get("messages") or example.get("conversations")) is not None:
        messages = [_message(turn) for turn in turns] if isinstance(turns, list) else []
    elif "instruction" in example or "output" in example:
        messages = _from_alpaca(example)
    else:
        raise RequestError(f"An example needs messages, conversations, or instruction and output, as in {_EXAMPLE}.")
    if system := example.get("system"):
        messages.insert(0, {"role": "system", "content": system})
    plain = checked(messages)
    answers = [
        i for i, message in enumerate(plain) if message["role"] == "assistant" and messages[i].get("weight") != 0
    ]
    answers = [i for i in answers if i and (plain[i]["content"].strip() or "tool_calls" in plain[i])]
    if not answers:
        raise RequestError("There is nothing to learn here. Add the assistant's answer, after the user's message.")
    return Conversation(Chat(plain, _tools(example.get("tools"))), answers)


def _message(turn: Any) -> Any:
    """From ShareGPT's shape, or from LLaMA-Factory's roles. Whatever is wrong is left for `checked` to word."""
    if not isinstance(turn, dict):
        return turn
    speaker, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    message = turn | {"role": _SPEAKERS.get(str(speaker), speaker), "content": content}
    if speaker == "function_call":
        calls = _inner_json(content, "A function_call")
        calls = calls if isinstance(calls, list) else [calls]
        message |= {"content": "", "tool_calls": [{"function": call} for call in calls]}
    return message


def _from_alpaca(example: Mapping[str, Any]) -> list[dict[str, object]]:
    texts = [example.get(key) or "" for key in ("instruction", "input", "output")]
    if not all(isinstance(text, str) for text in texts) or not (texts[0] or texts[1]):
        raise RequestError("instruction, input and output must be strings, and one of the first two must have text.")
    history = example.get("history") or []
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise RequestError('history must be a list of pairs, such as [["question", "answer"]].')
    pairs = [*history, ("\n".join(filter(None, texts[:2])), texts[2])]
    return [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _tools(given: object) -> list[Tool]:
    listed = _inner_json(given or [], "tools")
    return [_tool(tool) for tool in (listed if isinstance(listed, list) else [None])]


def _tool(tool: Any) -> Tool:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if isinstance(function, dict) and isinstance(name := function.get("name"), str):
        parameters = function.get("parameters") or Tool(name).parameters
        if isinstance(parameters, Mapping):
            return Tool(name, str(function.get("description") or ""), parameters)
    raise RequestError('tools must be a list such as [{"name": "...", "description": "...", "parameters": {}}].')


def _inner_json(value: object, what: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise RequestError(f"{what} must be JSON, or a string that holds JSON.") from None
