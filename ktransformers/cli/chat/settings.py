"""The sampling settings of a chat, which flags give and /set changes."""

from collections.abc import Mapping
from typing import Any

import typer

from ktransformers.cli.options import SAMPLING_FLAGS, token_count
from ktransformers.errors import RequestError
from ktransformers.frontend.params import SamplingParams

NAMES = (*SAMPLING_FLAGS, "seed")
_WHOLE = ("top_k", "dry_allowed_length", "seed")


def changed(settings: Mapping[str, Any], argument: str) -> dict[str, Any]:
    """`argument` is NAME VALUE. Ollama's users put `parameter` before that."""
    words = argument.replace("=", " ").removeprefix("parameter ").split()
    if len(words) != 2 or (name := words[0].lstrip("-").replace("-", "_").lower()) not in NAMES:
        raise RequestError(f"Give a name and a value, as in /set temperature 0.2. The names are {', '.join(NAMES)}.")
    if (text := words[1]) == "default":
        return {other: value for other, value in settings.items() if other != name}
    try:
        value = token_count(text) if name == "max_tokens" else int(text) if name in _WHOLE else float(text)
    except (ValueError, typer.BadParameter):
        kind = "a whole number" if name in (*_WHOLE, "max_tokens") else "a number"
        raise RequestError(f"{name} takes {kind}, or the word default, not {text!r}.") from None
    SamplingParams().updated(**{name: value})
    return {**settings, name: value}


def table(settings: Mapping[str, Any], defaults: SamplingParams | None) -> str:
    known = vars(defaults) | vars(defaults.sampling) if defaults else {}

    def shown(name: str) -> str:
        if name in settings:
            return str(settings[name])
        return "default" if known.get(name) is None else f"default ({known[name]:g})"

    return "\n".join(f"{name:20}{shown(name)}" for name in NAMES)
