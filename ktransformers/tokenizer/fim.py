"""Fill in the middle (FIM): the tokens with which a model is asked for the text between a prefix and a suffix."""

from collections.abc import Mapping
from typing import NamedTuple

_DEEPSEEK = "<\uff5cfim\u2581{}\uff5c>".format
# Those before the prefix, the suffix and the middle.
_SPELLINGS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # Granite, StarCoder and MiniMax
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    (_DEEPSEEK("begin"), _DEEPSEEK("hole"), _DEEPSEEK("end")),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),  # GLM
    ("\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>"),  # Code Llama
    ("[PREFIX]", "[SUFFIX]", None),  # Mistral
)
_REPOSITORY, _FILE = ("<|repo_name|>", "<reponame>", "<repo_name>"), ("<|file_sep|>", "<file_sep>", "<filename>")
_ENDS = ("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "\u2581<EOT>")


class FimTokens(NamedTuple):
    prefix: int
    suffix: int
    middle: int | None  # without one, the suffix comes first and the model continues the prefix
    repository: int | None
    file: int | None
    ends: frozenset[int]

    @classmethod
    def among(cls, ids: Mapping[str, int]) -> "FimTokens | None":
        for prefix, suffix, middle in _SPELLINGS:
            if prefix in ids and suffix in ids and (middle is None or middle in ids):
                repository, file = (next((ids[t] for t in texts if t in ids), None) for texts in (_REPOSITORY, _FILE))
                ends = frozenset(
                    ids[t] for t in (prefix, suffix, middle or "", *_REPOSITORY, *_FILE, *_ENDS) if t in ids
                )
                return cls(ids[prefix], ids[suffix], ids[middle] if middle else None, repository, file, ends)
        return None

    def around(self, prefix: list[int], suffix: list[int]) -> list[int]:
        if self.middle is None:
            return [self.suffix, *suffix, self.prefix, *prefix]
        return [self.prefix, *prefix, self.suffix, *suffix, self.middle]
