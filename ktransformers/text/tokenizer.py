"""A model's tokenizer, its end-of-text tokens and its chat template, from either kind of checkpoint."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.files import read_optional_json, read_text
from ktransformers.errors import ModelError, RequestError
from ktransformers.text.chat_template import ChatTemplate
from ktransformers.text.gguf_vocabulary import tokenizer_document

# Many checkpoints end a turn with one of these, and yet configure another token as their end of text.
_END_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<end_of_turn>")
_GGUF_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


class Tokenizer:
    def __init__(self, source: Path, document: str) -> None:
        try:
            self._backend = tokenizers.Tokenizer.from_str(document)
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"The tokenizer in {source} is damaged: {error}. Download the file again.") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        self._special = {
            token.content: id for id, token in self._backend.get_added_tokens_decoder().items() if token.special
        }
        self.special_ids = frozenset(self._special.values())
        self.stop_ids = frozenset(self._special[name] for name in _END_OF_TURN if name in self._special)
        self.chat_template = ChatTemplate(None, {})

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Tokenizer":
        if checkpoint.metadata is not None:
            return cls.from_gguf(checkpoint.path, checkpoint.metadata)
        return cls.from_folder(checkpoint.path, checkpoint.config.values)

    @classmethod
    def from_gguf(cls, path: Path, metadata: Mapping[str, Any]) -> "Tokenizer":
        tokenizer = cls(path, json.dumps(tokenizer_document(path, metadata)))
        tokenizer._stop_at(metadata.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot", "eom"))
        tokens = metadata["tokenizer.ggml.tokens"]
        ids = {role: metadata.get(f"tokenizer.ggml.{key}_token_id") for role, key in _GGUF_ROLES.items()}
        names = {
            f"{role}_token": tokens[id] for role, id in ids.items() if isinstance(id, int) and 0 <= id < len(tokens)
        }
        tokenizer.chat_template = ChatTemplate(metadata.get("tokenizer.chat_template"), names)
        return tokenizer

    @classmethod
    def from_folder(cls, folder: Path, config: Mapping[str, Any]) -> "Tokenizer":
        tokenizer = cls(folder / "tokenizer.json", read_text(folder / "tokenizer.json"))
        settings = read_optional_json(folder / "special_tokens_map.json")
        settings |= read_optional_json(folder / "tokenizer_config.json")
        given = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.items()}
        names = {key: value for key, value in given.items() if key.endswith("_token") and isinstance(value, str)}
        for source in (config, read_optional_json(folder / "generation_config.json")):
            ids = source.get("eos_token_id")
            tokenizer._stop_at(ids if isinstance(ids, list) else [ids])
        if "eos_token" in names:
            tokenizer._stop_at([tokenizer._backend.token_to_id(names["eos_token"])])
        tokenizer.chat_template = ChatTemplate(_template_in(folder, settings), names)
        return tokenizer

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise RequestError(f"The text must be a string, not {text!r:.40}.", "text")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = ascii(text[max(0, error.start - 20) : error.end])
            raise RequestError(f"The text has half of a surrogate pair, in {half}. Send valid Unicode.") from None
        # The batch call lets go of the GIL, so a long prompt does not stall other requests.
        return list(self._backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(ids), skip_special_tokens=True))

    def _stop_at(self, ids: Iterable[object]) -> None:
        self.stop_ids |= {id for id in ids if isinstance(id, int)}


def _template_in(folder: Path, settings: Mapping[str, Any]) -> object:
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    template = read_optional_json(folder / "chat_template.json").get("chat_template") or settings.get("chat_template")
    if isinstance(template, list):  # several, by name
        named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        return next((entry.get("template") for entry in named), None)
    return template
