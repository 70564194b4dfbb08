"""The prompt that the server would give for an answer, and the text that the model should then write.

A template's finished conversation is not always that prompt and more. Some rewrite earlier turns, or drop reasoning.
"""

import os
import re
from dataclasses import replace

from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.prompt.renderer import Prompt
from ktransformers.chat.request import Chat
from ktransformers.errors import RequestError
from ktransformers.tokenizer.quoting import MARK

_ANCHOR = f"anchor{MARK[::-1]}"


def prompt_and_answer(chat: Chat, chat_format: ChatFormat) -> tuple[str, str]:
    """For the chat's last message. Both have the marks of quoting.py."""
    reasoning = chat_format.renderer.quoted(chat.messages[-1]).get("reasoning_content", "").strip()
    chat = replace(chat, thinking=True if reasoning else None)
    prompt, whole = chat_format.prompt(_without_last(chat)), chat_format.transcript(chat)
    answer = whole.removeprefix(prompt.text) if whole.startswith(prompt.text) else _last_turn(chat, chat_format)
    answer, where = _with_reasoning(answer, reasoning, prompt), f"messages[{len(chat.messages) - 1}]"
    if not answer.strip():
        raise RequestError(f"The model's chat template leaves out {where}. Take that out, or reword it.")
    if reasoning not in answer:
        raise RequestError(f"{where} has reasoning, but the model writes none here. Take it out of the example.")
    return prompt.text, answer


def until_next_message(chat: Chat, chat_format: ChatFormat) -> str:
    """The conversation, up to the text of whatever would follow its last answer."""
    calls = chat.messages[-1].get("tool_calls")
    following = {"role": "tool" if calls else "user", "content": _ANCHOR}
    return chat_format.transcript(replace(chat, messages=[*chat.messages, following])).partition(_ANCHOR)[0]


def _without_last(chat: Chat) -> Chat:
    return replace(chat, messages=chat.messages[:-1])


def _last_turn(chat: Chat, chat_format: ChatFormat) -> str:
    """What the conversation has beyond its prompt, when both are read from the end of the message before."""
    earlier = [m if "tool_calls" in m else {**m, "content": f"{m['content']}{_ANCHOR}"} for m in chat.messages[:-1]]
    chat = replace(chat, messages=[*earlier, chat.messages[-1]])
    texts = chat_format.prompt(_without_last(chat)).text, chat_format.transcript(chat)
    if not all(_ANCHOR in text for text in texts):
        return ""
    tails = [text.rpartition(_ANCHOR)[2] for text in texts]
    shared = os.path.commonprefix(tails)  # noqa: RUF071
    return tails[1].removeprefix(re.sub(r"<[^>]*\Z", "", shared))  # and no half of a tag


def _with_reasoning(answer: str, reasoning: str, prompt: Prompt) -> str:
    """So that its tags go on from the prompt's."""
    tags = prompt.spec.think
    _, closed, text = answer.rpartition(tags.end)
    if prompt.text.rstrip().endswith(tags.end):
        return text.lstrip() if closed else answer
    if prompt.spec.reasoning == "open" and not (closed and reasoning in answer):
        close = f"\n{tags.end}{tags.gap}" if prompt.text.endswith("\n") else tags.end
        return f"{reasoning}{close}{text.lstrip()}"
    if prompt.spec.reasoning == "possible" and reasoning not in answer:
        return f"{tags.start}\n{reasoning}\n{tags.end}{tags.gap}{text.lstrip()}"
    return answer
