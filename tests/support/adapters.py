"""Adapters with random weights, made by stock PEFT, and their serving."""

import json
import re
from contextlib import contextmanager

import numpy as np
import peft
import torch

from kt_machine.machine import Machine
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.lora.adapter import read_adapter
from ktransformers.config import EngineConfig
from ktransformers.loading.serving import load
from ktransformers.models import build_graph
from ktransformers.models.adapters import with_adapters
from ktransformers.training.trainer import TOWERS, target_modules
from support.tiny import VOCABULARY, errors_by_token, stock_model

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 130).tolist()  # enough to expand a latent cache


def with_random_adapter(base, seed=0, **options):
    """Both factors are random, so that both have gradients, and the same for every model of these shapes."""
    options = {"r": 4, "lora_alpha": 6, "target_modules": target_modules(base), "task_type": "CAUSAL_LM"} | options
    if any(re.fullmatch(TOWERS, name) for name, _ in base.named_modules()):
        options["exclude_modules"] = TOWERS
    model, random = peft.get_peft_model(base, peft.LoraConfig(**options)), torch.Generator().manual_seed(seed)
    for _, value in sorted(trainable(model).items()):
        value.data.copy_(torch.randn(value.shape, generator=random) * 0.4 * value.shape[-1] ** -0.5)
    return model


def trainable(model):
    return {name: value for name, value in model.named_parameters() if value.requires_grad}


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0].float().numpy()


def saved_adapter(model, folder, **options):
    adapted = with_random_adapter(stock_model(model), **options)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return logits_of(adapted, TOKENS)


@contextmanager
def served(model, **adapters):
    settings = EngineConfig(2, device="cpu", adapters=tuple((name, str(path)) for name, path in adapters.items()))
    service = load(str(model), settings, Machine()).service
    try:
        yield service
    finally:
        service.engine.close()


def agrees(actual, expected):
    """As for the families themselves: the float16 cache rounds by 2^-11, and may flip a router's near-tie."""
    errors = errors_by_token(actual, expected)
    return np.median(errors) < 2e-3 and (errors > 5e-3).sum() <= 3


def edit(adapter, **changes):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def check(model, adapter, name="tiny"):
    checkpoint = Checkpoint.open(model)
    return with_adapters(build_graph(checkpoint), checkpoint, name, [read_adapter("mine", adapter)]).matrices
