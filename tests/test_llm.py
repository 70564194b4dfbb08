"""The public Python interface."""

import gc
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ktransformers import LLM, KTransformersError
from support.commands import wait_until_idle

MESSAGES = [{"role": "user", "content": "Name a colour."}]


@pytest.fixture(scope="module")
def llm(smollm_gguf):
    with LLM(smollm_gguf, context=2048) as llm:
        yield llm


def test_generate_chat_and_stream_agree(llm):
    prompt = "The capital of France is"
    completion = llm.generate(prompt, max_tokens=8)
    assert completion.text.startswith(" Paris")
    assert (len(completion.token_ids), completion.prompt_tokens, completion.finish_reason) == (8, 5, "length")
    assert llm.generate(llm.tokenize(prompt), max_tokens=8) == completion
    assert "".join(llm.stream(prompt, max_tokens=8)) == completion.text
    assert "".join(llm.stream(MESSAGES, max_tokens=8)) == llm.chat(MESSAGES, max_tokens=8).text


def test_logits_have_a_row_for_each_token(llm):
    logits = llm.logits(np.array(llm.tokenize("The capital of France is")))
    assert (logits.shape, logits.dtype) == ((5, 49152), np.float32)
    assert [logits[-1].argmax()] == llm.tokenize(" Paris")


def test_output_does_not_depend_on_what_else_is_in_the_batch(llm):
    asks = [{"prompt": "Once upon a time " * n, "temperature": n % 2, "seed": n} for n in (1, 2, 3, 8, 21, 40)]

    def ask(options):
        return llm.generate(max_tokens=16, ignore_eos=True, **options).token_ids

    with ThreadPoolExecutor(len(asks)) as threads:
        assert list(threads.map(ask, asks)) == [ask(options) for options in asks]


def test_sampling_varies_unless_it_is_seeded(llm):
    def story(**options):
        return llm.generate("Once", max_tokens=10, temperature=2, ignore_eos=True, **options).text

    assert story(seed=1) == story(seed=1) != story(seed=2)
    assert story() != story()


def test_dry_ends_a_repetition_unless_a_breaker_interrupts_it(llm):
    def continued(**options):
        return llm.generate("The cat sat on the mat. " * 4 + "The cat sat", max_tokens=3, **options).text

    assert continued(dry_multiplier=2) != continued() == " on the mat"
    assert continued(dry_multiplier=2, dry_sequence_breakers=["sat", "on", "the"]) == " on the mat"


def test_a_stop_string_is_left_out(llm):
    completion = llm.generate("1, 2, 3, 4,", stop=["x", ", 7"])
    assert (completion.text, completion.finish_reason) == (" 5, 6", "stop")


def test_a_dropped_stream_stops_the_work(llm):
    next(llm.stream("Once", max_tokens=None, ignore_eos=True))
    assert wait_until_idle(os.getpid(), seconds=5)


def test_the_answer_ends_with_the_context(tiny_gguf):
    with LLM(tiny_gguf, context=40) as llm:
        completion = llm.generate([5] * 30, max_tokens=100, ignore_eos=True)
        assert (len(completion.token_ids), completion.finish_reason) == (10, "length")
        assert len(llm.logits([5] * 40)) == 40
        with pytest.raises(ValueError, match=r"40 tokens.*context length is 40"):
            llm.generate([5] * 40)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda llm: llm.generate(""), "empty"),
        (lambda llm: llm.generate([49152]), "from 0 to 49151"),
        (lambda llm: llm.logits([1.5]), "integers"),
        (lambda llm: llm.logits(None), "list of token ids"),
        (lambda llm: llm.generate("a\ud800"), "surrogate"),
        (lambda llm: llm.generate(b"hello"), "list of token ids"),
        (lambda llm: llm.generate([True]), "integers"),
        (lambda llm: llm.tokenize(["a"]), "must be a string"),
        (lambda llm: llm.generate("a", max_tokens=0), "max_tokens"),
        (lambda llm: llm.generate("a", temperature=float("nan")), "temperature"),
        (lambda llm: llm.generate("a", top_p=1.5), "top_p"),
        (lambda llm: llm.generate("a", stop=[3]), "stop"),
        (lambda llm: llm.generate("a", dry_sequence_breakers=[3]), "list of strings"),
        (lambda llm: llm.chat("Hello"), "must be a list"),
        (lambda llm: llm.stream([]), "empty"),
    ],
)
def test_bad_arguments(llm, call, message):
    with pytest.raises(KTransformersError, match=message):
        call(llm)


def test_an_unknown_option_lists_the_known_ones(llm):
    with pytest.raises(TypeError, match=r"max_new_tokens.*top_k"):
        llm.generate("a", max_new_tokens=1)


@pytest.mark.parametrize("setting", [{"threads": 0}, {"context": "big"}, {"quantize": "q3"}, {"device": "gpu"}])
def test_bad_settings(tiny_gguf, setting):
    with pytest.raises(KTransformersError, match=next(iter(setting))):
        LLM(tiny_gguf, **setting)


def test_closing_or_dropping_a_model_ends_its_threads(tiny_gguf):
    def engine_threads():
        return {path.name for path in Path("/proc/self/task").iterdir()}

    assert list(LLM(tiny_gguf).stream("the dog", ignore_eos=True))  # the stream keeps the model open
    gc.collect()
    before = engine_threads()
    closed, dropped = LLM(tiny_gguf, threads=2), LLM(tiny_gguf, threads=2)
    assert len(engine_threads() - before) == 4
    closed.close()
    del dropped
    assert wait_until_idle(os.getpid())
    assert engine_threads() <= before
    with pytest.raises(KTransformersError, match="closed"):
        closed.generate("a")


def test_stop_strings_may_come_from_a_generator(llm):
    assert llm.generate("The capital of France is", stop=(word for word in ["ris"])).text == " Pa"


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_model_says_so_and_does_not_hang(llm):
    def use():
        with pytest.raises(KTransformersError, match="fork"):
            llm.generate("a")
        llm.close()

    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
