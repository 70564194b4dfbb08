"""Adapters with random weights, made by stock PEFT."""

import peft
import torch
import transformers

from ktransformers.training.learner import target_modules


def stock_model(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, experts_implementation="eager")


def with_random_adapter(base, seed=0, **options):
    """Both factors are random, so that both have gradients, and the same for every model of these shapes."""
    options = {"r": 4, "lora_alpha": 6, "target_modules": target_modules(base), "task_type": "CAUSAL_LM"} | options
    model, random = peft.get_peft_model(base, peft.LoraConfig(**options)), torch.Generator().manual_seed(seed)
    for _, value in sorted(trainable(model).items()):
        value.data.copy_(torch.randn(value.shape, generator=random) * 0.4 * value.shape[-1] ** -0.5)
    return model


def trainable(model):
    return {name: value for name, value in model.named_parameters() if value.requires_grad}


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0].float().numpy()
