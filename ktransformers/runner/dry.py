"""DRY ("don't repeat yourself"): a penalty on each token that would extend a run which has occurred before."""

import math
from collections.abc import Sequence

import numpy as np

from ktransformers.runner.sampling import Sampling

_MAX_EXPONENT = 128  # which bounds the search
_MAX_PENALTY = 1e30  # an infinite logit would count as a fault


def dry_penalties(sampling: Sampling, tokens: Sequence[int]) -> dict[int, float]:
    """multiplier * base ** (length - allowed_length), where `length` tokens before it match the last ones."""
    last_n, allowed = sampling.dry_penalty_last_n, sampling.dry_allowed_length
    if not sampling.dry_multiplier or not last_n:
        return {}
    history = np.array(tokens if last_n < 0 else tokens[-last_n:])
    followers, lengths = np.arange(1, len(history)), dict[int, int]()  # the places whose run still matches
    for length in range(1, min(len(history), allowed + _MAX_EXPONENT + 1)):
        if (token := int(history[-length])) in sampling.dry_breakers:
            break
        followers = followers[followers >= length]
        if not len(followers := followers[history[followers - length] == token]):
            break
        if length >= allowed:
            lengths |= dict.fromkeys(np.unique(history[followers]).tolist(), length)
    return {
        token: min(_MAX_PENALTY, sampling.dry_multiplier * math.pow(sampling.dry_base, length - allowed))
        for token, length in lengths.items()
        if token not in sampling.dry_breakers
    }
