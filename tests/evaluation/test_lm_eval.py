"""lm-eval's scores through the server, beside those of its own `hf` back end. Run by `nox -s evaluation`."""

import json
import re
from pydoc_data.topics import topics

import lm_eval
import numpy as np
import pytest

from support.commands import serving

WORDS = ("object", "function", "class", "name")


def task(folder, name, rows, **settings):
    (path := folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(path)}}, "test_split": "test"}
    return {"task": name, **data, **settings}


@pytest.fixture
def tasks(tmp_path):
    """Which word of Python's manual comes next, and the perplexity of pages that take several windows."""
    text = " ".join(" ".join(topics[name] for name in ("execmodel", "function", "class")).split())
    found = [match for match in re.finditer(rf" ({'|'.join(WORDS)})\b", text) if match.start() > 120][:100]
    questions = [{"text": text[m.start() - 120 : m.start()].strip(), "answer": WORDS.index(m[1])} for m in found]
    choices = {"doc_to_text": "text", "doc_to_target": "answer", "doc_to_choice": list(WORDS)}
    pages = [{"text": topics[name][:4000]} for name in ("exceptions", "objects", "import")]

    def metrics(*names):
        return {"metric_list": [{"metric": name} for name in names]}

    whole = {"doc_to_text": "", "doc_to_target": "text", **metrics("word_perplexity", "bits_per_byte")}
    return [
        task(tmp_path, "choices", questions, output_type="multiple_choice", **choices, **metrics("acc", "acc_norm")),
        task(tmp_path, "pages", pages, output_type="loglikelihood_rolling", **whole),
    ]


def test_the_scores_are_those_of_transformers(smollm_folder, tasks):
    theirs = lm_eval.simple_evaluate(
        "hf", {"pretrained": str(smollm_folder), "dtype": "float32", "max_length": 510}, tasks, device="cpu"
    )
    with serving(smollm_folder, "--skip-doctor") as server:
        # This back end cuts its windows two tokens shorter than max_length.
        options = {"base_url": f"{server.url}/v1/completions", "max_length": 512, "tokenizer_backend": "huggingface"}
        ours = lm_eval.simple_evaluate("local-completions", {"model": str(smollm_folder), **options}, tasks)
    for name, metric, tolerance in [
        *(("choices", metric, 0) for metric in ("acc", "acc_norm")),
        *(("pages", metric, 1e-3) for metric in ("word_perplexity", "bits_per_byte")),
    ]:
        own, other = (found["results"][name][f"{metric},none"] for found in (ours, theirs))
        print(f"{metric}: {own:.5f} through the server, and {other:.5f} in transformers")
        assert own == pytest.approx(other, rel=tolerance, abs=0)
    own, other = (
        np.array([row["filtered_resps"] for row in found["samples"]["choices"]], float) for found in (ours, theirs)
    )
    print(f"largest difference in a choice's logprob: {np.abs(own - other)[..., 0].max():.4f}")
    assert np.mean(own[..., 1] == other[..., 1]) > 0.99 > other[..., 1].mean() > 0  # whether it is the greedy one
