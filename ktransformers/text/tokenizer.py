"""A model's tokenizer, its end-of-text tokens and its chat template, from either kind of checkpoint."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from tokenizers import decoders
from typing_extensions import Self

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN
from ktransformers.errors import ModelError, RequestError
from ktransformers.text import markers
from ktransformers.text.chat_template import ChatTemplate
from ktransformers.text.folder_vocabulary import folder_vocabulary
from ktransformers.text.gguf_vocabulary import gguf_vocabulary
from ktransformers.text.vocabulary import Vocabulary


class TokenizerFacts:
    """All that is known of a tokenizer without building it, which takes most of the time."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        added = vocabulary.added
        texts = {token.text for token in added}
        ends, within = markers.ends_of_turn(texts), markers.within_a_turn(texts)
        end_ids = frozenset(token.id for token in added if token.text in ends)
        within_ids = frozenset(token.id for token in added if token.text in within)
        configured = {token.text for token in added if token.id in vocabulary.eos}

        self.size = vocabulary.size  # the highest id + 1
        self.stop_ids = (vocabulary.eos | end_ids) - within_ids
        self.special_ids = (end_ids | {token.id for token in added if token.special}) - within_ids  # have no text
        self.chat_template = ChatTemplate(vocabulary.template, vocabulary.template_tokens)
        # A runtime that trusts the model's files would run past these.
        self.unconfigured_stops = [end for end in ends if end not in configured and self.chat_template.uses(end)]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        if checkpoint.metadata is not None:
            return cls.from_gguf(checkpoint.path, checkpoint.metadata)
        return cls.from_folder(checkpoint.path, checkpoint.config.values)

    @classmethod
    def from_gguf(cls, path: Path, metadata: Mapping[str, Any]) -> Self:
        return cls(gguf_vocabulary(path, metadata))

    @classmethod
    def from_folder(cls, folder: Path, config: Mapping[str, Any]) -> Self:
        return cls(folder_vocabulary(folder, config))


class Tokenizer(TokenizerFacts):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        try:
            self._backend = vocabulary.build()
        except ModelError:
            raise
        except BaseException as error:  # the library raises nothing narrower than Exception, and may panic
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            raise ModelError(f"The tokenizer in {vocabulary.source} is damaged: {error}. {DOWNLOAD_AGAIN}") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        self._parts, self._duplicates = vocabulary.parts, vocabulary.duplicates
        self._start = [] if vocabulary.bos is None else [vocabulary.bos]
        # The library would read an added token such as DeepSeek's "ü" as the byte that the letter stands for.
        byte_level = isinstance(self._backend.decoder, decoders.ByteLevel)
        self._plain = {token.id: token.text for token in vocabulary.added if byte_level}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise RequestError(f"The text must be a string, not {text!r:.40}.", "text")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = ascii(text[max(0, error.start - 20) : error.end])
            raise RequestError(f"The text has half of a surrogate pair, in {half}. Send valid Unicode.") from None
        # The batch call lets go of the GIL, so a long prompt does not stall other requests.
        parts = self._backend.encode_batch_fast(self._parts(text), add_special_tokens=add_special_tokens)
        return (self._start if add_special_tokens else []) + [id for part in parts for id in part.ids]

    def decode(self, ids: Sequence[int]) -> str:
        shown = (self._duplicates.get(id, id) for id in ids if id not in self.special_ids)
        return "".join(
            "".join(self._plain[id] for id in run)
            if plain
            else self._backend.decode(list(run), skip_special_tokens=False)
            for plain, run in groupby(shown, self._plain.__contains__)
        )
