"""Reads JSON Lines, a JSON array or lines of plain text, with no library of the train extra."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ktransformers.errors import RequestError
from ktransformers.training.formats import EXAMPLE
from ktransformers.training.rows import Rows

_SPACE = re.compile(r"[\s\ufeff]*")  # joining files leaves a BOM in the middle
_JSON_START = re.compile(r"[\s\ufeff]*(\[\s*)?\{")


def read_text_file(path: Path) -> Rows[object]:
    """A line that is not JSON gives its error in place of a value, to be reported with the other bad lines."""
    text = text_of(path)
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if not _SPACE.fullmatch(line))
    if path.suffix.lower() == ".txt" and not _JSON_START.match(text):
        return Rows(str(path), "line", [(number, {"text": line.lstrip("\ufeff")}) for number, line in lines])
    if text.startswith("[", _after_space(text, 0)):
        return Rows(str(path), "line", list(_elements(path, text)))
    return Rows(str(path), "line", [(number, _parsed(line)) for number, line in lines])


def text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}. Give a file of examples.", "data") from None
    encoding = json.detect_encoding(data)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        cure = 'Save it in UTF-8. In Excel, choose "CSV UTF-8".'
        raise RequestError(f"{path}, line {line}: This is not UTF-8 text. {cure}", "data") from None


def _after_space(text: str, at: int) -> int:
    return space.end() if (space := _SPACE.match(text, at)) else at


def _parsed(line: str) -> object:
    try:
        return json.loads(line[_after_space(line, 0) :])
    except (ValueError, RecursionError) as error:
        return RequestError(f"{_not_json(error)} Put one whole object on each line.")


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
        cure = f"Give one array of objects, or one object on each line, such as {EXAMPLE}."
        raise RequestError(
            f"{path}, line {getattr(error, 'lineno', line)}: {_not_json(error)} {cure}", "data"
        ) from None
