"""The model's default sampling parameters, from generation_config.json or a GGUF's own keys."""

import logging
from typing import Any

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.files import read_optional_json
from ktransformers.errors import RequestError
from ktransformers.frontend.params import DEFAULT_PARAMS, SamplingParams

_log = logging.getLogger(__name__)
_GGUF_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
    "repetition_window": "penalty_last_n",
}


def defaults_of(checkpoint: Checkpoint) -> SamplingParams:
    given: dict[str, Any]
    if checkpoint.metadata is not None:
        given = {name: checkpoint.metadata.get(f"general.sampling.{key}") for name, key in _GGUF_KEYS.items()}
        # Undoes the error of float32, so that 0.6 is not 0.6000000238.
        given = {name: round(value, 6) if isinstance(value, float) else value for name, value in given.items()}
    else:
        config = read_optional_json(checkpoint.path / "generation_config.json")
        given = {name: config.get(name) for name in _GGUF_KEYS} | {"max_tokens": config.get("max_new_tokens")}
        if config.get("do_sample") is False:
            given["temperature"] = 0
    params = DEFAULT_PARAMS
    for name, value in given.items():
        try:
            params = params.updated(**{name: value})
        except RequestError as error:
            _log.warning("A default in %s is passed over: %s", checkpoint.path, error)
    return params


def suppressed_tokens(checkpoint: Checkpoint, vocabulary: int) -> frozenset[int]:
    """Those that the model must not write. Gemma 4 12B would now and then end an image that it never began."""
    if checkpoint.metadata is not None:
        listed = checkpoint.metadata.get("tokenizer.ggml.suppress_tokens")
    else:
        listed = read_optional_json(checkpoint.path / "generation_config.json").get("suppress_tokens")
    tokens = listed if isinstance(listed, list) else []
    return frozenset(token for token in tokens if type(token) is int and 0 <= token < vocabulary)
