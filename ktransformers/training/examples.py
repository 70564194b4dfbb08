"""Turns a conversation into the tokens that the server would read, and marks those that the model should write."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktransformers.chat.dialect import Dialect
from ktransformers.errors import RequestError
from ktransformers.text.tokenizer import Tokenizer
from ktransformers.training.data import Conversation


class Example(NamedTuple):
    tokens: NDArray[np.int32]
    learned: NDArray[np.bool_]


def examples_of(conversation: Conversation, dialect: Dialect, tokenizer: Tokenizer, context: int) -> list[Example]:
    """Usually one. An answer that the template rewrites as history, as by dropping its reasoning, has its own."""
    chat, examples = conversation.chat, list[Example]()
    for index in reversed(conversation.answers):
        texts = (
            dialect.prompt(replace(chat, messages=chat.messages[:index])).text,
            dialect.transcript(replace(chat, messages=chat.messages[: index + 1])),
        )
        prompt, tokens = (np.array(tokenizer.encode(text, add_special_tokens=False), np.int32) for text in texts)
        begin = max(1, _shared(prompt, tokens))
        if begin == len(tokens):
            raise RequestError(f"The model's chat template leaves out messages[{index}]. Take that out, or reword it.")
        ends = [at for at in range(begin, len(tokens)) if tokens[at] in tokenizer.stop_ids]
        if ends:
            tokens = tokens[: ends[-1] + 1]
        elif tokenizer.stop_ids:  # some templates end a turn only by beginning the next
            following = [e.tokens[len(tokens)] for e in examples if _shared(e.tokens[:-1], tokens) == len(tokens)]
            end = next((token for token in following if token in tokenizer.stop_ids), min(tokenizer.stop_ids))
            tokens = np.append(tokens, np.int32(end))
        if len(tokens) > context:
            cure = "Shorten it, or raise --context."
            raise RequestError(f"This example has {len(tokens):,} tokens, but the context is {context:,}. {cure}")
        example = next((e for e in examples if _shared(e.tokens, tokens) == len(tokens)), None)
        if example is None:
            examples.append(example := Example(tokens, np.zeros(len(tokens), bool)))
        example.learned[begin : len(tokens)] = True
    return examples


def _shared(first: NDArray[np.int32], second: NDArray[np.int32]) -> int:
    """How many tokens both begin with."""
    length = min(len(first), len(second))
    return int(np.cumprod(first[:length] == second[:length]).sum())
