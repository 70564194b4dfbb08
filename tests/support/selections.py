"""Comparing models that have an indexer.

Its keys are cached in float16, and among hundreds of scores the last one in and the first one out are often closer than
that rounds. So transformers is made to break those near-ties, and no other, as we did.
"""

import sys
from dataclasses import replace
from itertools import pairwise
from unittest import mock

import numpy as np
import torch

from kt_machine.machine import Machine
from ktransformers.backends.cpu.runner import CpuRunner
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from ktransformers.runner.step import SequenceChunk, Step

NEAR_TIE = 2**-8  # of the range of a token's scores


def logits_and_selections(model, tokens, decoded):
    """With the last tokens in a step each. A selection is a mask of each token's entries."""
    loaded = load(str(model), EngineConfig(), Machine())
    try:
        graph, pages = loaded.runner.graph, range(len(tokens) // CpuRunner.page_size + 1)
        read = {getattr(op, name, None) for op in graph.ops for name in ("selection", "candidates")}
        indexers = {str(index): op for index, op in enumerate(graph.ops) if op.outputs[0] in read}
        if any(
            op.selects == "blocks" for op in indexers.values()
        ):  # MiniMax-M3's others only list those blocks' tokens
            indexers = {name: op for name, op in indexers.items() if op.selects == "blocks"}
        outputs = {name: op.outputs[0] for name, op in indexers.items()}
        runner = CpuRunner(replace(graph, outputs={**graph.outputs, **outputs}), loaded.runner.weights, len(pages))
        cuts = sorted({0, *range(280, len(tokens) - decoded, 512), *range(len(tokens) - decoded, len(tokens) + 1)})
        chunks = (
            SequenceChunk(tokens[begin:end], begin, pages, [None] * (end - begin)) for begin, end in pairwise(cuts)
        )
        steps = [runner.forward(Step.of([chunk]), {}, list(outputs)) for chunk in chunks]
    finally:
        loaded.service.engine.close()
    masks = [_mask(op, np.concatenate([found[name] for _, found in steps])) for name, op in indexers.items()]
    return np.concatenate([result.logits for result, _ in steps]), masks


def _mask(op, rows):
    mask = np.zeros((len(rows), -(-len(rows) // op.ratio)), bool)
    for own, row in zip(mask, rows.astype(int), strict=True):
        own[row[1 : 1 + row[0]] // (op.ratio if op.selects == "tokens" else 1)] = True
    return torch.from_numpy(mask)


def reference_with(masks, model, tokens):
    module, left = sys.modules[type(model).__module__], list(masks)

    def select(scores, *arguments, **options):
        visible = scores.isfinite() & (scores > -1e30)
        spread = scores.where(visible, 0).abs().amax(-1, keepdim=True)
        # MiniMax-M3 has scores for each KV head.
        ours = torch.stack([left.pop(0) for _ in range(scores.shape[1])]) if scores.ndim == 4 else left.pop(0)
        return stock(scores + NEAR_TIE * spread * ours[..., : scores.shape[-1]], *arguments, **options)

    stock = getattr(module, "select_topk_indices", None)
    with torch.no_grad(), mock.patch.object(module, "select_topk_indices", select, create=True):
        logits = model(torch.tensor([list(tokens)])).logits[0].numpy()
    assert not left
    return logits
