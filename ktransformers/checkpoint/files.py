"""Opening a model's files, and saying what a file is when it is not what its name claims."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ktransformers.checkpoint.remote import open_anywhere
from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN, Entry
from ktransformers.errors import ModelError

MAX_HEADER_BYTES = 100_000_000  # bytes: the limit of safetensors, and six times the largest vocabularies in GGUF
_OLD_GGML = (b"lmgg", b"fmgg", b"tjgg", b"algg")


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with open_anywhere(path) as file:
            yield file
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. Download it into that folder.") from None
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def read_text(path: Path) -> str:
    """A text file, in whichever Unicode encoding an editor saved it."""
    with opened(path) as file:
        data = file.read()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not Unicode text. Save it as UTF-8, or download it again.") from None


def read_json(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        data = file.read()
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise not_a(f"valid JSON ({error})", path, data[:64]) from None
    if not isinstance(document, dict):
        raise ModelError(f"{path} holds no JSON object. {DOWNLOAD_AGAIN}")
    return document


def read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def add_entries(entries: dict[str, Entry], more: dict[str, Entry]) -> None:
    """Adds the tensors of another shard."""
    if not entries.keys().isdisjoint(more):
        name = min(entries.keys() & more.keys())
        raise ModelError(f"{name} is in both {entries[name].path} and {more[name].path}. Keep one model in a folder.")
    entries.update(more)


def not_a(kind: str, path: Path, start: bytes) -> ModelError:
    if not start:
        return ModelError(f"{path} is empty. {DOWNLOAD_AGAIN}")
    if start.startswith(b"version https://git-lfs"):
        return ModelError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.")
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return ModelError(f"{path} is a web page. Download the file itself, from its /resolve/ address.")
    if start.startswith(_OLD_GGML):
        return ModelError(f"{path} is in the old GGML format, from before GGUF. Download a GGUF file of the model.")
    return ModelError(f"{path} is not {kind}. Check the path, or download the file again.")


def damaged(path: Path, found: str) -> ModelError:
    return ModelError(f"The header of {path} is damaged: it describes {found}. {DOWNLOAD_AGAIN}")


def joined(path: Path) -> ModelError:
    return ModelError(
        f"{path} is several shards that were joined, as by `cat`, but each shard is a file of its own. "
        "Keep the shards as they were downloaded, in one folder, and give that folder."
    )


def truncated(path: Path, size: int, needed: int) -> ModelError:
    return ModelError(f"{path} is cut short: it has {size:,} bytes and needs at least {needed:,}. {DOWNLOAD_AGAIN}")
