"""GGUF tokenizers against llama.cpp's test cases, from the folder that KT_TEST_VOCABULARIES names."""

import os
from pathlib import Path

import pytest

from ktransformers.checkpoint.gguf.header import read_gguf
from ktransformers.tokenizer.detokenizer import Detokenizer
from ktransformers.tokenizer.tokenizer import Tokenizer

VOCABULARIES = [
    "command-r",
    "deepseek-coder",
    "deepseek-llm",
    "falcon",
    "gemma-4",
    "gpt-2",
    "llama-bpe",
    "llama-spm",
    "mpt",
    "phi-3",
    "qwen2",
    "qwen35",
    "refact",
    "starcoder",
]
SEPARATOR = "\n__ggml_vocab_test__\n"


@pytest.fixture(scope="module", params=VOCABULARIES)
def vocabulary(request):
    folder = os.environ.get("KT_TEST_VOCABULARIES")
    if not folder:
        pytest.fail("Set KT_TEST_VOCABULARIES to a folder with llama.cpp's ggml-vocab-*.gguf, .inp and .out files.")
    path = Path(folder) / f"ggml-vocab-{request.param}.gguf"
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    ids = [[int(id) for id in line.split()] for line in Path(f"{path}.out").read_text().splitlines()]
    assert len(texts) > 40
    return Tokenizer.from_gguf(path, read_gguf(path)[0]), list(zip(texts, ids, strict=True))


def test_every_case_has_the_same_tokens(vocabulary):
    tokenizer, cases = vocabulary
    assert [(text, tokenizer.encode(text, add_special_tokens=False)) for text, _ in cases] == cases


def test_every_case_streams_back_to_its_text(vocabulary):
    tokenizer, cases = vocabulary
    for text, ids in cases:
        detokenizer = Detokenizer(tokenizer)
        assert "".join(map(detokenizer.push, ids)) + detokenizer.flush() == text
