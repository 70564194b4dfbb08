"""Fits checked messages to a template, by writing into their text whatever it would drop or refuse."""

import json
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from ktransformers.chat.prompt.capabilities import TemplateCapabilities
from ktransformers.chat.prompt.messages import MessageDict, paragraphs
from ktransformers.chat.tool_syntax import HERMES, written
from ktransformers.tokenizer.quoting import MARK

_OPEN_REMINDER, _CLOSE_REMINDER = "<system-reminder>", "</system-reminder>"  # around what Claude Code adds itself
_OPEN_WORDS, _CLOSE_WORDS = f"({MARK}", f"{MARK})"


def fit_to_template(
    messages: list[MessageDict], tools: Sequence[Any], capabilities: TemplateCapabilities
) -> list[MessageDict]:
    messages = list(_with_results_in_order(list(_numbered(messages, capabilities)), capabilities))
    if not capabilities.several_calls:
        messages = list(_one_call_each(messages))
    messages = [_with_calls(message, capabilities) for message in messages]
    if tools and not capabilities.tools:
        own = f"{messages.pop(0)['content']}\n\n" if messages[0]["role"] == "system" else ""
        messages.insert(0, {"role": "system", "content": own + _introduction(tools, capabilities)})
    messages = _in_known_roles(messages, capabilities)
    if not capabilities.no_user and all(message["role"] != "user" for message in messages):
        first = next((at for at, message in enumerate(messages) if message["role"] != "system"), len(messages))
        messages.insert(first, {"role": "user", "content": ""})
    messages = messages if capabilities.repeats else list(_alternating(messages))
    return messages if capabilities.empty_answers else [m | {"content": " "} if _is_empty(m) else m for m in messages]


def with_words_in_place(prompt: str, capabilities: TemplateCapabilities) -> str:
    """Puts the words that `fit_to_template` hid in a call's name before that call, where the model wrote them."""
    if not (capabilities.late_words and capabilities.syntax):
        return prompt
    opening = re.escape(written(capabilities.syntax.openings[0]))
    hidden = f"(?s)({opening})?{re.escape(_OPEN_WORDS)}(.*?){re.escape(_CLOSE_WORDS)}"
    return re.sub(hidden, lambda found: found[2] + found[1] if found[1] else "", prompt)  # a result repeats the name


class _Unanswered:
    """The calls of one message."""

    def __init__(self, ids: Sequence[str] = (), calls: Sequence[MessageDict] = ()) -> None:
        self._calls = dict(enumerate(calls))
        self._places = defaultdict[tuple[object, ...], deque[int]](deque)
        for place, (id, call) in enumerate(zip(ids, calls, strict=True)):
            for key in self._keys(id, call["function"]["name"]):
                self._places[key].append(place)

    def answered_by(self, result: MessageDict) -> MessageDict:
        """What the result gains from its call, if one is left."""
        for key in self._keys(result.get("tool_call_id"), result.get("name")):
            while self._places[key]:
                if call := self._calls.pop(place := self._places[key].popleft(), None):
                    return {"tool_call_id": call["id"], "name": call["function"]["name"], "place": place}
        return {}

    @staticmethod
    def _keys(id: str | None, name: str | None) -> list[tuple[object, ...]]:
        """The best match first. Ollama's clients send a name and no id."""
        return [("both", id, name), ("id", id), ("name", name), ()]


def _numbered(messages: list[MessageDict], capabilities: TemplateCapabilities) -> Iterator[MessageDict]:
    """Gives the calls the ids that the model would, and each result its call's id and name."""
    count, unanswered = 0, _Unanswered()
    for message in messages:
        if "tool_calls" in message:
            calls = [
                call
                | {"id": (capabilities.syntax or HERMES).call_id.format(name=call["function"]["name"], number=number)}
                for number, call in enumerate(message["tool_calls"], count)
            ]
            unanswered = _Unanswered([given["id"] for given in message["tool_calls"]], calls)
            message = message | {"tool_calls": calls, "first_call": count}
            count += len(calls)
        yield message | unanswered.answered_by(message) if message["role"] == "tool" else message


def _with_results_in_order(messages: list[MessageDict], capabilities: TemplateCapabilities) -> Iterator[MessageDict]:
    """Most templates show no ids, so only their order tells which result is whose.

    What an agent adds to the results goes into the last one. As a user's turn, it would drop all earlier reasoning.
    """
    for _, grouped in groupby(messages, key=lambda m: m["role"] in ("tool", "system") or _is_reminder(m)):
        run = list(grouped)
        results = [message for message in run if message["role"] == "tool"]
        if not results:
            yield from run
            continue
        results.sort(key=lambda result: result.pop("place", math.inf))
        notes = [
            m["content"]
            for m in run
            if m["role"] == "user" or (m["role"] == "system" and not capabilities.later_system)
        ]
        yield from (*results[:-1], results[-1] | {"content": paragraphs([results[-1]["content"], *notes])})
        yield from (message for message in run if message["role"] == "system" and capabilities.later_system)


