"""Turns a record into the tokens that the server would read, and marks those that the model should write."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.request import Chat
from ktransformers.errors import RequestError
from ktransformers.tokenizer.tokenizer import Tokenizer
from ktransformers.training.formats import Conversation, PlainText, Record
from ktransformers.training.rows import TOO_LONG
from ktransformers.training.turns import prompt_and_answer, until_next_message


class Example(NamedTuple):
    tokens: NDArray[np.int32]
    loss_mask: NDArray[np.bool_]  # true for the tokens that count in the loss


def examples_of(record: Record, chat_format: ChatFormat, tokenizer: Tokenizer, context: int) -> list[Example]:
    if isinstance(record, PlainText):
        return _of_text(record, tokenizer, context) if record.learned else []
    return _of_conversation(record, chat_format, tokenizer, context)


def _of_text(text: PlainText, tokenizer: Tokenizer, context: int) -> list[Example]:
    """Usually one. A text with no prompt is cut into pieces that fit, and each of its tokens is learned once."""
    prompt, completion = _encoded(text.prompt, text.completion, tokenizer)
    start, stops = tokenizer.encode(""), tokenizer.stop_ids
    if [*prompt, *completion][: len(start)] != start:
        prompt = start + prompt
    if stops and stops.isdisjoint(completion[-1:]):
        eos = tokenizer.controls.get(tokenizer.template_tokens.get("eos_token", ""))
        completion.append(eos if eos is not None and eos in stops else min(stops))
    if len(tokens := np.array(prompt + completion, np.int32)) < 2:
        raise RequestError("There is nothing to learn from a single token. Take this example out.")
    if text.prompt or context < 2:
        _check_length(tokens, context)
        return [Example(tokens, np.arange(len(tokens)) >= max(1, len(prompt)))]
    pieces = (tokens[at : at + context] for at in range(0, len(tokens) - 1, context - 1))
    return [Example(piece, np.arange(len(piece)) > 0) for piece in pieces]


def _check_length(tokens: NDArray[np.int32], context: int) -> None:
    if len(tokens) > context:
        fault = f"This example has {len(tokens):,} tokens, but the context is {context:,}."
        raise RequestError(f"{fault} Shorten it, or raise --context.", code=TOO_LONG)


def _encoded(prompt_text: str, answer_text: str, tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    encode = partial(tokenizer.encode, add_special_tokens=False)
    prompt, joined = encode(prompt_text), encode(prompt_text + answer_text)
    # Alone, the answer could gain a leading space. Joined, it could merge with the prompt's last token.
    return prompt, joined[len(prompt) :] if joined[: len(prompt)] == prompt else encode(answer_text)


def _of_conversation(
    conversation: Conversation, chat_format: ChatFormat, tokenizer: Tokenizer, context: int
) -> list[Example]:
    """Usually one. An answer that the template rewrites as history, as by dropping its reasoning, has its own."""
    chat, examples = conversation.chat, list[Example]()
    for index in reversed(conversation.answers):
        tokens, begin = _tokens_of(replace(chat, messages=chat.messages[: index + 1]), chat_format, tokenizer)
        _check_length(tokens, context)
        example = next((e for e in examples if _common_prefix_length(e.tokens, tokens) == len(tokens)), None)
        if example is None:
            examples.append(example := Example(tokens, np.zeros(len(tokens), bool)))
        example.loss_mask[begin : len(tokens)] = True
    return examples


def _tokens_of(chat: Chat, chat_format: ChatFormat, tokenizer: Tokenizer) -> tuple[NDArray[np.int32], int]:
    """Up to the token that ends the last message, and where that message begins."""
    stops = tokenizer.stop_ids
    prompt, answer = _encoded(*prompt_and_answer(chat, chat_format), tokenizer)
    if ends := [at for at, token in enumerate(answer) if token in stops]:
        answer = answer[: ends[-1] + 1]
    elif stops:  # some templates end a turn only by beginning the next
        later = reversed(tokenizer.encode(until_next_message(chat, chat_format), add_special_tokens=False))
        answer = [*answer, next((token for token in later if token in stops), min(stops))]
    return np.array([*prompt, *answer], np.int32), max(1, len(prompt))


def _common_prefix_length(first: NDArray[np.int32], second: NDArray[np.int32]) -> int:
    """How many tokens both begin with."""
    length = min(len(first), len(second))
    return int(np.cumprod(first[:length] == second[:length]).sum())
