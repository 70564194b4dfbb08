"""The real Granite against transformers and llama.cpp. `nox -s quality` runs this, and it prints each figure."""

import os
import re
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import openai
import pytest
from transformers import AutoTokenizer

from ktransformers import LLM, _core
from ktransformers.checkpoint.gguf.header import read_gguf
from ktransformers.quant_types import FLOAT_TYPES, SCALED_TYPES
from ktransformers.quant_types.iqk import IQK_TYPES
from support.commands import serving
from support.convert import GRANITE, download
from support.tiny import log_softmax, mean_kl, reference_logits

CHUNK = 512
# Python's own manual: English that every machine has.
TEXT = "\n".join(topics[name] for name in ("exceptions", "execmodel", "objects", "import", "function", "types"))


def gguf(kind):
    path = Path(os.environ["KT_TEST_MODELS"]) / f"granite-{kind}.gguf"
    assert path.exists(), "run `nox -s models` first"
    return path


@pytest.fixture(scope="module")
def reference():
    tokens = AutoTokenizer.from_pretrained(download(GRANITE)).encode(TEXT)[: 2 * CHUNK]
    return tokens, reference_logits(download(GRANITE), tokens)


def kl_of(reference, model, **settings):
    tokens, expected = reference
    with LLM(model, **settings) as llm:
        kl = mean_kl(expected, llm.logits(tokens))
    print(f"\nmean KL of {Path(model).name} {settings or ''} from float32 transformers: {kl:.6f}")
    return kl


def test_bf16_is_close_to_float32(reference):
    assert kl_of(reference, GRANITE) < 0.005
    assert kl_of(reference, gguf("bf16")) < 0.005


def test_an_int8_cache_costs_less_than_int8_weights(reference):
    assert kl_of(reference, GRANITE, kv_cache="int8") < kl_of(reference, gguf("Q8_0"))


def test_quantizing_on_load_is_about_as_good_as_llama_cpps_files(reference):
    assert kl_of(reference, GRANITE, quantize="q8_0") < 1.1 * kl_of(reference, gguf("Q8_0"))
    # Q4_K_M keeps a quarter of its bytes in Q6_K, where --quantize q4_k has none.
    assert kl_of(reference, GRANITE, quantize="q4_k") < 1.5 * kl_of(reference, gguf("Q4_K_M"))


def test_the_mixed_file_has_every_quantized_ggml_type():
    types = {entry.type for entry in read_gguf(gguf("mixed"))[1].values()}
    unknown = "Q1_0", "Q2_0", *IQK_TYPES  # to many builds of llama-quantize
    assert types >= {name for name in _core.formats() if name not in (*FLOAT_TYPES, *SCALED_TYPES, *unknown)}


@pytest.mark.parametrize(("kind", "chunks"), [("Q4_K_M", 16), ("mixed", 4)])
def test_a_file_has_the_perplexity_that_llama_cpp_gives_it(kind, chunks, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    command = [os.environ["KT_TEST_PERPLEXITY"], "-m", gguf(kind), "-f", tmp_path / "text", "--no-escape"]
    result = subprocess.run(
        [*command, "-c", f"{CHUNK}", "--chunks", f"{chunks}"], capture_output=True, text=True, check=True
    )
    theirs = float(re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[1])
    scores = []
    with LLM(gguf(kind)) as llm:
        # As llama-perplexity does: each chunk alone, scoring its second half.
        for chunk in np.reshape(llm.tokenize(TEXT)[: CHUNK * chunks], (chunks, CHUNK)):
            predictions = log_softmax(llm.logits(chunk)[CHUNK // 2 : -1])
            scores += np.take_along_axis(predictions, chunk[CHUNK // 2 + 1 :, None], 1).ravel().tolist()
    ours = np.exp(-np.mean(scores))
    print(f"\nperplexity of {kind}: {ours:.4f}, and {theirs:.4f} in llama.cpp ({ours / theirs - 1:+.2%})")
    assert abs(ours / theirs - 1) < 0.015


def test_the_readme_example():
    with serving(GRANITE) as server, openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        stream = client.chat.completions.create(model="granite", messages=messages, stream=True, temperature=0)
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in stream)
