"""Saves a conversation as an example for `kt train`."""

import json
import time
from pathlib import Path

from ktransformers.cli.chat.answer import Message
from ktransformers.errors import RequestError


def save(messages: list[Message], file: str | None) -> Path:
    given = file or time.strftime("chat-%Y%m%d-%H%M%S.jsonl")
    line = json.dumps({"messages": messages}, ensure_ascii=False) + "\n"
    try:
        path = Path(given).expanduser()
        opened = path.open("x", encoding="utf-8", errors="replace")
        try:
            with opened:
                opened.write(line)
        except OSError:
            path.unlink()  # half a line would only block the next try
            raise
    except FileExistsError:
        raise RequestError(f"{given} exists already, and is left as it is. Give another name.") from None
    except (OSError, RuntimeError, ValueError) as error:
        raise RequestError(f"Cannot write {given}: {getattr(error, 'strerror', error)}. Give another path.") from None
    return path
