"""Chat templates for the models that are published with a Python program in place of one. No such program is run."""

import re
from collections.abc import Container
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from ktransformers.tokenizer.special_tokens import DSML

_DEEPSEEK_RELEASES = {"deepseek_v32": "V3.2", "deepseek_v4": "V4", "deepseek_v41": "V4.1"}


def builtin_template(model_type: object, path: Path, tokens: Container[str]) -> str:
    """Empty if there is none. `path` is the model's folder or GGUF."""
    if not (release := _DEEPSEEK_RELEASES.get(str(model_type))) or DSML not in tokens:
        return ""
    if release == "V4" and _is_preview(path):
        release = "V4 preview"
    return f'{{% set release = "{release}" %}}\n' + files(__package__).joinpath("deepseek.jinja").read_text("utf-8")


def _is_preview(path: Path) -> bool:
    """Later releases of V4 have one more level of effort, and the same config. Their names have a date, as in 0731."""
    with suppress(OSError):
        if (encoder := path / "encoding" / "encoding_dsv4.py").is_file():
            with encoder.open("rb") as file:
                return b"Beyond maximum" not in file.read(1 << 20)
    return not re.search(r"V4-[a-z]+-\d{4}(?!\d)", str(path.absolute()), re.IGNORECASE)
