"""What the model's text is parsed into."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Kind = Literal["reasoning", "text", "call", "arguments", "progress"]


class Part(NamedTuple):
    """A piece of a stream, never empty. A `call` has a tool's whole name, and pieces of its JSON arguments follow.

    A `progress` comes only where it is asked for, and says how much of the prompt is read. It is not in the answer.
    """

    kind: Kind
    text: str


@dataclass
class Block:
    """Consecutive parts, joined. Reasoning, text and calls may come in any order, and more than once."""

    kind: Literal["reasoning", "text", "call"]
    text: str  # a call's is the tool's name
    arguments: str = ""

    @property
    def parsed_arguments(self) -> dict[str, Any] | None:
        """None for a call that the end of the answer cut short."""
        return json_object(self.arguments)


def joined(parts: Iterable[Part]) -> list[Block]:
    blocks: list[Block] = []
    for kind, text in parts:
        if kind == "progress":
            continue
        if kind == "arguments":
            blocks[-1].arguments += text
        elif blocks and blocks[-1].kind == kind != "call":
            blocks[-1].text += text
        else:
            blocks.append(Block(kind, text))
    return blocks


def text_of(blocks: Iterable[Block], kind: Literal["reasoning", "text"] = "text") -> str:
    return "".join(block.text for block in blocks if block.kind == kind)


def json_value(text: str) -> Any:
    """Raises a ValueError for whatever could not be written as JSON again, such as NaN, 1e999 or half a character."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return value


def json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json_value(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
