"""Reads the tokenizer files beside a model's safetensors. No code from the folder is run."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers

from ktransformers.checkpoint.files import read_json, read_optional_json, read_text
from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN
from ktransformers.errors import ModelError
from ktransformers.tokenizer import bpe
from ktransformers.tokenizer.pretokenizers import PRE_TOKENIZERS
from ktransformers.tokenizer.tiktoken_vocabulary import tiktoken_vocabulary
from ktransformers.tokenizer.vocabulary import AddedToken, Vocabulary

_PRE_TOKENIZER_OF_CLASS = {"Qwen2Tokenizer": "qwen2", "Qwen3_5Tokenizer": "qwen35"}


def folder_vocabulary(folder: Path, config: Mapping[str, Any]) -> Vocabulary:
    settings = read_optional_json(folder / "special_tokens_map.json")
    settings |= read_optional_json(folder / "tokenizer_config.json")
    given = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.items()}
    names = {key: value for key, value in given.items() if key.endswith("_token") and isinstance(value, str)}
    named = _named_tokens(folder / "tokenizer_config.json", settings.get("added_tokens_decoder") or {})

    if (folder / "tokenizer.json").exists():
        vocabulary, ids, adds_its_own = _from_document(folder / "tokenizer.json", named)
    else:
        vocabulary, ids, adds_its_own = _from_older_files(folder, config, named), {}, False
    ids |= {token.text: token.id for token in vocabulary.added}

    eos: list[object] = [ids.get(names.get("eos_token", ""))]
    for source in (config, config.get("text_config"), read_optional_json(folder / "generation_config.json")):
        value = source.get("eos_token_id") if isinstance(source, Mapping) else None
        eos += value if isinstance(value, list) else [value]
    # DeepSeek asks for its BOS only here, and not in tokenizer.json. Gemma 4 may ask nowhere, and fails without one.
    is_gemma = str(config.get("model_type")).startswith("gemma4")
    adds_bos = (settings.get("add_bos_token") is True or is_gemma) and not adds_its_own
    return replace(
        vocabulary,
        bos=ids.get(names.get("bos_token", "")) if adds_bos else None,
        eos=frozenset(id for id in eos if isinstance(id, int)),
        template=_template_in(folder, settings),
        template_tokens=names,
    )


def _named_tokens(path: Path, entries: Any) -> list[AddedToken]:
    try:
        return sorted(_added(int(id), entry) for id, entry in entries.items())
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ModelError(f"added_tokens_decoder in {path} is damaged. {DOWNLOAD_AGAIN}") from None


def _added(id: object, entry: Any) -> AddedToken:
    if not isinstance(id, int) or id < 0 or not isinstance(entry["content"], str):
        raise TypeError
    return AddedToken(id, entry["content"], bool(entry.get("special")))


def _from_document(path: Path, named: list[AddedToken]) -> tuple[Vocabulary, dict[str, int], bool]:
    """Also gives the ids of the ordinary tokens, and whether the document itself puts tokens around a prompt."""
    document = _without_merges(read_text(path)) or read_json(path)
    try:
        tokens = document["model"]["vocab"]
        ids = tokens if isinstance(tokens, dict) else {token: id for id, (token, _score) in enumerate(tokens)}
        added = [_added(entry["id"], entry) for entry in document.get("added_tokens", [])]
        size = max([*ids.values(), *(token.id for token in added)]) + 1
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ModelError(f"The tokenizer in {path} is damaged: it has no usable vocabulary. {DOWNLOAD_AGAIN}") from None
    # Some models list their last tokens only in tokenizer_config.json, from where transformers adds them.
    later: list[AddedToken] = []
    for token in named:
        if token.id == size + len(later):
            later.append(token)

    def build() -> tokenizers.Tokenizer:
        return bpe.with_added(tokenizers.Tokenizer.from_str(read_text(path)), later)

    adds_its_own = "SpecialToken" in json.dumps(document.get("post_processor"))
    return Vocabulary(path, size + len(later), added + later, build), ids, adds_its_own


def _without_merges(text: str) -> dict[str, Any] | None:
    """The merges take most of the time to parse, and the library writes them last. None for any other layout."""
    end = text.rfind('"merges":')
    if end < 0 or not "".join(text[-64:].split()).endswith("]}}"):
        return None
    try:
        document: dict[str, Any] = json.loads(text[:end] + '"merges":[]}}')
        return (
            document if "vocab" in document["model"] and {"added_tokens", "post_processor"} <= set(document) else None
        )
    except (KeyError, RecursionError, TypeError, ValueError):
        return None


def _from_older_files(folder: Path, config: Mapping[str, Any], named: list[AddedToken]) -> Vocabulary:
    """These do not say how text is split, so the tokenizer's class must."""
    found = next(
        (name for name in ("tiktoken.model", "vocab.json", "tokenizer.model") if (folder / name).exists()), None
    )
    if found is None:
        raise ModelError(f"{folder / 'tokenizer.json'} is missing. Download it into that folder.")
    if found == "tokenizer.model":
        raise _needs_converting(folder, "SentencePiece's tokenizer.model")
    kind = str(read_json(folder / "tokenizer_config.json").get("tokenizer_class")).removesuffix("Fast")
    if found == "tiktoken.model" and kind == "TikTokenTokenizer":
        return tiktoken_vocabulary(folder / found, named)
    if found == "vocab.json" and kind in _PRE_TOKENIZER_OF_CLASS:
        is_newer = str(config.get("model_type")).startswith(("qwen3_5", "qwen4"))
        name = "qwen35" if is_newer else _PRE_TOKENIZER_OF_CLASS[kind]
        return _from_vocab_and_merges(folder, name, named)
    raise _needs_converting(folder, f"a {found} for the unknown tokenizer_class {kind!r:.60}")


def _from_vocab_and_merges(folder: Path, split: str, named: list[AddedToken]) -> Vocabulary:
    ids = read_json(folder / "vocab.json")
    if not ids or not all(isinstance(id, int) and id >= 0 for id in ids.values()):
        raise ModelError(f"{folder / 'vocab.json'} is damaged: it does not map tokens to ids. {DOWNLOAD_AGAIN}")
    lines = [line for line in read_text(folder / "merges.txt").splitlines() if line and not line.startswith("#version")]
    if not lines:
        raise ModelError(f"{folder / 'merges.txt'} is empty. {DOWNLOAD_AGAIN}")
    merges = bpe.listed_merges(folder / "merges.txt", lines, ids)
    ids |= {token.text: token.id for token in named}
    return bpe.byte_level(folder / "vocab.json", ids, merges, named, PRE_TOKENIZERS[split]._replace(nfc=True))


def _needs_converting(folder: Path, found: str) -> ModelError:
    return ModelError(
        f"{folder / 'tokenizer.json'} is missing, and {found} cannot take its place. Download tokenizer.json from the "
        "model's repository, or write it with transformers: "
        "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)."
    )


def _template_in(folder: Path, settings: Mapping[str, Any]) -> object:
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    template = read_optional_json(folder / "chat_template.json").get("chat_template") or settings.get("chat_template")
    if isinstance(template, list):  # several, by name
        named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        return next((entry.get("template") for entry in named), None)
    return template
