"""Holds a model to a grammar, with llguidance."""

from collections.abc import Collection

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from ktransformers.chat.grammar_builder import LIMITS, reason_of
from ktransformers.errors import GenerationError, RequestError
from ktransformers.tokenizer.tokenizer import Tokenizer

_SPECIAL = b"\xff"  # what llguidance knows a token by that no text matches


def mask_bytes(vocabulary: int) -> int:
    return -(-vocabulary // 32) * 4


class _Encoder:
    """For TokenizerWrapper. It must not refer to llguidance's tokenizer: no cycle through Rust is ever collected."""

    bos_token_id, special_token_ids = None, ()

    def __init__(self, tokenizer: Tokenizer, tokens: list[bytes], eos_token_id: int) -> None:
        self._tokenizer, self.tokens, self.eos_token_id = tokenizer, tokens, eos_token_id
        self._ids = {spelling: id for id, spelling in enumerate(tokens)}

    def __call__(self, text: bytes) -> list[int]:
        """Tokens that spell exactly this, for text that the grammar leaves no choice in."""
        ids = self._tokenizer.encode(text.decode(errors="ignore"), add_special_tokens=False)
        if b"".join(self.tokens[id] for id in ids if id < len(self.tokens)) == text:
            return ids
        ids = []  # the text spells a special token
        while text:
            length = next((n for n in range(min(len(text), 64), 0, -1) if text[:n] in self._ids), 0)
            ids += [self._ids[text[:length]]] if length else []
            text = text[length or 1 :]
        return ids


class GrammarVocabulary:
    """The tokens as a grammar sees them. The visible ones are their text, however the model comes to write that."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, visible: Collection[int]) -> None:
        self.ends = sorted(id for id in tokenizer.stop_ids if 0 <= id < min(vocabulary, tokenizer.size))
        if not self.ends:
            raise RequestError("This model has no end-of-text token, so it can follow neither tools nor a schema.")
        hidden = (tokenizer.special_ids - {*visible}) | {*self.ends}
        self.tokens = [
            _SPECIAL + b"<%d>" % id if id in hidden or not spelling else spelling
            for id, spelling in enumerate(tokenizer.token_bytes[:vocabulary])
        ]
        self.mask_bytes = mask_bytes(vocabulary)
        # SentencePiece puts a space before a text, and so cannot say how the model would write the middle of one.
        is_exact = [self.tokens[id] for id in tokenizer.encode("a", add_special_tokens=False)] == [b"a"]
        self._options = "" if is_exact else '%llguidance {"no_forcing": true}\n'
        self._backend = LLTokenizer(TokenizerWrapper(_Encoder(tokenizer, self.tokens, self.ends[0])))

    def constraint(self, grammar: str, parameter: str) -> "Constraint":
        matcher = LLMatcher(self._backend, self._options + grammar, log_level=0, limits=LIMITS)
        if not matcher.is_error():
            matcher.compute_bitmask()
        if matcher.is_error():
            raise RequestError(f"{parameter} cannot be enforced: {reason_of(matcher)}.", parameter)
        return Constraint(matcher, self)


class Constraint:
    def __init__(self, matcher: LLMatcher, vocabulary: GrammarVocabulary) -> None:
        self._matcher, self._vocabulary = matcher, vocabulary

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy(), self._vocabulary)

    def allowed(self) -> bytes:
        size, (first, *others) = self._vocabulary.mask_bytes, self._vocabulary.ends
        mask = bytearray(self._matcher.compute_bitmask()[:size].ljust(size, b"\0"))
        if mask[first // 8] >> first % 8 & 1:  # llguidance knows of one
            for id in others:
                mask[id // 8] |= 1 << id % 8
        self._check(mask.count(0) < size)
        return bytes(mask)

    def accept(self, token: int) -> None:
        self._check(self._matcher.consume_token(token))

    def _check(self, goes_on: bool) -> None:
        if self._matcher.is_error() or not goes_on:
            reason = reason_of(self._matcher) or "no token fits"
            raise GenerationError(f"The answer could not be held to its schema: {reason}. Send a simpler one.")
