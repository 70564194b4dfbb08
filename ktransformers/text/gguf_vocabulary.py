"""Builds a tokenizer.json document from the vocabulary in a GGUF file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gguf import TokenType

from ktransformers.errors import ModelError

Document = dict[str, Any]


class Split(NamedTuple):
    """How text is cut before merging. A GGUF file only names this."""

    patterns: tuple[str, ...]
    whole_words_first: bool = False  # a piece that is in the vocabulary is not merged up to
    adds_bos: bool = False


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPLITS = {
    "gpt-2": Split((_GPT2,)),
    **dict.fromkeys(("refact", "smollm", "starcoder"), Split((r"\p{N}", _GPT2))),
    **dict.fromkeys(("llama-bpe", "llama-v3", "llama3"), Split((_LLAMA3,), whole_words_first=True, adds_bos=True)),
}
_SPECIAL_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN)
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_ALTERNATIVE = "Use the model's safetensors version, which has its own tokenizer.json."


def tokenizer_document(path: Path, metadata: Mapping[str, Any]) -> Document:
    keys = _Keys(path, metadata)
    kind = keys.get("model")
    if kind not in ("gpt2", "llama"):
        raise ModelError(
            f"{path} has a tokenizer of the kind {kind!r}, but only gpt2 and llama are known. {_ALTERNATIVE}"
        )
    tokens = keys.list("tokens", str)
    types = keys.list("token_type", int, len(tokens)) if keys.get("token_type") else [TokenType.NORMAL] * len(tokens)
    ids = {token: id for id, token in enumerate(tokens)}
    document, adds_bos = _byte_level(keys) if kind == "gpt2" else _sentencepiece(keys, tokens, types, ids)
    document["model"] |= {"type": "BPE", "vocab": ids}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    document["added_tokens"] = [
        {"id": id, "content": tokens[id], "special": type in _SPECIAL_TYPES, **flags}
        for id, type in enumerate(types)
        if type in _SPECIAL_TYPES or type == TokenType.USER_DEFINED
    ]
    bos = keys.get("bos_token_id", 1 if kind == "llama" else None)
    if keys.get("add_bos_token", adds_bos) and isinstance(bos, int) and 0 <= bos < len(tokens):
        document["post_processor"] = _prefix_with(tokens[bos], bos)
    return document


class _Keys(NamedTuple):
    path: Path
    metadata: Mapping[str, Any]

    def get(self, name: str, default: object = None) -> Any:
        return self.metadata.get(f"tokenizer.ggml.{name}", default)

    def list(self, name: str, element: type, length: int | None = None) -> Any:
        values = self.get(name)
        if not (
            values and isinstance(values, list) and isinstance(values[0], element) and length in (None, len(values))
        ):
            raise ModelError(f"tokenizer.ggml.{name} in {self.path} is missing or damaged. Download the file again.")
        return values


def _byte_level(keys: _Keys) -> tuple[Document, bool]:
    name = keys.get("pre")
    if not isinstance(name, str) or name not in _SPLITS:
        # A guess would run, and give worse answers with no sign of why.
        raise ModelError(
            f"{keys.path} names its way of splitting text (tokenizer.ggml.pre) as {name!r}, "
            f"but only {', '.join(_SPLITS)} are known. {_ALTERNATIVE}"
        )
    split = _SPLITS[name]
    cuts = [{"type": "Split", "pattern": {"Regex": p}, "behavior": "Isolated", "invert": False} for p in split.patterns]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    document = {
        "model": {"merges": keys.list("merges", str), "ignore_merges": split.whole_words_first},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*cuts, byte_level]},
        "decoder": byte_level,
    }
    return document, split.adds_bos


def _sentencepiece(keys: _Keys, tokens: list[str], types: list[int], ids: dict[str, int]) -> tuple[Document, bool]:
    """SentencePiece joins whichever neighbours make the best-scoring token, so every way to make one is a merge."""
    scores = keys.list("scores", float, len(tokens))
    best_first = sorted((id for id, type in enumerate(types) if type == TokenType.NORMAL), key=lambda id: -scores[id])
    halves = ((tokens[id][:cut], tokens[id][cut:]) for id in best_first for cut in range(len(tokens[id]) - 1, 0, -1))
    unknown = next((token for token, type in zip(tokens, types, strict=True) if type == TokenType.UNKNOWN), None)
    normalizers: list[Document] = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoders: list[Document] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if keys.get("add_space_prefix", True):
        normalizers.append({"type": "Prepend", "prepend": _SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    document = {
        "model": {"merges": merges, "byte_fallback": True, "unk_token": unknown},
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    return document, True


def _prefix_with(token: str, id: int) -> Document:
    single = [{"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {token: {"id": token, "ids": [id], "tokens": [token]}},
    }
