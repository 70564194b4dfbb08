"""One example in any of the formats. It is stricter than the server, since mistakes get learned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ktransformers.chat.prompt.messages import checked
from ktransformers.chat.request import Chat, Tool
from ktransformers.errors import RequestError
from ktransformers.training.loss_mask import is_learned, is_turn_learned
from ktransformers.training.messages import inner_json, message_of

EXAMPLE = '{"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}'
_ALPACA = (("instruction",), ("input", "context"), ("output", "response"))  # the second names are Dolly's
# The keys that tell each format, in the order in which they are looked for.
FORMATS = (
    ("messages", "conversations"),
    ("instruction", "input", "context", "output", "response", "history"),
    ("prompt", "completion"),
    ("text",),
)
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
_KEYS = {"messages", "conversations", "system", "tools", "history", *(key for keys in _ALPACA for key in keys)}


class Conversation(NamedTuple):
    chat: Chat
    answers: list[int]  # the messages to learn: none, if all are masked


class PlainText(NamedTuple):
    """Learned with no chat template, as in TRL."""

    prompt: str  # empty, if all of the text is learned
    completion: str
    learned: bool


Record = Conversation | PlainText


def is_masked(record: Record) -> bool:
    return not (record.learned if isinstance(record, PlainText) else record.answers)


def record_of(example: object) -> Record:
    if not isinstance(example, dict):
        raise RequestError(f"An example must be an object, such as {EXAMPLE}.")
    if key := next((key for key in example if key not in _KEYS and key.strip().lower() in _KEYS), None):
        raise RequestError(f"The key {key!r} would be passed over. Spell it {key.strip().lower()}.")
    if media := next((key for key in _MEDIA if example.get(key)), None):
        raise RequestError(f"This example has {media}, but the model reads only text. Take it out.")
    learned, prompt = is_learned(example), list[Any]()
    if (turns := example.get("messages") or example.get("conversations")) is not None:
        turns = turns if isinstance(turns, list) else []
    elif "instruction" in example or "output" in example:
        turns = _from_alpaca(example)
    elif isinstance(example.get("prompt"), list) or isinstance(example.get("completion"), list):
        prompt, turns = _from_pair(example)
    elif example.keys() & {"prompt", "completion", "text"}:
        return _plain_text(example, learned)
    else:
        raise RequestError(
            "An example needs messages, conversations, instruction and output, prompt and completion, or text. "
            + _how_to_map(example, "--column instruction=QUESTION --column output=ANSWER")
        )
    if system := example.get("system"):
        prompt = [{"role": "system", "content": system}, *prompt]
    turns = [*prompt, *turns]
    plain = checked([message_of(turn) for turn in turns])
    answers = [
        i
        for i, message in enumerate(plain)
        if i >= max(1, len(prompt))
        and message["role"] == "assistant"
        and (message["content"].strip() or "tool_calls" in message)
    ]
    unmasked = [i for i, turn in enumerate(turns) if is_turn_learned(turn, i in answers) and learned]
    if not answers:
        raise RequestError("There is nothing to learn here. Add the assistant's answer, after the user's message.")
    if not isinstance(variables := example.get("chat_template_kwargs") or {}, dict):
        raise RequestError('chat_template_kwargs must be an object, such as {"enable_thinking": false}.')
    tools = _tools(example.get("tools") or example.get("functions"))
    return Conversation(Chat(plain, tools, template_variables=variables), unmasked)


def _how_to_map(example: Mapping[str, Any], flags: str) -> str:
    keys = ", ".join(f"{key!r:.40}" for key in list(example)[:20]) or "nothing"
    return f"This one has {keys}. Say which column is which, as in {flags}."


def _from_pair(example: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    prompt, completion = example.get("prompt"), example.get("completion")
    if not (isinstance(prompt, list) and isinstance(completion, list) and prompt and completion):
        cure = _how_to_map(example, "--column completion=ANSWER")
        raise RequestError(f"prompt and completion must both be lists of messages, or both be strings. {cure}")
    if isinstance(last := message_of(prompt[-1]), dict) and last["role"] == "assistant":
        raise RequestError("The prompt ends with the assistant's message. Move that to the completion.")
    return prompt, completion


def _plain_text(example: Mapping[str, Any], learned: bool) -> PlainText:
    if key := next((key for key in ("system", "tools", "chat_template_kwargs") if example.get(key)), None):
        cure = f"Call the columns instruction and output to make it a chat, or leave it out with --column {key}="
        raise RequestError(f"This example has {key}, but plain text is learned with no chat template. {cure}")
    is_pair = any(example.get(key) not in (None, "") for key in ("prompt", "completion")) or "text" not in example
    key = "completion" if is_pair else "text"
    if key not in example:
        cure = _how_to_map(example, "--column completion=ANSWER")
        raise RequestError(f"A prompt needs a completion. {cure}")
    if not (completion := _text_under(example, (key,))).strip():
        raise RequestError(f"This example's {key} is empty. Fill it in.")
    if is_pair and "prompt" not in example:  # or else the answers would be learned without their questions
        raise RequestError(f"A completion needs a prompt. {_how_to_map(example, '--column prompt=QUESTION')}")
    return PlainText(_text_under(example, ("prompt",)), completion, learned)


def _from_alpaca(example: Mapping[str, Any]) -> list[dict[str, object]]:
    instruction, input, output = (_text_under(example, keys) for keys in _ALPACA)
    if not (instruction or input) or not output:
        key = "instruction" if output else "output"
        raise RequestError(f"This example's {key} is missing or empty. Fill it in, or add --column {key}=COLUMN.")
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
    listed = inner_json(given or [], "tools")
    return [_tool(tool) for tool in (listed if isinstance(listed, list) else [None])]


def _tool(tool: Any) -> Tool:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if isinstance(function, dict) and isinstance(name := function.get("name"), str):
        parameters = function.get("parameters") or function.get("input_schema") or Tool(name).parameters
        if isinstance(parameters, Mapping):
            return Tool(name, str(function.get("description") or ""), parameters)
    raise RequestError('tools must be a list such as [{"name": "...", "description": "...", "parameters": {}}].')