def _is_reminder(message: MessageDict) -> bool:
    *blocks, rest = message["content"].split(_CLOSE_REMINDER) if message["role"] == "user" else [""]
    return bool(blocks) and not rest.strip() and all(block.lstrip().startswith(_OPEN_REMINDER) for block in blocks)


def _is_empty(message: MessageDict) -> bool:
    return message["role"] == "assistant" and not message["content"] and "tool_calls" not in message


def _one_call_each(messages: list[MessageDict]) -> Iterator[MessageDict]:
    later: dict[str, MessageDict] = {}
    for message in messages:
        if message["role"] == "tool" and message.get("tool_call_id") in later:
            yield {"role": "assistant", "content": "", "tool_calls": [later.pop(message["tool_call_id"])]}
        if "tool_calls" in message:
            first, *others = message["tool_calls"]
            later, message = {call["id"]: call for call in others}, message | {"tool_calls": [first]}
        yield message


def _with_calls(message: MessageDict, capabilities: TemplateCapabilities) -> MessageDict:
    message = dict(message)
    first_number = message.pop("first_call", 0)
    if capabilities.syntax is None and "reasoning_content" in message:
        message["thinking"] = message.pop("reasoning_content")
        if "tool_calls" in message and message["content"]:  # gpt-oss's template refuses both, and shows either alike
            message["content"] = f"{message.pop('thinking')}\n\n{message['content']}"
    if capabilities.late_words and "tool_calls" in message and message["content"]:
        # Gemma 4's template would also end the turn after them, and begin no other.
        first, *others = message["tool_calls"]
        name = f"{_OPEN_WORDS}{message['content']}{_CLOSE_WORDS}{first['function']['name']}"
        message |= {"content": "", "tool_calls": [first | {"function": first["function"] | {"name": name}}, *others]}
    functions = [call["function"] for call in message.get("tool_calls", ())]
    if functions and capabilities.syntax and not capabilities.calls:
        del message["tool_calls"]
        calls = capabilities.syntax.write(
            ((function["name"], function["arguments"]) for function in functions), first_number
        )
        message["content"] = "\n".join(filter(None, (message["content"], calls)))
    elif functions and capabilities.arguments_as_text:
        message["tool_calls"] = [
            call | {"function": function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}}
            for call, function in zip(message["tool_calls"], functions, strict=True)
        ]
    return message


def _introduction(tools: Sequence[Any], capabilities: TemplateCapabilities) -> str:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = (capabilities.syntax or HERMES).write([("tool_name", {"parameter": "value"})])
    return (
        f"# Tools\n\nYou can call these tools. Each has a JSON Schema of its parameters.\n\n{listed}\n\n"
        f"To call one, write the following and then stop. Its result comes in the next message.\n\n{example}"
    )


def _in_known_roles(messages: list[MessageDict], capabilities: TemplateCapabilities) -> list[MessageDict]:
    kept: list[MessageDict] = []
    texts: list[list[str]] = []
    was_changed = follows_calls = False
    for message in messages:
        role, content = message["role"], message["content"]
        leads = len(kept) == 0 or (len(kept) == 1 and kept[0]["role"] == "system")
        follows_calls = follows_calls if role == "tool" else "tool_calls" in message
        if role == "tool" and not (capabilities.results and (follows_calls or capabilities.lone_results)):
            role, content = "user", f"<tool_response>\n{content}\n</tool_response>"
        elif role == "system" and not (capabilities.system and (leads or capabilities.later_system)):
            role = "user"
        is_changed = role != message["role"]
        joins = {
            "system": not capabilities.later_system,
            "user": is_changed or was_changed or not capabilities.repeats,
        }.get(role)
        if joins and kept and kept[-1]["role"] == role:
            texts[-1].append(content)
        else:
            kept.append({"role": role} if is_changed else message)
            texts.append([content])
        was_changed = is_changed
    return [message | {"content": "\n\n".join(own)} for message, own in zip(kept, texts, strict=True)]


def _alternating(messages: list[MessageDict]) -> Iterator[MessageDict]:
    """With an empty turn wherever one is missing. Calls and results are no turns."""
    due = "user"
    for message in messages:
        if message["role"] in ("user", "assistant") and "tool_calls" not in message:
            if message["role"] != due:
                yield {"role": due, "content": ""}
            due = "assistant" if message["role"] == "user" else "user"
        yield message
