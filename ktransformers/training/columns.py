"""Gives a row the keys of a format: by the user's mapping of columns, and by what a table's cells stand for."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ktransformers.errors import RequestError
from ktransformers.training.formats import FORMATS
from ktransformers.training.loss_mask import FLAGS
from ktransformers.training.messages import inner_json

Columns = Mapping[str, str]  # for each key, its column. With none, the key is left out

_OF_A_FORMAT = [key for keys in FORMATS for key in keys]
_KEYS = [*_OF_A_FORMAT, "system", "tools", "chat_template_kwargs", "weight"]
_SYNONYMS = (("messages", "conversations"), ("input", "context"), ("output", "response"))
_NESTED = ("messages", "conversations", "history", "chat_template_kwargs")


def parse_columns(pairs: Sequence[str]) -> Columns:
    columns: dict[str, str] = {}
    for key, equals, column in (pair.partition("=") for pair in pairs):
        if not equals or (column and key not in _KEYS):
            raise RequestError(
                f"--column takes KEY=COLUMN, as in output=answer, and not {key + equals + column!r}. "
                f"The keys are {', '.join(_KEYS)}.",
                "column",
            )
        if columns.setdefault(key, column) != column:
            raise RequestError(f"--column gives {key} twice. Keep one.", "column")
    if len(formats := _formats_in(columns)) > 1:
        first, second = (next(key for key in keys if columns.get(key)) for keys in formats[:2])
        cure = "Map instruction and output for a chat, or prompt and completion for plain text."
        raise RequestError(f"--column gives {first} and {second}, which belong to two formats. {cure}", "column")
    return columns


def check_columns(columns: Columns, present: Collection[str], source: str) -> None:
    if missing := next((column for column in columns.values() if column and column not in present), None):
        names = ", ".join(f"{name!r:.40}" for name in list(present)[:40])
        raise RequestError(f"{source} has no column {missing!r}. Give --column one of {names}.", "column")


def mapped(row: dict[str, Any], columns: Columns, is_table: bool) -> dict[str, Any]:
    """Columns that are not named stay, since one may be a mask. But those of another format would win, so they go."""
    gone = {*columns, *columns.values()}
    for keys in _formats_in(columns):
        gone |= set(_OF_A_FORMAT) - set(keys)
        gone |= {name for names in _SYNONYMS if any(map(columns.get, names)) for name in names}
    kept = {column: value for column, value in row.items() if column not in gone}
    if is_table:
        kept = {_key_for(column, row): value for column, value in kept.items() if _key_for(column, row) not in gone}
    kept |= {key: row.get(column) for key, column in columns.items() if column}
    return {key: _from_cell(key, value) for key, value in kept.items() if value is not None} if is_table else kept


def _formats_in(columns: Columns) -> list[tuple[str, ...]]:
    return [keys for keys in FORMATS if any(map(columns.get, keys))]


def _key_for(column: str, row: Mapping[str, Any]) -> str:
    """People capitalize their headers."""
    key = column.strip().lower()
    return key if (key in _KEYS or key in FLAGS) and key not in row else column


def _from_cell(key: str, value: object) -> object:
    """CSV holds lists and masks as text, and other tables hold an answer such as 42 as a number."""
    if isinstance(value, str) and value:
        if key in _NESTED:
            return inner_json(value, key)
        with suppress(ValueError, RecursionError):
            if key in FLAGS:
                return json.loads(value.lower())
            if key in ("prompt", "completion") and value.startswith("[") and _are_messages(turns := json.loads(value)):
                return turns
    return str(value) if type(value) is int and key in _OF_A_FORMAT else value


def _are_messages(turns: list[object]) -> bool:
    return bool(turns) and all(isinstance(turn, dict) and turn.keys() >= {"role", "content"} for turn in turns)
