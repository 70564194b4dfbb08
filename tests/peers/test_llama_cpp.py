"""Each family's GGUF gives the same logits in llama.cpp as in transformers, which proves the file, and here."""

import llama_cpp
import numpy as np
import pytest

from support.convert import Type, write_gguf
from support.families import FAMILIES, yarn
from support.graphs import prefill_then_decode
from support.tiny import VOCABULARY, errors_by_token, reference_logits, save_tiny

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 300).tolist()
# llama.cpp always rounds the ends of YaRN's blend to whole waves, which gpt-oss does not.
OPTIONS = {"gpt_oss": yarn(truncate=True)}


def in_llama_cpp(path):
    model = llama_cpp.Llama(str(path), n_ctx=512, n_batch=512, n_threads=2, logits_all=True, verbose=False)
    try:
        model.eval(TOKENS)
        return model.scores[: len(TOKENS)].copy()
    finally:
        model.close()


@pytest.mark.parametrize(
    ("family", "older"),
    [*((family, False) for family in FAMILIES), ("deepseek_v2", True), ("deepseek_v3", True), ("qwen3_next", True)],
)
def test_logits_equal_those_of_llama_cpp(family, older, tmp_path):
    folder = save_tiny(tmp_path / "model", family, **OPTIONS.get(family, {}))
    path = write_gguf(folder, tmp_path / "model.gguf", Type.F32, older=older)
    theirs = in_llama_cpp(path)
    for name, logits in {
        "transformers": reference_logits(folder, TOKENS),
        "here": prefill_then_decode(path, TOKENS, 20),
    }.items():
        errors = errors_by_token(logits, theirs)
        print(f"{family} against {name}: median {np.median(errors):.1e}, {(errors > 5e-3).sum()} tokens above 5e-3")
        # A float16 cache may flip a near-tie in a router, which costs a few tokens.
        assert np.median(errors) < 2e-3
        assert (errors > 5e-3).sum() <= 6
