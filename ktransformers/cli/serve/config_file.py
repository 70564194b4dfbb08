"""The TOML file of `kt serve --config`. Its keys are the command's flags, and are checked as those are."""

import difflib
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import typer

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_OF_THE_SERVER = ("host", "port", "api_key", "allow_origin", "allow_host", "skip_doctor", "idle_unload", "verbose")
_OF_ONE_MODEL = ("model", "lora", "experts")


class ConfigFile(NamedTuple):
    settings: dict[str, Any]  # of the server, and of every model
    models: dict[str, dict[str, Any]]  # by name


def read_config_file(given: str, invocation: typer.Context) -> ConfigFile:
    path = Path(given).expanduser()
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise _wrong(path, f"cannot be read: {error.strerror}. Check the path") from None
    except UnicodeError:
        raise _wrong(path, "is not UTF-8. Save it in that encoding") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _wrong(path, f"is not valid TOML: {error}") from None
    return _Reader(path, invocation).read(document)


class _Reader:
    def __init__(self, path: Path, invocation: typer.Context) -> None:
        self._path, self._command = path, invocation.command
        self._flags = {flag.name: flag for flag in invocation.command.params if flag.name not in ("config", "name")}

    def read(self, document: dict[str, Any]) -> ConfigFile:
        tables = document.pop("models", {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise _wrong(self._path, "must have a table for each model. Write [models.NAME], and its keys below that")
        settings = self._table(document, "", _OF_ONE_MODEL, "Move it into a [models.NAME] table")
        models = {}
        for name, table in tables.items():
            if "model" not in table:
                cure = 'Add model = "PATH", or put a name that has a dot in quotes'
                raise _wrong(self._path, f"has no key model in [models.{name}]. {cure}")
            models[name] = self._table(table, f"models.{name}.", _OF_THE_SERVER, "Move it above the first table")
        return ConfigFile(settings, models)

    def _table(self, table: dict[str, Any], prefix: str, misplaced: Collection[str], cure: str) -> dict[str, Any]:
        found = {}
        for written, value in table.items():
            if (key := written.replace("-", "_")) in misplaced:
                raise _wrong(self._path, f"has {prefix}{written} in the wrong place. {cure}")
            if key not in self._flags:
                close = difflib.get_close_matches(key, [*filter(None, self._flags), "models"], 1)
                hint = f"Did you mean {close[0]}?" if close else "The keys are the flags of `kt serve --help`."
                raise typer.BadParameter(
                    f"{self._path} has the unknown key {prefix}{written}. {hint}", param_hint="--config"
                )
            try:
                found[key] = self._value(key, value)
            except typer.BadParameter as error:
                raise _wrong(self._path, f"has a wrong {prefix}{written}: {error.message.rstrip('.')}") from None
        return found

    def _value(self, key: str, value: object) -> object:
        if key == "lora":
            if not isinstance(value, dict):
                raise typer.BadParameter('give names and folders, such as {mine = "./adapter"}')
            return [f"{name}={self._beside(_text(folder))}" for name, folder in value.items()]
        if key in ("model", "experts"):  # which may be a hub id
            is_path = (path := self._beside(_text(value))).exists() or _text(value).startswith((".", "~"))
            return str(path) if is_path and value else value
        if key == "cache_dir":
            return value and str(self._beside(_text(value)))
        flag = self._flags[key]
        if flag.default is False:
            if not isinstance(value, bool):
                raise typer.BadParameter("give true or false")
            return value
        values = value if flag.multiple and isinstance(value, list) else [value]
        return self._command.make_context("", [f"{flag.opts[0]}={_text(each)}" for each in values]).params[key]

    def _beside(self, path: str) -> Path:
        """A relative path starts at the file."""
        return self._path.absolute().parent / Path(path).expanduser()


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        raise typer.BadParameter("give one value")
    return str(value)


def _wrong(path: Path, problem: str) -> typer.BadParameter:
    return typer.BadParameter(f"{path} {problem}.", param_hint="--config")
