"""Prompt lookup: guesses that the text goes on as it did the last time that it had the same n-gram."""

import sys
from bisect import bisect_right
from collections.abc import Sequence

from ktransformers.engine.speculation.guess import Acceptance, Guess

MAX_DRAFT = 31
# By the length of the match, the usual chance that its next token is right.
_PRIORS = {2: 0.25, 3: 0.35, 4: 0.5, 6: 0.6, 8: 0.75, 16: 0.88, 32: 0.95}
_LENGTHS = list(_PRIORS)
_KINDS = {n: [bisect_right(_LENGTHS, n + more) - 1 for more in range(MAX_DRAFT)] for n in _LENGTHS}


class NgramDrafter:
    """Of one request, whose tokens only grow."""

    def __init__(self) -> None:
        self._text = ""  # a character for each token, so that str.rfind does the search, with no index to build
        self._acceptance = Acceptance(list(_PRIORS.values()))

    def guess(self, tokens: Sequence[int]) -> Guess:
        self._acceptance.judge(tokens)
        self._text += "".join([chr(token % sys.maxunicode) for token in tokens[len(self._text) :]])
        matched, end = 0, len(tokens) - 1
        for length in _LENGTHS:
            if (start := self._text.rfind(self._text[-length:], 0, end)) < 0:
                break
            matched, end = length, start + length
        if not matched:
            return Guess()
        following = list(tokens[end : end + MAX_DRAFT])
        repeated = following * -(-MAX_DRAFT // len(following))  # a match that runs up to the end is a loop
        return self._acceptance.guess(len(tokens), repeated[:MAX_DRAFT], _KINDS[matched])
